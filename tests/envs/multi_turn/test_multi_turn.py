"""Built-in games and users' environments."""

import json
import re

import pytest

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.protocol.codec import Reason
from swarmnode.storage.blobs import BlobStore
from swarmnode.swarm.verification import Refuted, verify
from swarmnode.types import Turn
from tests.data.readers.test_reading import lines
from tests.support.environments import EXAMPLES, altered, on_the_wire, play, replies, tasks_of
from tests.support.processes import run, succeed

ROLLS = """
import random
class Rolls:
    def reset(self, seed): return f"Game {seed}"
    def step(self, text): return %s, {"roll": 1, "brief": -len(text)}, False
"""


def test_halving_the_range_always_wins_and_a_game_ends_with_its_guesses(store):
    tasks = tasks_of(store, "guess-number")
    for question in tasks.draw(Dice(0), 100):
        low, high, guesses = map(int, re.findall(r"\d+", question.text))
        runner = tasks.start(question)
        while not runner.over:
            runner.step(Turn(f" {(guess := (low + high) // 2)}", True))
            low, high = (guess + 1, high) if "higher" in replies(runner.episode())[-1] else (low, guess - 1)
        lost = play(tasks, question, *[" 1 2 3 4 5"] * guesses)
        assert (runner.episode().reward, lost.reward, lost.truncated) == (1, 0, False)


def test_boxes_open_only_as_the_notes_say(store):
    tasks = tasks_of(store, "open-boxes")
    for question in tasks.draw(Dice(0), 50):
        runner, note = tasks.start(question), question.text
        assert play(tasks, question, " ".join(re.findall(r"[Tt]he (\w+) (?:box|one)", note))).reward == 0
        while not runner.over:
            runner.step(Turn(re.search(r"(?:Open|try) the (\w+)", note)[1], True))
            note = replies(runner.episode())[-1]
        assert (runner.episode().reward, len(runner.episode().turns)) == (1, question.level + 1)


def test_a_peer_rebuilds_observations_and_rewards_and_refutes_a_forgery(store, tmp_path):
    tasks = tasks_of(store, EXAMPLES / "lights.py")
    (question,) = tasks.draw(Dice(0), 1)
    lit, dark = (re.findall(rf"(\w+) is {state}", question.text) for state in ("lit", "dark"))
    episodes = play(tasks, question, *lit), play(tasks, question, dark[0], *lit)
    group = on_the_wire(*episodes)
    assert b"is dark" not in group.encode()
    assert "--tasks lights.py" in str(TaskSet(tasks.manifest, (), BlobStore(tmp_path)).missing["lights"])
    theirs = verify(group, tasks).group
    assert theirs.rewards == [1, 0.9] and list(map(replies, theirs.episodes)) == list(map(replies, episodes))
    forged = altered(group, 0, earlier=(f"{dark[0]}. The {lit[0]} is dark.",))
    assert verify(forged, tasks) == Refuted(Reason.FALSE_REWARD, question)


def test_random_state_is_per_episode_and_rewards_add_up_by_name(save, store):
    tasks = tasks_of(store, save("rolls.py", ROLLS % "str(random.random())"))
    one, other = tasks.draw(Dice(0), 2)
    alone, runners = play(tasks, one, "a", "bb", "c"), [tasks.start(one), tasks.start(other)]
    for text in ("a", "bb", "c"):
        for runner in runners:
            runner.step(Turn(text, True))
    assert replies(runners[0].episode()) == replies(alone) != replies(runners[1].episode())
    assert alone.rewards == {"roll": 3, "brief": -4} and len(set(replies(alone))) == 3


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ("str(__import__('time').time_ns())", "does not replay"),
        ("str(random.SystemRandom().random())", "does not replay"),
        ("SEEN.append(text) or str(len(SEEN))", "does not replay"),
        ("7", "step must return"),
    ],
)
def test_an_environment_that_peers_could_not_verify_is_refused(observation, message, save, store):
    with pytest.raises(SwarmnodeError, match=message):
        tasks_of(store, save("rolls.py", "SEEN = []" + ROLLS % observation))


def test_a_step_that_fails_gives_no_score(save, store, told):
    tasks = tasks_of(store, save("rolls.py", ROLLS % "str(1 / (text != 'zero'))"))
    with pytest.raises(Unscorable):
        play(tasks, tasks.draw(Dice(0), 1)[0], "a", "zero")
    assert "ZeroDivisionError in rolls.py" in told.text


@pytest.mark.parametrize(
    "reward", ["1e308", "float('nan')", "{'a': 1, 'b': '1'}", "None", "dict.fromkeys(range(33), 0)"]
)
@pytest.mark.slow
def test_a_reward_that_is_no_usable_number_gives_no_score(reward, save, store):
    code = "class Odd:\n def reset(self, seed): return f'Say {seed}'\n"
    code += f" def step(self, text): return '', {reward} if text == 'odd' else -1e12, True"
    tasks = tasks_of(store, save("odd.py", code))
    (question,) = tasks.draw(Dice(0), 1)
    with pytest.raises(Unscorable, match="from -1e12 to 1e12"):
        play(tasks, question, "odd")
    assert play(tasks, question, "even").reward == -1e12


@pytest.mark.slow
def test_a_text_arena_game_is_played_and_verified(store, tmp_path):
    tasks = tasks_of(store, "arena:GuessTheNumber-v0")
    (question,) = tasks.draw(Dice(0), 1)
    runner, low, high = tasks.start(question), 1, 20
    while not runner.over:
        runner.step(Turn(f"[{(guess := (low + high) // 2)}]", True))
        low, high = (guess + 1, high) if "higher" in replies(runner.episode())[-1] else (low, guess - 1)
    group = on_the_wire(runner.episode(0), play(tasks, question, "no idea"))
    assert verify(group, tasks).group.rewards == [1, 0]
    (advice,) = TaskSet(tasks.manifest, (), BlobStore(tmp_path)).missing.values()
    assert "--tasks arena:GuessTheNumber-v0" in str(advice)


def test_tasks_score_takes_a_list_of_turns(save):
    name, answers = "guess-number:1", [{"row": 3, "completion": ["x", "99"]}]
    report = json.loads(succeed("tasks", "score", name, save("a.jsonl", lines(answers)), "--json"))
    assert report["observations"] == [["Say one number.", "It is lower than 99."]]
    too_many = save("b.jsonl", lines([{"row": 3, "completion": ["x"] * 4}]))
    assert "line 1: the episode is over after turn 3" in run("tasks", "score", name, too_many).stderr
