"""A task's tools, and the environment that answers tool calls until the model gives its answer."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import JsonValue

from swarmnode.data.answers.markup import after_thinking
from swarmnode.data.rows import Unusable
from swarmnode.data.tool_calls import CALL, END_OF_CALL, TOOL_ROLE, read_call
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.python import pinned
from swarmnode.envs.python.worker import CallFailed
from swarmnode.envs.task import Task
from swarmnode.envs.tools import builtin
from swarmnode.errors import RepeatedWarnings, SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import TaskEntry, Tools
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import Message, Prompt, QuestionEnv, Step

log = logging.getLogger(__name__)

_RUNNER = "swarmnode.envs.tools.runner:ToolRunner"
_RESULT_CHARACTERS = 2000
_BAD_CALL = 'Error: write a call like {"name": "NAME", "arguments": {"ARGUMENT": "VALUE"}}.'


def choose_tools(named: Sequence[str], max_calls: int, store: BlobStore) -> Tools:
    """The manifest's record of the tools that --tools names: built-in tools, and one file at most."""
    files = [name for name in named if name.lower().endswith(".py")]
    names = [name.lower() for name in named if name not in files]
    if len(files) > 1 or set(names) - builtin.SIGNATURES.keys():
        raise SwarmnodeError(f"--tools takes {', '.join(builtin.SIGNATURES)}, and one .py file.")
    if not files:
        return Tools(built_in=tuple(dict.fromkeys(names)), max_calls=max_calls)
    path, sha256 = pinned.supply(files[0], store)
    try:
        if not (own := pinned.worker(_RUNNER, path, sha256).describe()):
            raise CallFailed("it has no function")
        if twice := own.keys() & set(names):
            raise CallFailed(f"{min(twice)} is the name of a built-in tool too")
    except CallFailed as failure:
        raise SwarmnodeError(f"Cannot use {files[0]}: {failure}. See docs/environments.md.") from None
    log.info("The tools are %s.", ", ".join([*names, *own]))
    return Tools(
        built_in=tuple(dict.fromkeys(names)), max_calls=max_calls, file=path.name[-128:], sha256=sha256
    )


class Toolbox:
    def __init__(self, entry: TaskEntry, task: Task, store: BlobStore | None) -> None:
        """Opens the entry's tools. Raises Unusable if this node lacks a tool."""
        assert entry.tools
        tools, self._warnings = entry.tools, RepeatedWarnings(log)
        self.max_calls = tools.max_calls
        usable: dict[str, Callable[[str], str]] = {}
        if entry.sandbox:
            usable["python"] = partial(builtin.python, fuel=entry.sandbox.fuel)
            usable["calculator"] = partial(builtin.calculator, fuel=entry.sandbox.fuel)
        if isinstance(task, FileTask):
            usable["search"] = builtin.Search(task.documents)
        if set(tools.built_in) - usable.keys():
            raise Unusable("it has a tool that this release lacks, so upgrade swarmnode")
        self._built_in = {name: usable[name] for name in tools.built_in}
        self._schemas = {name: builtin.schema(name) for name in tools.built_in}
        if tools.file and tools.sha256:
            self._worker = pinned.open_worker(_RUNNER, tools.file, tools.sha256, "--tools", store)
            self._schemas |= self._worker.describe()

    @property
    def schemas(self) -> tuple[str, ...]:
        return tuple(self._schemas.values())

    def call(self, name: str, arguments: dict[str, JsonValue]) -> str:
        """The tool's result, or an error text for the model. Raises Unscorable if the tool itself fails."""
        if name not in self._schemas:
            return f"Error: the tools are {', '.join(self._schemas)}."
        if name in self._built_in:
            argument = builtin.SIGNATURES[name].argument
            if list(arguments) != [argument]:
                return f"Error: {name} takes one argument, {argument}."
            return self._built_in[name](str(arguments[argument]))
        try:
            # One extra character shows whether the result was cut off.
            result = self._worker.call("call", name, arguments, _RESULT_CHARACTERS + 1)
            return str(result).encode(errors="replace").decode()
        except CallFailed as failure:
            self._warnings.warn("The tool %s failed, so the episode is left out: %r.", name, str(failure))
            raise Unscorable(str(failure)) from None


@dataclass
class ToolEnv:
    inner: QuestionEnv
    toolbox: Toolbox
    calls: int = 0

    @property
    def scores_unfinished(self) -> bool:
        return getattr(self.inner, "scores_unfinished", False)

    def reset(self, seed: int) -> Prompt:
        return replace(self.inner.reset(seed), tools=self.toolbox.schemas, stop=END_OF_CALL)

    def begin_scoring(self, text: str) -> bool:
        begin = getattr(self.inner, "begin_scoring", None)
        return bool(begin and CALL not in after_thinking(text) and begin(text))

    def step(self, text: str) -> Step:
        """Answers the turn's first tool call. A call past `max_calls` counts as an empty answer."""
        _, is_call, rest = after_thinking(text).partition(CALL)
        if not is_call:
            return self.inner.step(text)
        if self.calls == self.toolbox.max_calls:
            return self.inner.step("")
        self.calls += 1
        result = self.toolbox.call(*call) if (call := read_call(rest)) else _BAD_CALL
        if len(result) > _RESULT_CHARACTERS:
            result = result[:_RESULT_CHARACTERS] + "\n(cut off)"
        return Step({}, (Message(TOOL_ROLE, result),), done=False)
