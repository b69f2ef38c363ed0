"""The subprocess that loads and runs a task's Python code. worker.py is the other end."""

import faulthandler
import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NotRequired, TypedDict

from swarmnode.child_process import Parent
from swarmnode.envs.dice import Dice
from swarmnode.envs.python import text_arena
from swarmnode.envs.python.env_runner import EnvDescription, EnvRunner
from swarmnode.envs.python.leaks import LeakWatch, is_out_of_resources
from swarmnode.envs.python.reward_values import as_reward
from swarmnode.errors import SwarmnodeError, first_line

API = 1
MAX_REPLY_BYTES = 2**20
_GRACE_SECONDS = 2
_WAIT_SECONDS = 0.005
_MODULE = "swarmnode_own_task"
_METHODS = "method generate(dice, level), or reset(seed) and step(text)"


_TaskDescription = TypedDict(
    "_TaskDescription",
    {
        "class": str,
        "name": str,
        "version": int,
        "levels": list[int],
        "scores": bool,  # the task has its own `score` method
        "env": NotRequired[EnvDescription],
    },
)


class CallResult(NamedTuple):
    result: Any = None
    error: str | None = None
    exhausted: bool = False  # the error is a lack of memory, files or threads
    leak: str = ""  # the resource that the process is about to run out of
    waited: bool = False  # the call slept, as when it waits for a server
    max_workers: int = 0  # the user's limit on parallel workers, or 0


class _TaskRunner:
    def load(self, target: dict[str, str]) -> _TaskDescription:
        task_class: Any
        if "arena" in target:
            task_class = text_arena.environment(target["arena"])
        elif "path" in target:
            task_class = _class_in_file(Path(target["path"]), target["class"])
        else:
            task_class = importlib.metadata.EntryPoint("", target["entry_point"], "").load()
        if getattr(task_class, "api", API) != API:
            raise SwarmnodeError(f"it is written for api {task_class.api!r}, and this release has api {API}")
        self._task = task_class()
        if not (callable(getattr(self._task, "generate", None)) or _is_env(task_class)):
            raise SwarmnodeError(f"{task_class.__name__} has no {_METHODS}")
        described: _TaskDescription = {
            "class": task_class.__name__,
            "name": str(getattr(self._task, "name", task_class.__name__)),
            "version": getattr(self._task, "version", 1),
            "levels": sorted(set(getattr(self._task, "levels", (1,)))),
            "scores": hasattr(self._task, "score"),
        }
        if _is_env(task_class):
            runner = EnvRunner(task_class)
            self.opening, self.play = runner.opening, runner.play
            described["env"] = runner.describe(described["levels"][0])
        return described

    def generate(self, key: list[object], level: int) -> list[str]:
        match self._task.generate(Dice(*key), level):
            case (str(question), str() | int() | float() as answer) if question.strip():
                return [question, str(answer)]
        raise SwarmnodeError("generate must return a question's text and its answer, as text or a number")

    def score(self, question: str, answer: str, given: str) -> float:
        returned = self._task.score(question, answer, given)
        if (score := as_reward(returned)) is None or not 0 <= score <= 1:
            raise SwarmnodeError(f"score must return a number from 0 to 1, not {returned!r:.40}")
        return score


def load_module(path: Path) -> ModuleType:
    loader = SourceFileLoader(_MODULE, str(path))
    spec = importlib.util.spec_from_loader(_MODULE, loader)
    assert spec
    sys.path.append(str(path.parent))
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    if package := list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)):
        sys.path.append(str(package[-1].parent))  # for relative imports, as in open-r1's rewards.py
        module.__package__ = ".".join(folder.name for folder in reversed(package))
        module.__spec__ = None
    # Compile the source: cached bytecode may be stale if an edit kept the file's size and time.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))  # noqa: S102 - the user's own file
    return module


def _is_env(kind: type) -> bool:
    return hasattr(kind, "reset") and hasattr(kind, "step") and not hasattr(kind, "generate")


