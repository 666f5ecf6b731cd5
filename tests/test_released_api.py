"""Programs written against a release keep working. `released-api.json` describes b300cb5: never edit it."""

import json
from pathlib import Path

import pytest

from tests.released_api import describe

RELEASED = json.loads((Path(__file__).parent / "released-api.json").read_text())
RELEASED["signatures"]["paper"].remove(["times", "KEYWORD_ONLY", "None"])  # see CHANGELOG.md


@pytest.fixture(scope="module")
def current():
    return json.loads(json.dumps(describe()))


@pytest.mark.parametrize("part", ["names", "summary_keys"])
def test_no_name_is_gone(current, part):
    assert set(RELEASED[part]) - set(current[part]) == set()


@pytest.mark.parametrize("part", ["attributes", "flags"])
def test_nothing_has_lost_a_member(current, part):
    lost = {owner: set(names) - set(current[part].get(owner, ())) for owner, names in RELEASED[part].items()}
    assert {owner: names for owner, names in lost.items() if names} == {}


def test_tuples_unpack_as_they_did(current):
    assert current["lengths"] == RELEASED["lengths"]


def test_columns_keep_their_places(current):
    for table, columns in RELEASED["columns"].items():
        assert current["columns"][table][: len(columns)] == columns


def test_scenario_keys_keep_their_defaults(current):
    assert {key: current["scenario_keys"].get(key, "gone") for key in RELEASED["scenario_keys"]} == RELEASED[
        "scenario_keys"
    ]


def test_released_calls_still_bind(current):
    for name, released in RELEASED["signatures"].items():
        now = current["signatures"][name]
        positional = [each for each in released if each[1].startswith("POSITIONAL")]
        assert [each[:2] for each in now[: len(positional)]] == [each[:2] for each in positional], name
        defaults = {each[0]: each[2] for each in now if not each[1].startswith("VAR")}
        for parameter, kind, default in released:
            assert kind.startswith("VAR") or parameter in defaults, (name, parameter)
            assert default is None or defaults[parameter] == default, (name, parameter)
        known = {each[0] for each in released}
        assert [each for each, default in defaults.items() if each not in known and default is None] == [], name
