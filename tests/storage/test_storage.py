import errno
import itertools
import json

import pytest

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.checkpoints import KEPT, Checkpoints
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.log import OLDER_FILES, MetricsLog
from swarmnode.storage.records import RoundMetrics
from swarmnode.swarm.swarm_files import SwarmFiles


@pytest.fixture
def checkpoints(tmp_path):
    made = Checkpoints(tmp_path)
    for number in range(1, 6):
        made.save(number, 7, write_weights)
    return made


def write_weights(folder):
    (folder / "weights").write_bytes(b"weights")


def test_only_the_newest_checkpoints_are_kept(checkpoints, tmp_path):
    assert len(list(tmp_path.iterdir())) == KEPT
    assert (checkpoints.latest().round, checkpoints.latest().seed) == (5, 7)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("weights", b"weighTs"),
        ("weights", None),
        ("checkpoint.json", b'{"form'),
        ("checkpoint.json", b'{"format": 1}'),
        ("checkpoint.json", None),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(checkpoints, tmp_path, caplog, file, content):
    path = checkpoints.latest().folder / file
    path.unlink() if content is None else path.write_bytes(content)
    assert checkpoints.latest().round == 4
    assert "round-00000005 is damaged" in caplog.text
    checkpoints.set_aside_after(4)
    checkpoints.save(5, 8, write_weights)
    assert checkpoints.latest().seed == 8
    assert (tmp_path / "damaged-round-00000005").is_dir()


def test_when_all_are_damaged_the_node_does_not_start_afresh(checkpoints, tmp_path):
    for weights in tmp_path.glob("*/weights"):
        weights.write_bytes(b"")
    with pytest.raises(SwarmnodeError, match="Every checkpoint"):
        checkpoints.latest()


def test_a_later_format_is_refused_and_not_taken_for_damage(checkpoints):
    (checkpoints.latest().folder / "checkpoint.json").write_text('{"format": 2}')
    with pytest.raises(SwarmnodeError, match="newer release"):
        checkpoints.latest()


def test_a_full_disk_leaves_earlier_checkpoints_whole(checkpoints, tmp_path):
    def run_out(folder):
        write_weights(folder)
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(SwarmnodeError, match="No space left"):
        checkpoints.save(6, 7, run_out)
    assert (checkpoints.latest().round, len(list(tmp_path.iterdir()))) == (5, KEPT)


def test_metrics_are_bounded_and_rewind_across_files(tmp_path):
    def rounds():
        lines = (line for file in tmp_path.iterdir() for line in file.read_text().splitlines())
        return sorted(json.loads(line)["round"] for line in lines)

    log = MetricsLog(tmp_path / "metrics.jsonl", max_bytes=100)
    for number in range(1, 31):
        log.append(RoundMetrics(round=number))
    assert len(list(tmp_path.iterdir())) == OLDER_FILES + 1
    oldest = rounds()[0]
    assert 1 < oldest < 20
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"format": 1, "rou')
    log.rewind(30)
    assert rounds() == list(range(oldest, 31))
    log.rewind(22)
    log.append(RoundMetrics(round=23))
    assert rounds() == list(range(oldest, 24))


def test_the_key_is_private_kept_and_never_replaced(tmp_path):
    home = Home(tmp_path)
    assert home.identity().peer_id == home.identity().peer_id
    assert home.key_file.stat().st_mode & 0o777 == 0o600
    damaged = home.key_file.read_bytes()[:36] + bytes(32)
    home.key_file.write_bytes(damaged)
    with pytest.raises(SwarmnodeError, match="is damaged"):
        home.identity()
    assert home.key_file.read_bytes() == damaged


def test_sequence_numbers_rise_across_restarts_though_the_clock_goes_back(tmp_path, monkeypatch):
    files = SwarmFiles(Home(tmp_path), "starter")
    before = list(itertools.islice(files.sequence_numbers(), 5000))
    monkeypatch.setattr("time.time_ns", lambda: 0)
    assert before == sorted(set(before))
    assert next(files.sequence_numbers()) > before[-1]
