"""A limit below what is stored is refused, and only `shrink` deletes."""

from contextlib import closing

import pytest

import swarmnode
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.archive import Archive
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.dashboard.folders import append, line
from tests.storage.test_archive import RULES, kept
from tests.support.contributors import Doubler, contribute
from tests.support.processes import read_metrics, run, succeed


@pytest.fixture
def home(tmp_path):
    with Doubler().serving() as (url, _):
        contribute(tmp_path / "home", url, 0, "starter", archive=True)
        yield Home(tmp_path / "home")


def sizes(home):
    return {path: path.stat().st_size for path in home.path.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_an_archive_is_whole_until_it_is_shrunk(home):
    path = SwarmFiles(home, "starter").archive_file
    with closing(Archive(path, 10**8)) as archive:
        for number in range(600):
            archive.add(*kept(number), RULES, True, 0.5)
        episodes = archive.episodes()
    before = sizes(home)
    for command in ("join", "seed"):
        refused = run(command, "--home", home.path, "--max-disk", "2MB")
        assert refused.returncode == 1 and "for the archive" in refused.stderr and "shrink" in refused.stderr
    assert sizes(home) == before
    assert "nothing was deleted" in succeed("shrink", "--home", home.path, "--max-disk", "1GB")
    assert f"of the archive's {episodes} episodes" in succeed(
        "shrink", "--home", home.path, "--max-disk", "2MB"
    )
    assert 300_000 < path.stat().st_size <= 600_000
    assert swarmnode.join(home=home.path, max_disk="2MB", rounds=0)["state"] == "stopped"


@pytest.mark.slow
def test_checkpoints_and_metrics_are_whole_until_they_are_shrunk(home):
    checkpoints = Checkpoints(home.checkpoints)
    for round in (1, 2, 20_000):
        checkpoints.save(round, 0, lambda folder: (folder / "weights").write_bytes(bytes(5 * 10**6)))
    append(home.metrics_file, map(line, range(1, 20_001)))
    with pytest.raises(SwarmnodeError, match="for the checkpoints"):
        swarmnode.join(home=home.path, max_disk="40MB")
    succeed("shrink", "--home", home.path, "--max-disk", "40MB")
    assert [one.name[-5:] for one in sorted(home.checkpoints.iterdir())] == ["00002", "20000"]
    rounds = [one["round"] for one in read_metrics(home.path)]
    assert rounds == list(range(rounds[0], 20_001)) and 3.9e6 < home.metrics_file.stat().st_size <= 4e6
    assert swarmnode.join(home=home.path, max_disk="40MB", rounds=0)["state"] == "stopped"
