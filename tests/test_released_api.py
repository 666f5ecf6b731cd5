"""Programs that follow a release's manual keep working, but for the breaks that CHANGELOG.md gives.

`released-api.json` describes 53938f0: never edit it.
"""

import json
import re
from pathlib import Path

import pytest

from tests.released_api import describe

RELEASED = json.loads((Path(__file__).parent / "released-api.json").read_text())
CHANGELOG = (Path(__file__).parent.parent / "CHANGELOG.md").read_text()


def unannounced(names):
    """Those of which the changelog does not say what to do."""
    return {name for name in names if not re.search(rf"`[^`\n]*(?<![\w-]){re.escape(name)}\b[^`\n]*`", CHANGELOG)}


@pytest.fixture(scope="module")
def current():
    return json.loads(json.dumps(describe()))


@pytest.mark.parametrize("part", ["names", "summary_keys"])
def test_no_name_is_gone(current, part):
    assert unannounced(set(RELEASED[part]) - set(current[part])) == set()


@pytest.mark.parametrize("part", ["attributes", "flags"])
def test_nothing_has_lost_a_member(current, part):
    lost = {
        owner: unannounced(set(names) - set(current[part].get(owner, ()))) for owner, names in RELEASED[part].items()
    }
    assert {owner: names for owner, names in lost.items() if names} == {}


def test_no_column_is_gone(current):
    for table, columns in RELEASED["columns"].items():
        assert set(columns) <= set(current["columns"][table])


def test_scenario_keys_keep_their_defaults(current):
    now = current["scenario_keys"]
    assert (
        unannounced(key for key, default in RELEASED["scenario_keys"].items() if now.get(key, ...) != default) == set()
    )


def test_released_calls_still_bind(current):
    for name, released in RELEASED["signatures"].items():
        now = current["signatures"][name]
        gone = {each[0] for each in released} - {each[0] for each in now}
        excused = gone if any(each[1] == "VAR_KEYWORD" for each in now) else gone - unannounced(gone)
        released = [each for each in released if each[0] not in excused]
        positional = [each for each in released if each[1].startswith("POSITIONAL")]
        assert [each[:2] for each in now[: len(positional)]] == [each[:2] for each in positional], name
        defaults = {each[0]: each[2] for each in now if not each[1].startswith("VAR")}
        for parameter, kind, default in released:
            assert kind.startswith("VAR") or parameter in defaults, (name, parameter)
            assert default is None or defaults[parameter] == default, (name, parameter)
        required = {each for each, default in defaults.items() if default is None}
        assert required <= {each[0] for each in released}, name
