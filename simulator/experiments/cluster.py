"""Does runs on a Dask cluster, whose workers need none of the client's files."""

import logging
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.experiments.run_spec import RunOutput, RunSpec
from simulator.experiments.workers import Workers

_CONNECT_S = 10

# On a Dask worker, each thread hands its run to a process. So runs use all its cores, and none can bring it down.
_WORKERS = Workers()


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any = None
        self._contents: dict[str, Any] = {}  # a future for each file or pickle sent, by its path or digest

    def run(self, specs: Mapping[str, RunSpec]) -> Iterator[tuple[str, RunOutput]]:
        """Yields each run's key and output, as it ends."""
        if not self._client or self._client.status != "running":  # a search may have lost it between two rounds
            self.close()
            self._client, self._contents = _connect(self._address), {}
        from distributed import as_completed

        keys = {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for key, spec in specs.items():
                paths = (*spec.files, *dict(spec.plugins.modules.values()))
                files = {path: self._send(path, Path(path).read_bytes) for path in paths}
                pickled = self._send(spec.plugins.digest, partial(bytes, spec.plugins.pickled))
                bare = replace(spec, plugins=replace(spec.plugins, pickled=b""))
                keys[self._client.submit(_attempt, bare, pickled, files, pure=False)] = key
        for future in as_completed(list(keys), loop=self._client.loop):  # type: ignore[no-untyped-call]
            try:
                output = future.result()
            except Exception as error:
                output = RunOutput(error=" ".join(f"the cluster lost it ({type(error).__name__}: {error})".split()))
            yield keys.pop(future), output

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _send(self, name: str, read: Callable[[], bytes]) -> Any:
        # Once, and as a task: scattered data would be lost with the worker that held it.
        if name not in self._contents:
            self._contents[name] = self._client.submit(bytes, read(), pure=False)
        return self._contents[name]


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'balance-sim[dask]'") from None
    try:
        client: Any = Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"--scheduler: cannot reach a Dask scheduler at '{address}' ({error}). "
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    if not client.nthreads():
        logging.getLogger(__name__).warning("The scheduler has no workers yet. Waiting for: dask worker %s", address)
    return client


def _attempt(spec: RunSpec, pickled: bytes, files: dict[str, bytes]) -> RunOutput:
    multiprocessing.current_process().daemon = False  # as Dask's nanny starts it, a worker may have no children
    with tempfile.TemporaryDirectory() as scratch:
        # A file keeps its name and its folder's, from which a GPU or a model may take its own.
        # Files of one folder stay together, as a config.json and its quantisation must.
        folders = {Path(path).parent: str(number) for number, path in enumerate(spec.files)}
        copies = [(path, Path(scratch, folders[Path(path).parent], *Path(path).parts[1:][-2:])) for path in spec.files]
        modules = Path(scratch, "modules")
        for name, (path, _) in spec.plugins.modules.items():
            stem = modules.joinpath(*name.split("."))
            copies.append((path, stem / "__init__.py" if path.endswith("__init__.py") else stem.with_suffix(".py")))
        for path, copy in copies:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(files[path])
        moved = {path: str(copy) for path, copy in copies}
        plugins = replace(spec.plugins, pickled=pickled)
        return _WORKERS.attempt(replace(spec, plugins=plugins, moved=moved, module_folder=str(modules)))
