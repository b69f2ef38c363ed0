import random
import sqlite3
import subprocess
import sys
from dataclasses import replace

import pytest

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.archive import Archive
from tests.support.swarms import own_group

RULES = bytes(16)


def kept(number, right=1, of=2, wrong=" no idea"):
    """A group and its envelope."""
    group = own_group(number, wrong=wrong)
    episodes = (group.episodes[0],) * right + (group.episodes[1],) * (of - right)
    return replace(group, episodes=episodes, origin="peer"), random.Random(number).randbytes(2000)


def test_a_repeat_is_not_kept_whoever_signs_it(tmp_path):
    archive, (group, envelope) = Archive(tmp_path / "a", 10**7), kept(1)
    copied = replace(group, episodes=group.episodes[::-1], origin="other"), b"signed anew"
    added = [
        archive.add(*one, RULES, True, 0.5) for one in ((group, envelope), copied, kept(1, wrong=" other"))
    ]
    assert added == [True, False, True] and archive.episodes() == 4
    assert [one.envelope for one in archive.groups()] == [envelope] * 2


@pytest.mark.slow
def test_a_full_archive_stays_within_its_size_and_keeps_the_rare_successes(tmp_path):
    archive, rare = Archive(tmp_path / "a", 10**6), [kept(number, 1, 8) for number in range(40)]
    for group in [*rare, *(kept(number, 7, 8) for number in range(40, 900))]:
        archive.add(*group, RULES, True, 0.5)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 10**6
    held = [one.envelope for one in archive.groups()]
    assert {envelope for _, envelope in rare} < set(held) and kept(899)[1] in held
    assert 150 < len(held) < 400 and archive.episodes() == 8 * len(held)
    archive.close()
    smaller = Archive(tmp_path / "a", 3 * 10**5)
    assert smaller.episodes() == 8 * len(held)
    smaller.shrink()
    assert smaller.episodes() < 8 * 100


def test_many_groups_on_one_question_count_as_common(tmp_path):
    archive, single = Archive(tmp_path / "a", 4 * 10**5), kept(0, 4, 8)
    for group in [single, *(kept(1, 1, 8, wrong=f" x{number}") for number in range(300))]:
        archive.add(*group, RULES, True, 0.5)
    held = [one.envelope for one in archive.groups()]
    assert single[1] in held and len(held) < 200


@pytest.mark.slow
def test_a_kill_loses_nothing_that_was_acknowledged(tmp_path):
    script = (
        "import itertools, pathlib, sys; from tests.storage.test_archive import *\n"
        "archive = Archive(pathlib.Path(sys.argv[1]), 10**9)\n"
        "for n in itertools.count(int(sys.argv[2])):\n"
        "    archive.add(*kept(n, wrong=f' x{n}'), RULES, True, 0); print(n)"
    )
    acknowledged = []
    for start in (0, 10**6, 2 * 10**6):
        command = [sys.executable, "-u", "-c", script, tmp_path / "a", str(start)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            acknowledged += [int(writer.stdout.readline()) for _ in range(150)]
            writer.kill()
            acknowledged += [int(line) for line in writer.stdout if line.endswith(b"\n")]
    held = {one.envelope for one in Archive(tmp_path / "a").groups()}
    assert {random.Random(number).randbytes(2000) for number in acknowledged} <= held


def test_a_damaged_or_newer_archive_is_named_and_left_alone(tmp_path):
    (tmp_path / "damaged").write_bytes(b"x" * 5000)
    with pytest.raises(SwarmnodeError, match="damaged is damaged"):
        Archive(tmp_path / "damaged", 10**6)
    assert (tmp_path / "damaged").read_bytes() == b"x" * 5000
    sqlite3.connect(tmp_path / "newer").execute("PRAGMA user_version = 2")
    with pytest.raises(SwarmnodeError, match="newer release"):
        Archive(tmp_path / "newer", 10**6)
