import shutil
from pathlib import Path

import pytest

import simulator
from simulator.errors import InputError
from simulator.results.folder import locked, writing
from simulator.scenario.loading import as_toml
from tests.experiments.lab import queue, small

NAMES = ("a.csv", "b.csv", "summary.json")


def write(folder, text, names=NAMES):
    with writing(folder, replacing=NAMES) as stage:
        for name in names:
            (stage / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != ".balance-sim.json"}


def interrupted(folder):
    with writing(folder, replacing=NAMES) as stage:
        (stage / "a.csv").write_text("half")
        raise KeyboardInterrupt


def test_an_interrupted_first_run_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        interrupted(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_later_run_leaves_the_earlier_one(tmp_path):
    write(tmp_path, "old")
    with pytest.raises(KeyboardInterrupt):
        interrupted(tmp_path)
    assert contents(tmp_path) == dict.fromkeys(NAMES, "old")


@pytest.mark.parametrize("steps", range(8))
def test_a_stop_while_files_move_never_passes_for_a_whole_run_and_can_be_redone(tmp_path, monkeypatch, steps):
    write(tmp_path, "old")
    left = iter(range(steps))

    def stopping(method):
        def call(*arguments):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return method(*arguments)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, stopping(getattr(Path, name)))
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path, "new")
    found = contents(tmp_path)
    assert len(set(found.values())) <= 1
    assert "summary.json" not in found or len(found) == len(NAMES)
    write(tmp_path, "again")
    assert contents(tmp_path) == dict.fromkeys(NAMES, "again")


def test_a_later_run_clears_our_stale_files_and_keeps_the_users(tmp_path):
    write(tmp_path, "old")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "b.csv").write_text("edited")
    write(tmp_path, "new", ["summary.json"])
    assert contents(tmp_path) == {"summary.json": "new", "notes.txt": "mine", "b.csv": "edited"}


@pytest.mark.parametrize("manifest", [None, "ours", "[1]", '{"a.csv": 1}', "{"])
def test_a_users_file_is_never_overwritten(tmp_path, manifest):
    if manifest == "ours":
        write(tmp_path, "old")
    elif manifest:
        (tmp_path / ".balance-sim.json").write_text(manifest)
    (tmp_path / "a.csv").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"a\.csv: would be overwritten"):
        write(tmp_path, "new")
    assert contents(tmp_path) == before


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="not a writable folder"):
        write(tmp_path / "out" / "run", "new")


@pytest.mark.parametrize("command", ["run", "sweep", "capacity", "paper"])
def test_a_second_command_into_a_folder_in_use_is_refused(cli, command):
    with locked(Path("new/out")):
        answer = cli(command, "--out", "new/out")
    assert (answer.code, "another balance-sim is writing there" in answer.err) == (2, True)
    assert list(Path().iterdir()) == []


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    simulator.save(simulator.run(small({"policy": "balance"})), folder, report=False)
    return folder


@pytest.mark.parametrize("name", ["epochs.csv", "episodes.csv", "scenario.toml"])
def test_a_file_cut_short_at_the_end_of_a_line_is_named(cli, saved, name):
    path = Path(shutil.copytree(saved, "run"), name)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("explain", "run", 0).code == 0
    path.write_text("".join(path.read_text().splitlines(True)[:-1]))
    answer = cli("explain", "run", 0)
    assert (answer.code, f"{name}: no longer matches its hash" in answer.err) == (2, True)


def test_a_column_of_the_users_own_is_no_damage(cli, saved):
    path = Path(shutil.copytree(saved, "run"), "requests.csv")
    path.write_text(path.read_text().replace("\n", ",mine\n"))
    assert cli("explain", "run", 0).code == 0


def test_a_failed_write_names_the_file(tmp_path):
    resource = pytest.importorskip("resource")
    result, limits = (
        simulator.run(small({"workload.arrivals.duration_s": 20})),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as failure:
            simulator.save(result, tmp_path / "out", report=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(tmp_path / "out" / "requests.csv") in str(failure.value)


BRIEF = "--jobs", 1, "--seeds", 2, "--no-report"
COMMANDS = {
    "run": ("run", "tiny.toml", "--no-report"),
    "sweep": ("sweep", "tiny.toml", "--vary", "server.epoch_s=0.1", "--keep-requests", *BRIEF),
    "capacity": ("capacity", "tiny.toml", *BRIEF),
    "advise": ("advise", "tiny.toml", *BRIEF),
}


@pytest.fixture
def refused(cli):
    """Whether a command stops with those words, and leaves every file as it was."""
    hopeless = {"workload.arrivals": {"rate_per_s": 10, "duration_s": 2}, "workload.classes.0.deadline_s": 0.001}
    Path("tiny.toml").write_text(as_toml(queue(hopeless)))

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def call(words, *line):
        before, answer = files(), cli(*line)
        return answer.code == 2 and words in answer.err and files() == before

    return call


@pytest.mark.parametrize("first", COMMANDS)
def test_a_folder_holds_one_kind_of_results(cli, refused, first):
    assert [cli(*COMMANDS[first], "--out", "out").code for _ in range(2)] == [0, 0]
    for other in COMMANDS.keys() - {first}:
        assert refused("cannot also hold", *COMMANDS[other], "--out", "out")
    assert refused("holds other results", "report", Path(__file__).parent.parent / "report/format-1", "--out", "out")


def test_a_run_and_a_studys_kept_or_cached_runs_do_not_mix(cli, refused):
    cli(*COMMANDS["run"], "--out", "mine/runs/0")
    assert refused("cannot also hold", *COMMANDS["sweep"], "--out", "mine")
    cli(*COMMANDS["sweep"], "--out", "study")
    assert refused("the study in", *COMMANDS["run"], "--out", "study/runs/1")
    Path("study/study.json").unlink()
    assert refused("was stopped", *COMMANDS["run"], "--out", "study")


def test_no_command_replaces_its_own_input(cli, refused):
    cli(*COMMANDS["run"], "--out", "run")
    cli(*COMMANDS["sweep"], "--out", "study")
    Path("link.csv").symlink_to(Path("run/requests.csv").resolve())
    for trace in ("run/requests.csv", "study/../run/requests.csv", "link.csv"):
        assert refused("is an input", *COMMANDS["run"], "--trace", trace, "--out", "run")
    assert refused("is an input", "run", "run/scenario.toml", "--seed", 9, "--out", "run")
    assert refused("is an input", "compare", "study/scenario.toml", "--out", "study")
    assert refused("is an input", *COMMANDS["sweep"], "--trace", "study/runs/0/requests.csv", "--out", "study")
    replayed = simulator.run(simulator.load("tiny.toml", {"workload.trace.path": "run/requests.csv"}))
    with pytest.raises(InputError, match="is an input"):
        simulator.save(replayed, "run", report=False)
    with pytest.raises(InputError, match="is an input"):
        simulator.compare("study/scenario.toml", None, out="study")
    shutil.copy("run/requests.csv", "run/mine.csv")
    assert cli(*COMMANDS["run"], "--trace", "run/mine.csv", "--out", "run").code == 0
