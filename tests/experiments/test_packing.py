"""Users' policies and routers reach a run whole and fresh, and a change to them is noticed."""

import sys
import threading
from types import ModuleType

import pytest

import simulator
from simulator.experiments.packing import pack as pack_all
from simulator.policies.api.view import Decision
from tests.experiments.lab import small

CELL = """
LIMIT = {limit}
def allowed(job):
    return job.id < {helper}
class Mine:
    def decide(self, view):
        return [job for job in view.waiting if allowed(job)][: LIMIT + {body}]
"""


def pack(policy):
    return pack_all({"policy": policy})


def from_a_notebook(file="cell-1", **changes):
    names = {"__name__": "__main__"}
    exec(compile(CELL.format(**{"limit": 1, "helper": 1, "body": 1} | changes), file, "exec"), names)
    return names["Mine"]


@pytest.mark.parametrize("part", ["limit", "helper", "body"])
def test_a_notebooks_class_is_known_by_its_code_and_all_that_it_uses(part):
    digest = pack(from_a_notebook()).digest
    assert pack(from_a_notebook("another kernel's cell")).digest == digest
    assert pack(from_a_notebook(**{part: 2})).digest != digest


def test_an_object_is_known_by_its_state_too():
    one, other = from_a_notebook()(), from_a_notebook()()
    assert pack(one).digest == pack(other).digest
    other.depth = 3
    assert pack(one).digest != pack(other).digest


def test_a_class_from_a_module_that_cannot_be_imported_goes_whole_and_is_new_each_time(monkeypatch):
    module = ModuleType("loaded_by_path")
    exec(CELL.format(limit=1, helper=1, body=1), vars(module))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        packed = pack(module.Mine)
    packed.unpack({})["policy"].count = 1
    assert not hasattr(packed.unpack({})["policy"], "count")


def test_each_run_gets_its_own_policy():
    class FirstFive:
        def __init__(self):
            self.left = 5

        def decide(self, view):
            jobs = [job.id for job in view.waiting]
            admitted, rejected = jobs[: self.left], jobs[self.left :]
            self.left -= len(admitted)
            return Decision(admit=admitted, reject=rejected)

    scenario, policy = small({"workload.classes.default.deadline_s": 100}), FirstFive()
    study = simulator.compare(scenario, {"five": policy}, seeds=3, jobs=1)
    assert study.runs[["policy", "outcomes.on_time"]].to_numpy().tolist() == [["five", 5]] * 3
    assert policy.left == 5


def test_a_policy_that_cannot_be_copied_is_refused():
    policy = from_a_notebook()()
    policy.lock = threading.Lock()
    with pytest.raises(simulator.InputError, match="cannot be pickled"):
        simulator.compare(small(), [policy])
