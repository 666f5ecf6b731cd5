"""Puts finished files into a user's folder: all or none, and never over a file that is the user's own."""

import hashlib
import json
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from simulator.errors import InputError
from simulator.scenario.files import sha256

# Lists the files that we wrote in a folder, each with the hashes that it may have.
MANIFEST = ".balance-sim.json"
RUN_CACHE = ".balance-sim-runs"
_LOCK = ".balance-sim.lock"
_LAST = "summary.json"  # the first to go and the last to come, so that it marks a whole set

RUN, SWEEP, CAPACITY, ADVICE = "a run", "a comparison or a sweep", "a capacity search", "advice"
PLAN = "a plan"
# The first that is found tells.
_MARKS = {_LAST: RUN, "capacity.csv": CAPACITY, "remedies.csv": ADVICE, "plans.csv": PLAN, "study.json": SWEEP}


def check_folder(folder: Path, names: Iterable[str]) -> None:
    """Stops unless files of these `names` can be written there with nothing lost."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{folder}: cannot hold results, because {existing} is not a writable folder.")
    ours = _ours(folder)
    for name in names:
        if os.path.lexists(folder / name) and name not in ours:
            raise InputError(
                f"{folder / name}: would be overwritten, and balance-sim did not write it as it is now. "
                "Move it, or choose another folder."
            )


def holds(folder: Path) -> str | None:
    """The kind of results that we saved there, if any."""
    written = _written(folder)
    return next((kind for name, kind in _MARKS.items() if name in written and (folder / name).exists()), None)


def kept_runs(folder: Path) -> list[Path]:
    """The folders in which a study there keeps its runs' files."""
    return [path.parent for path in sorted(folder.glob(f"runs/*/{MANIFEST}")) if path.parent.name.isdecimal()]


def check_kind(folder: Path, kind: str) -> None:
    """Stops where results of this `kind` would mix with, or take the place of, those of another kind."""
    found, begun, parent = holds(folder), (folder / RUN_CACHE).is_dir(), folder.resolve().parent
    if kind == RUN and not found and begun:
        found = "a study that was stopped"
    elif kind != RUN and not (found or begun) and kept_runs(folder):
        found = f"a run, in {kept_runs(folder)[0]}"
    elif parent.name == "runs" and folder.resolve().name.isdecimal() and holds(parent.parent) not in (None, RUN):
        found = f"the study in {parent.parent}"
    if found not in (None, kind):
        raise InputError(f"{folder}: is the folder of {found}, and cannot also hold {kind}. Choose another folder.")


def check_inputs(folder: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Stops if one of the files to be read is among our earlier results in `folder`, which new ones replace."""
    homes = [folder, *kept_runs(folder)] if folder.is_dir() else []
    for path in map(Path, inputs):
        real = path.resolve() if os.path.isfile(path) else None
        if real and real.name in _written(real.parent) and any(map(real.parent.samefile, homes)):
            raise InputError(f"{path}: is an input, and the results would replace it. Choose another folder for them.")


def check_unchanged(path: Path) -> None:
    """Stops if a file that we wrote is no longer as we wrote it. Windows' line ends are no change."""
    hashes = _written(path.parent).get(path.name)
    if hashes is None or (path.is_file() and sha256(path) in hashes):
        return
    if path.is_file():
        with path.open("rb") as lines:
            digest = hashlib.sha256()
            for line in lines:
                digest.update(line.replace(b"\r\n", b"\n"))
        if digest.hexdigest() in hashes:
            return
    fault = f"no longer matches its hash in {MANIFEST}: it was cut short or edited" if path.exists() else "is missing"
    raise InputError(f"{path}: {fault}. Restore it, or run again. To read the folder as it is, delete {MANIFEST}.")


@contextmanager
def locked(folder: Path | None) -> Iterator[None]:
    """Keeps other commands out of `folder` while this one works towards it."""
    if folder is None:
        yield
        return
    check_folder(folder, ())
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    # SQLite's is the standard library's one file lock for every platform. A killed process lets go of it.
    with closing(sqlite3.connect(folder / _LOCK, timeout=0)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"{folder}: another balance-sim is writing there. Wait for it, or choose another folder."
                ) from None
        try:
            yield
        finally:
            lock.close()
            with suppress(OSError):
                (folder / _LOCK).unlink()
                for path in made:  # if nothing came of it
                    path.rmdir()


@contextmanager
def naming(path: Path | Callable[[], Path]) -> Iterator[None]:
    """Gives a failed write, as on a full disk, the file's name, which the system leaves out."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path if isinstance(path, Path) else path())
        raise


@contextmanager
def writing(folder: Path, replacing: Iterable[str] = ()) -> Iterator[Path]:
    """Yields a scratch folder, whose files move to `folder` once all are written.

    Our own earlier files named in `replacing` are removed, so that two runs' results never mix.
    """
    check_folder(folder, ())
    fresh = not folder.exists()
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".balance-sim-", dir=folder.parent if fresh else folder) as scratch:
        stage = Path(scratch, "files")
        stage.mkdir()
        with naming(lambda: folder / _unfinished(stage)):
            yield stage
        new = {path.name: sha256(path) for path in sorted(stage.iterdir())}
        check_folder(folder, new)
        old = _ours(folder)
        if fresh:
            _write_manifest(stage, stage, new)
            stage.rename(folder)
            return
        # While files move, the manifest owns to both versions, so a later run can clear up after a kill.
        _write_manifest(stage, folder, old, new)
        for name in sorted(old.keys() & {*replacing, *new}, key=lambda name: name != _LAST):
            (folder / name).unlink()
            del old[name]
        for name in sorted(new, key=lambda name: name == _LAST):
            (stage / name).replace(folder / name)
        _write_manifest(stage, folder, old | new)


def _unfinished(stage: Path) -> str:
    """The name of the file that was last written to. Times tie within a tick, and then the longest met the limit."""
    files = ((path.stat().st_mtime_ns, path.stat().st_size, path.name) for path in stage.iterdir())
    return max(files, default=(0, 0, ""))[2]


def _written(folder: Path) -> dict[str, list[str]]:
    try:
        return {name: list(hashes) for name, hashes in json.loads((folder / MANIFEST).read_text()).items()}
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def _ours(folder: Path) -> dict[str, str]:
    """The files there that are still as we wrote them, with their hashes."""
    if not (written := _written(folder)):
        return {}
    present = {path.name: sha256(path) for path in folder.iterdir() if path.name in written and path.is_file()}
    return {name: digest for name, digest in present.items() if digest in written[name]}


def _write_manifest(stage: Path, folder: Path, *versions: dict[str, str]) -> None:
    names = sorted({name for version in versions for name in version})
    listed = {name: [version[name] for version in versions if name in version] for name in names}
    with naming(folder / MANIFEST):
        (stage / MANIFEST).write_text(json.dumps(listed, indent=1))
    (stage / MANIFEST).replace(folder / MANIFEST)
