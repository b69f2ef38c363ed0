"""Loads a file of tools in a worker, and calls them as TRL's GRPO trainer does."""

import asyncio
import inspect
import json
import random
from typing import Any

from swarmnode.envs.python.pinned import load_pinned
from swarmnode.errors import SwarmnodeError


class ToolRunner:
    def load(self, target: dict[str, str]) -> dict[str, Any]:
        from transformers.utils import chat_template_utils as schemas

        module = load_pinned(target)
        own = [
            one
            for name, one in module.items()
            if inspect.isfunction(one) and one.__module__ == module["__name__"] and not name.startswith("_")
        ]
        self._tools = {one.__name__: one for one in module.get("tools", own)}
        try:
            return {name: json.dumps(schemas.get_json_schema(one)) for name, one in self._tools.items()}
        except (schemas.DocstringParsingException, schemas.TypeHintParsingException) as error:
            raise SwarmnodeError(
                f"each tool needs type hints and a docstring with `Args:` ({error})"
            ) from None

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        """What a tool raises is its result, as in TRL: the model chose the arguments."""
        random.seed(json.dumps([name, arguments]))
        try:
            result = self._tools[name](**arguments)
            return str(asyncio.run(result) if inspect.iscoroutine(result) else result)
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001
            return f"Error: {error}"
