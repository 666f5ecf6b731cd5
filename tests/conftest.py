import gc
import os
import pkgutil
import signal
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, settings

import simulator
from simulator.cli import main

gc.set_threshold(100_000)  # as the command does
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

# Seeded, so that a failure repeats. HYPOTHESIS_PROFILE=deep searches afresh, and for longer; `unshrunk` fails sooner.
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), derandomize=False, max_examples=1000)
settings.register_profile("unshrunk", settings.get_profile("quick"), phases=[Phase.explicit, Phase.generate])
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared" in item.fixturenames:
            item.add_marker("slow")


def pytest_collection_finish():
    """Hypothesis draws on the constants of the modules that are loaded, which must not depend on what ran before."""
    for module in pkgutil.walk_packages(simulator.__path__, "simulator."):
        import_module(module.name)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data, which is not part of the project."""
    if "BALANCE_SIM_SHARED" not in os.environ:
        pytest.skip("needs the public data: set BALANCE_SIM_SHARED to its folder")
    return Path(os.environ["BALANCE_SIM_SHARED"]).resolve()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs balance-sim in this process, in an empty folder. Returns its `code`, `out` and `err`."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call