def _class_in_file(path: Path, name: str) -> Any:
    found = {
        key: value
        for key, value in vars(load_module(path)).items()
        if isinstance(value, type) and (hasattr(value, "generate") or _is_env(value))
    }
    if name in found:
        return found[name]
    own = [key for key, value in found.items() if value.__module__ == _MODULE and not key.startswith("_")]
    # Prefer classes with `generate`, since a task's helper class may have `reset` and `step`.
    own = [key for key in own if not _is_env(found[key])] or own
    if not own:
        raise SwarmnodeError(f"it has no class with a {_METHODS}")
    if name or len(own) > 1:
        raise SwarmnodeError(f"name one of its classes, as in {' or '.join(f'{path.name}:{n}' for n in own)}")
    return found[own[0]]


def _explain(error: BaseException) -> str:
    if isinstance(error, SwarmnodeError):
        return str(error)
    ours = "<", str(Path(__file__).parents[2]) + os.sep
    own = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)
    ]
    place = f" in {Path(own[0].filename).name}, line {own[0].lineno}" if own else ""
    return f"it raised {type(error).__name__}{place} ({first_line(error)})"


def _sleep_count() -> float:
    """A counter that changes when this process sleeps, not when it is preempted. On Windows, the time."""
    if sys.platform == "win32":
        return time.perf_counter()
    import resource

    # Where the system can tell threads apart, the watchdog's own sleep is left out.
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw


def _max_workers(runner: object) -> int:
    """The `max_workers` that the user's module sets, or 0."""
    module = sys.modules.get(_MODULE) or sys.modules[type(getattr(runner, "_task", runner)).__module__]
    if type(count := getattr(module, "max_workers", 0)) is not int or count < 0:
        raise SwarmnodeError("`max_workers` must be a whole number")
    return count


def _reply_to(runner: object, method: str, arguments: list[Any]) -> CallResult:
    sleeps, idle = _sleep_count(), time.perf_counter() - time.process_time()
    try:
        result = getattr(runner, method)(*arguments)
        waited = _sleep_count() != sleeps and time.perf_counter() - time.process_time() - idle > _WAIT_SECONDS
        as_json = json.dumps(result)  # so that none of the user's own types reaches the node
        if len(as_json) > MAX_REPLY_BYTES:
            raise SwarmnodeError(f"it returned more than {MAX_REPLY_BYTES:,} bytes")
        return CallResult(json.loads(as_json), waited=waited, max_workers=_max_workers(runner))
    except BaseException as error:  # noqa: BLE001 - any error in the task fails only this call
        return CallResult(error=_explain(error), exhausted=is_out_of_resources(error))


def main() -> None:
    parent = Parent()
    if sys.platform != "win32":
        import resource

        for limit, value in ((resource.RLIMIT_DATA, int(sys.argv[1])), (resource.RLIMIT_CORE, 0)):
            with suppress(ValueError, OSError):
                resource.setrlimit(limit, (value, value))
    runner = (pkgutil.resolve_name(sys.argv[2]) if sys.argv[2] else _TaskRunner)()
    pid, leaks = os.getpid(), LeakWatch(int(sys.argv[1]))
    while message := parent.receive():
        seconds, method, *arguments = message[1]
        # Exits on a hang even if the node has been killed. Unlike a Python thread, it needs no GIL.
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
        reply = _reply_to(runner, method, arguments)
        if os.getpid() != pid:  # the task forked, and a second reply would pass for the next call's
            os._exit(0)
        faulthandler.cancel_dump_traceback_later()
        if method != "load" and not reply.exhausted:
            reply = reply._replace(leak=leaks.after_call())
        parent.send("reply", reply._asdict())


if __name__ == "__main__":
    try:
        main()
    finally:  # the node is gone, so also end any threads and processes that the task started
        if sys.platform != "win32" and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
