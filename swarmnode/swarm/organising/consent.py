"""Records which local code files and which judge the user allows one swarm's tasks to use."""

from collections.abc import Sequence

from swarmnode.config.models import SwarmSettings
from swarmnode.envs.catalog import is_python
from swarmnode.envs.python import pinned
from swarmnode.envs.python.task import python_entry
from swarmnode.envs.rewards.functions import supply
from swarmnode.envs.rewards.judge import forget_judge
from swarmnode.envs.selection import parse_item
from swarmnode.envs.task_rules import allow_judge
from swarmnode.storage.home import Home

_CODE_PATH_FILES = ("pinned-*.path", "python-*.json")  # in the task store; each holds a user's file's path


def allow_code_and_judge(settings: SwarmSettings, home: Home, tasks: Sequence[str] = ()) -> None:
    """Lets this home use the files and the judge that the user named, and the Python tasks among `tasks`."""
    files = [one for one in settings.tools if one.lower().endswith(".py")]
    python_tasks = [name for item in tasks if is_python(name := parse_item(item).name)]
    if files or python_tasks or settings.reward or settings.judge or settings.token_budget is not None:
        home.make()
    if settings.reward:
        supply(settings.reward, home.store)
    for name in files:
        pinned.supply(name, home.store)
    for name in python_tasks:
        python_entry(name, home.store)
    allow_judge(settings, home.store)


def forget_earlier_code_and_judge(
    settings: SwarmSettings, home: Home, tasks: Sequence[str], is_own: bool
) -> None:
    """When a home moves to another swarm, forgets the code files and judge that this command omits.

    `is_own` means that this command made the swarm's manifest, so the manifest names no other code.
    """
    if not settings.judge:
        forget_judge(home.store)
    if not is_own:
        for note in (path for pattern in _CODE_PATH_FILES for path in home.store.folder.glob(pattern)):
            note.unlink()
        allow_code_and_judge(settings, home, tasks)
