"""Following the logs, and keeping them small."""

import math
from statistics import fmean

import pytest

from swarmnode.dashboard.sources.home_source import HomeSource
from swarmnode.storage.metrics.curve import MAX_POINTS, Curve
from swarmnode.storage.metrics.log import MetricsLog
from swarmnode.storage.records import RoundMetrics
from swarmnode.storage.tail import Tail
from tests.dashboard.folders import append, line


def history_of(source):
    assert source.refresh(math.inf) == 1
    return source.node(None).history


def rewards_of(source):
    return history_of(source).local[None].points()


def test_each_whole_line_is_taken_once_however_the_reading_is_sliced(tmp_path):
    path, taken, shares = tmp_path / "log", [], []
    lines = [b"%d\n" % n for n in range(1000)]
    path.write_bytes(b"".join(lines) + b"half")
    tail = Tail([path], lambda text, _: taken.append(text), pytest.fail)
    while 1 not in shares:
        shares.append(tail.advance(deadline=0))
    assert taken == lines and len(shares) > 2 and shares == sorted(set(shares))
    with path.open("ab") as file:
        file.write(b" written\n")
    tail.advance(math.inf)
    assert taken == [*lines, b"half written\n"]


def test_rotation_loses_and_repeats_no_round(tmp_path):
    log, source = MetricsLog(tmp_path / "metrics.jsonl", max_bytes=2000), HomeSource(tmp_path)
    for round in range(1, 41):
        log.append(RoundMetrics(**line(round)))
        if round % 5 == 0:
            assert [x for x, _ in rewards_of(source)] == list(range(1, round + 1))
    kept = [x for x, _ in rewards_of(HomeSource(tmp_path))]
    assert 1 < kept[0] < 30 and kept == list(range(int(kept[0]), 41))


def test_rounds_played_again_replace_the_old_ones_even_if_the_file_has_grown(tmp_path):
    log, source = MetricsLog(tmp_path / "metrics.jsonl"), HomeSource(tmp_path)
    for round in (1, 2, 3):
        log.append(RoundMetrics(**line(round, reward_local=0.25)))
    assert len(rewards_of(source)) == 3
    log.rewind(1)
    for round in (2, 3, 4):
        log.append(RoundMetrics(**line(round, reward_local=0.75)))
    assert rewards_of(source) == [(1, 0.25), (2, 0.75), (3, 0.75), (4, 0.75)]
    assert history_of(source).counts["groups_sampled"] == 16


def test_damaged_lines_and_rounds_without_samples_leave_no_point(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(b"\x00\xff\n[]\n")
    append(path, [line(1, reward_local=math.nan), line(2, reward_local=None), line(3, loss=math.nan)])
    assert rewards_of(HomeSource(tmp_path)) == [(3, 0.5)]


@pytest.mark.parametrize("length", [1, MAX_POINTS - 1, MAX_POINTS, 1001, 2**15])
def test_a_curve_is_bounded_and_stays_on_a_straight_line(length):
    curve = Curve()
    for x in range(length):
        curve.add(x, 3 * x)
    points = curve.points()
    assert min(length, MAX_POINTS // 2) <= len(points) <= MAX_POINTS
    assert all(y == pytest.approx(3 * x) for x, y in points)
    assert fmean(x for x, _ in points) == pytest.approx((length - 1) / 2, rel=0.02)
