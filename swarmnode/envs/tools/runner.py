"""Loads a file of tools in a worker, and calls them as TRL's GRPO trainer does."""

import asyncio
import inspect
import json
import random
import socket

from swarmnode.envs.python.leaks import is_out_of_resources
from swarmnode.envs.python.pinned import load_pinned
from swarmnode.errors import SwarmnodeError


class ToolRunner:
    def __init__(self) -> None:
        self._loop = asyncio.Runner()

    def load(self, target: dict[str, str]) -> dict[str, str]:
        """Returns each tool's JSON schema, by name."""
        from transformers.utils import chat_template_utils as schemas

        module = load_pinned(target)
        own = [
            value
            for name, value in module.items()
            if inspect.isfunction(value)
            and value.__module__ == module["__name__"]
            and not name.startswith("_")
        ]
        self._tools = {tool.__name__: tool for tool in module.get("tools", own)}
        try:
            return {name: json.dumps(schemas.get_json_schema(tool)) for name, tool in self._tools.items()}
        except (schemas.DocstringParsingException, schemas.TypeHintParsingException) as error:
            raise SwarmnodeError(
                f"each tool needs type hints and a docstring with `Args:` ({error})"
            ) from None

    def call(self, name: str, arguments: dict[str, object], characters: int) -> str:
        """Calls a tool, and returns the first `characters` characters of its result.

        A tool's exception becomes its result, as in TRL, since the model chose the arguments. An error that
        another machine might not have fails the call instead.
        """
        random.seed(json.dumps([name, arguments]))
        try:
            result = self._tools[name](**arguments)
            return str(self._loop.run(result) if inspect.iscoroutine(result) else result)[:characters]
        except Exception as error:
            if any(map(_depends_on_the_machine, _with_causes(error))):
                raise
            return f"Error: {error}"[:characters]


def _depends_on_the_machine(error: BaseException) -> bool:
    varying = ConnectionError | TimeoutError | socket.gaierror | RecursionError
    return isinstance(error, varying) or is_out_of_resources(error)


def _with_causes(error: BaseException | None) -> list[BaseException]:
    """The error and its chain of causes, since HTTP libraries wrap the system's errors in their own."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
