"""Tasks that users write in Python. A manifest can run only code that this user installed or named."""

import importlib.metadata
import json
import logging
import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from swarmnode.config.user_input import existing_file
from swarmnode.data.rows import MAX_ANSWER_BYTES, MAX_QUESTION_BYTES, Unusable
from swarmnode.envs.python.env_task import PythonEnvTask, require_deterministic
from swarmnode.envs.python.pinned import FILE_NAME
from swarmnode.envs.python.worker import CallFailed, Worker, shared_worker
from swarmnode.envs.selection import slug
from swarmnode.envs.task import NoQuestion, Task, check_text
from swarmnode.errors import RepeatedWarnings, SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import write_atomically
from swarmnode.types import Question

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "swarmnode.tasks"
PYTHON_FILE = re.compile(r"(.+\.py)(?::(\w+))?", re.IGNORECASE)
_PACKAGE = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)  # with a dot, pip might take it for a file
ARENA_GAME = re.compile(r"arena:([A-Za-z0-9][\w-]{0,40})", re.IGNORECASE | re.ASCII)


class PythonTask(Task):
    def __init__(self, entry: TaskEntry, worker: Worker) -> None:
        self._entry, self._worker, self._warnings = entry, worker, RepeatedWarnings(log)
        self.has_scorer = bool(worker.describe()["scores"])

    def question(self, level: int, seed: int) -> Question:
        key = self._entry.id, self._entry.version, level, seed
        try:
            text, answer = self._worker.call("generate", key, level)
            if len(text.encode()) > MAX_QUESTION_BYTES or len(answer.encode()) > MAX_ANSWER_BYTES:
                raise CallFailed(
                    f"its question has over {MAX_QUESTION_BYTES:,} bytes, or its answer {MAX_ANSWER_BYTES:,}"
                )
        except (CallFailed, UnicodeEncodeError) as failure:
            self._warnings.warn("The task %s made no question: %r.", self._entry.id, str(failure))
            raise NoQuestion(str(failure)) from None
        return Question(*key, text, answer)

    def check(self, question: Question, given: str) -> float:
        if not self.has_scorer:
            return check_text(question, given)
        try:
            return float(self._worker.call("score", question.text, question.answer, given.strip()))
        except CallFailed as failure:
            message = "The task %s gave no score, so the answer is left out: %r."
            self._warnings.warn(message, self._entry.id, str(failure))
            raise Unscorable(str(failure)) from None


def installed() -> dict[str, importlib.metadata.EntryPoint]:
    """The entry points of installed task packages, by task id. No package is loaded."""
    return {slug(point.name): point for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)}


def python_entry(name: str, store: BlobStore) -> TaskEntry:
    """Tries out a Python task and returns its entry.

    `name` is `file.py`, `file.py:Class`, `arena:Game` or an entry point.
    """
    note = {}  # what the user named; once it is stored, a manifest's task may run that code
    try:
        if game := ARENA_GAME.fullmatch(name):
            note = {"arena": game[1]}
            worker, package = shared_worker(arena=game[1]), f"arena:{game[1]}"
            task_id = slug(worker.describe()["name"])
        elif local := PYTHON_FILE.fullmatch(name):
            path = existing_file(local[1]).resolve()
            note = {"path": str(path), "class": local[2] or ""}
            worker, package = _file_worker(path, local[2] or ""), path.name[-128:]
            task_id = slug(worker.describe()["name"])
        else:
            task_id, point = slug(name), installed()[slug(name)]
            worker = shared_worker(entry_point=point.value)
            package = point.dist.name if point.dist else task_id
        described = worker.describe()
        entry = TaskEntry(
            id=task_id, version=described["version"], levels=tuple(described["levels"]), package=package
        )
        if "env" in described:
            require_deterministic(worker, entry.levels)
        else:
            for level in entry.levels:
                first, again = (worker.call("generate", ["trial"], level) for _ in range(2))
                if first != again:
                    raise CallFailed("the same dice gave two questions, so take all randomness from `dice`")
    except CallFailed as failure:
        raise SwarmnodeError(f"Cannot use {name}: {failure}. See docs/environments.md.") from None
    except ValidationError:
        raise SwarmnodeError(
            f"Cannot use {name}: its version must be a whole number, and its levels 1 to 32 whole numbers."
        ) from None
    if note:
        store.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(_note_file(store, entry.id), json.dumps(note).encode())
    scorer = "its own scorer" if described["scores"] or "env" in described else "text"
    log.info("Loaded %s, version %d, from %s. Answer check: %s.", entry.id, entry.version, package, scorer)
    return entry


def open_python_task(entry: TaskEntry, store: BlobStore | None) -> Task:
    """Opens an entry's task, or raises Unusable. `entry.package` is only for advice: it is never loaded."""
    workers = []
    if store:
        with suppress(OSError, ValueError, TypeError, KeyError):
            note = json.loads(_note_file(store, entry.id).read_bytes())
            if "arena" in note:
                workers.append(shared_worker(arena=str(note["arena"])))
            else:
                workers.append(_file_worker(Path(note["path"]), str(note["class"])))
    if point := installed().get(entry.id):
        workers.append(shared_worker(entry_point=point.value))
    advice = _how_to_get(entry.package or "", "")
    for worker in workers:
        try:
            described = worker.describe()
        except CallFailed as failure:
            advice = f"its code does not load: {failure}"
            continue
        if described["version"] == entry.version and set(entry.levels) <= set(described["levels"]):
            return (PythonEnvTask if "env" in described else PythonTask)(entry, worker)
        advice = f"the swarm uses version {entry.version} and yours differs, so "
        advice += _how_to_get(entry.package or "", "--upgrade ")
    raise Unusable(advice)


def _note_file(store: BlobStore, task_id: str) -> Path:
    return store.folder / f"python-{task_id}.json"


def _how_to_get(package: str, option: str) -> str:
    """Advice on getting a task's code. `package` is validated, since the user may paste the command."""
    if ARENA_GAME.fullmatch(package):
        return f"install the `arena` extra, and add `--tasks {package}`"
    if FILE_NAME.fullmatch(package):
        return f"get {package} from the organiser, read it, and add `--tasks {package}`"
    # The package called swarmnode on PyPI is not this project.
    if _PACKAGE.fullmatch(package) and package.lower() != "swarmnode":
        return f"run `pip install {option}{package}` if you trust the organiser"
    return "ask the organiser for its code"


def _file_worker(path: Path, class_name: str) -> Worker:
    return shared_worker(path=str(path), changed=str(path.stat().st_mtime_ns), **{"class": class_name})
