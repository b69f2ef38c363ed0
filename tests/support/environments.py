"""Task sets as the commands make them, and episodes played in them by hand."""

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import Group
from swarmnode.swarm.organising.rules import manifest_for
from swarmnode.types import RolloutGroup, Turn
from tests.support.lab import ROOT

EXAMPLES = ROOT / "examples/tasks"


def tasks_of(store, *selection, **flags):
    settings = Settings(**flags)
    entries = entries_for(list(map(str, selection)), settings, store)
    return TaskSet(manifest_for("own", bytes(16), entries, settings.rules(), store), (), store)


def row(tasks, number=0):
    return tasks.files()[0].question(1, number)


def play(tasks, question, *texts):
    runner = tasks.start(question)
    for text in texts:
        runner.step(Turn(text, True))
    return tasks.all_scored([runner.episode(policy_version=0)])[0]


def replies(episode):
    return [text for turn in episode.turns for _, text in turn.observation]


def on_the_wire(*episodes):
    return Group.decode(RolloutGroup(episodes[0].question, episodes).to_wire().encode(), 2**18)


def altered(group, place, **changes):
    completions = list(group.completions)
    completions[place] = completions[place].model_copy(update=changes)
    return group.model_copy(update={"completions": tuple(completions)})
