"""An editable install finds any folder, but a wheel holds only the packages that setup.cfg lists."""

from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_wheel_would_hold_every_package():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    packages = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "simulator").rglob("*.py")}
    assert packages - set(setup["options"]["packages"].split()) == set()
