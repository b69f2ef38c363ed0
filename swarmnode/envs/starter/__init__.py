"""The built-in tasks, and the built-in swarms that train on them."""

from swarmnode.envs.starter import logic, numbers
from swarmnode.envs.task import GeneratedTask
from swarmnode.protocol.manifest import Manifest, TaskEntry

_LEVELS = (1, 2, 3, 4, 5)

STARTER_TASKS = {
    task.id: task
    for task in (
        GeneratedTask("arithmetic", 1, _LEVELS, numbers.arithmetic),
        GeneratedTask("equation", 1, _LEVELS, numbers.equation),
        GeneratedTask("sequence", 1, _LEVELS, numbers.sequence),
        GeneratedTask("ranking", 1, _LEVELS, numbers.ranking),
        GeneratedTask("story", 1, _LEVELS, numbers.story),
        GeneratedTask("variables", 1, _LEVELS, logic.variables),
        GeneratedTask("ordering", 1, _LEVELS, logic.ordering),
        GeneratedTask("swaps", 1, _LEVELS, logic.swaps),
        GeneratedTask("counting", 1, _LEVELS, logic.counting),
        GeneratedTask("calendar", 1, _LEVELS, logic.calendar),
    )
}

_ENTRIES = tuple(
    TaskEntry(id=task.id, version=task.version, levels=task.levels) for task in STARTER_TASKS.values()
)

BUILTIN_SWARMS = {
    manifest.name: manifest
    for manifest in (
        Manifest(
            name="starter",
            salt=bytes(16),
            tasks=_ENTRIES,
            answer_format="short",
            max_new_tokens=16,
            max_completion_bytes=1024,
        ),
        Manifest(
            name="starter-reasoning",
            salt=bytes(16),
            tasks=_ENTRIES,
            answer_format="reasoning",
            max_new_tokens=256,
            max_completion_bytes=8192,
        ),
    )
}
