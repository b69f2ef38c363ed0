import numpy as np
import pytest
from safetensors import numpy

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.team import TeamCheck
from swarmnode.storage.team import TeamFiles
from swarmnode.team.results import TeamResults

NAME = "model.layers.0.q_proj.lora_A.default.weight"


def check(score, by="a", steps=1):
    return TeamCheck(by=by, round=steps, steps=steps, score=score, questions=80, rules="now")


def results_in(folder):
    folder.mkdir(exist_ok=True)
    return TeamResults(TeamFiles(folder), [], lambda: "now")


def test_the_best_model_outlasts_worse_checks_and_a_restart_and_reaches_a_teammate_unchanged(tmp_path):
    ours, theirs = results_in(tmp_path / "ours"), results_in(tmp_path / "theirs")
    for steps, score in enumerate((0.5, 0.7, 0.6), 1):
        ours.add_own(check(score, steps=steps), {NAME: np.float32([[score]])})
    best, file = results_in(tmp_path / "ours").best_model()
    theirs.add_teammates(best, file, size=1)
    assert ours.curve == [(1, 0.5), (2, 0.7), (3, 0.6)]
    assert theirs.best_model()[0] == check(0.7, steps=2)
    assert [one.item() for one in numpy.load(theirs.best_model()[1]).values()] == [pytest.approx(0.7)]


@pytest.mark.parametrize(
    ("steps", "score", "wins"),
    [(101, 0.71, True), (101, 0.69, False), (140, 0.68, True), (200, 0.65, True), (10**6, 0.64, False)],
)
def test_a_later_model_wins_unless_it_is_lower_by_more_than_the_noise(steps, score, wins):
    earlier, later = check(0.7, steps=100), check(score, steps=steps)
    assert (later.beats(earlier, "now"), earlier.beats(later, "now")) == (wins, not wins)


@pytest.mark.parametrize(
    "file",
    [
        b"junk",
        *(numpy.save({NAME: one}) for one in (np.float32([np.nan]), np.float32([1, 2]), np.int64([1]))),
    ],
    ids=["junk", "not finite", "another size", "integers"],
)
def test_a_teammates_damaged_model_is_not_kept(tmp_path, file, told):
    (results := results_in(tmp_path)).add_teammates(check(1.0), file, size=1)
    assert results.best is None and not TeamFiles(tmp_path).best_file.exists() and "damaged" in told.text


def test_a_damaged_or_newer_file_is_named_and_left_alone(tmp_path):
    files = TeamFiles(tmp_path)
    newer = numpy.save({"weights": np.zeros(1)}, {"swarmnode_format": "2"})
    for content, cause in ((b"junk", "is damaged"), (newer, "newer release")):
        files.state_file.write_bytes(content)
        with pytest.raises(SwarmnodeError, match=cause):
            files.state()
        assert files.state_file.read_bytes() == content
