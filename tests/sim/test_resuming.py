"""Resuming a simulation and showing its progress, with scripted nodes."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from swarmnode.cli.simulate import simulate
from swarmnode.progress import open_work
from swarmnode.sim import runner
from swarmnode.sim.progress import SweepProgress
from tests.sim.reports.test_results import ARMS, played
from tests.support.simulations import load


def test_a_run_is_played_with_the_recipe_that_default_meant_when_it_began(tmp_path):
    (run,) = played(tmp_path, ARMS, 0, arms=("solo",))
    spec = json.loads((file := run.folder / "run.json").read_text())
    file.write_text(json.dumps(spec | {"default_recipe": "groups"}))
    assert [settings.recipe for _, settings in run.as_begun().arm.groups] == ["groups"]


@pytest.mark.slow
def test_resume_needs_no_scenario_and_finds_a_recipe_by_its_relative_path(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "examples/recipes/raft.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    scenario = load(tmp_path, ARMS + 'title = "Kept"\ntarget = 0.1\nrecipe = "raft.py"', arms=("solo",))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "_play", Mock(side_effect=KeyboardInterrupt))
        runner.simulate(scenario, tmp_path / "out", False, 1)
    monkeypatch.chdir(tmp_path / "out")
    summary = runner.resume(tmp_path / "out", None).summary
    assert (summary.title, summary.baseline, summary.target) == ("Kept", "solo", 0.1)
    assert summary.arms["solo"].rounds == summary.shared_round == 2 and Path.cwd() == tmp_path / "out"
    assert json.loads((tmp_path / "out/sweep.json").read_text())["jobs"] == 1


def test_resume_refuses_an_empty_folder_and_flags_that_would_change_the_runs(tmp_path):
    def error(*flags):
        return str(CliRunner().invoke(simulate, ["--resume", "--out", str(tmp_path), *flags]).exception)

    assert "holds no simulation to resume" in error() and not list(tmp_path.iterdir())
    assert "leave --resume out" in error("--rounds", "9") == error("scenario.toml")


def test_progress_follows_the_rounds_and_says_what_a_run_waits_for(tmp_path):
    (run,) = played(tmp_path, ARMS, 0, arms=("solo",), rounds=4)
    lines = (log := run.folder / "rounds.jsonl").read_text().splitlines(keepends=True)
    log.unlink()
    with SweepProgress([run, run], has_virtual_clock=True) as progress, progress.runs[0].shown():
        seen = []
        for count in (0, 4, 8):
            log.write_text("".join(lines[:count]))
            progress.runs[0].refresh()
            progress.refresh()
            whole, own = open_work()
            seen.append((whole.done, whole.total, str(own)))
    assert [one[:2] for one in seen] == [(0, 8), (2, 8), (4, 8)]
    starting, playing, finishing = (text for *_, text in seen)
    assert starting == "solo, seed 0: starting the nodes..."
    assert "2 of 4 rounds, local reward" in playing and "4 of 4 rounds, finishing" in finishing
    assert not open_work()
