"""Loads a file of TRL reward functions in a worker, and calls them as TRL's GRPO trainer does."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from typing import Any, NoReturn, TypedDict

from swarmnode.envs.python.pinned import load_pinned
from swarmnode.envs.python.reward_values import REWARD_RANGE, as_reward
from swarmnode.errors import SwarmnodeError


class _FileDescription(TypedDict):
    weights: list[tuple[str, float]]  # the functions used by default, with their weights
    names: list[str]  # every callable that --reward may name


class _Unavailable:
    """Stands in for a TRL argument that differs between nodes. Any use of it raises SwarmnodeError."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise SwarmnodeError(
            f"it uses `{self._name}`, which differs between nodes; use the completion's text"
        )

    __getattr__ = __getitem__ = __iter__ = __len__ = _refuse


class FunctionRunner:
    def __init__(self) -> None:
        # One event loop serves all calls, since a file's clients and locks are bound to their loop.
        self._loop = asyncio.Runner()

    def load(self, target: dict[str, str]) -> _FileDescription:
        module = load_pinned(target)
        own = [
            value
            for name, value in module.items()
            if inspect.isfunction(value)
            and value.__module__ == module["__name__"]
            and _is_reward(name, value)
        ]
        listed = list(module.get("reward_funcs", own))
        weights = list(module.get("reward_weights") or [1] * len(listed))
        if len(weights) != len(listed) or not all(map(callable, listed)):
            raise SwarmnodeError(
                "`reward_funcs` must list functions, and `reward_weights` one number for each"
            )
        defaults: dict[str, float] = {}
        self._functions = {name: value for name, value in module.items() if callable(value)}
        for function, weight in zip(listed, weights, strict=True):
            unwrapped = getattr(function, "func", function)  # a functools.partial has no name
            name = getattr(unwrapped, "__name__", type(function).__name__).strip("<>")
            if name in defaults:
                name += f"_{len(defaults) + 1}"
            self._functions[name], defaults[name] = function, float(weight)
        return {"weights": list(defaults.items()), "names": sorted(self._functions)}

    def score(
        self, names: list[str], prompt: Any, text: str, columns: dict[str, object]
    ) -> list[float | None]:
        completion = [{"role": "assistant", "content": text}] if isinstance(prompt, list) else text
        arguments = {
            **{name: _Unavailable(name) for name in ("completion_ids", "trainer_state")},
            **dict.fromkeys(("log_extra", "log_metric"), lambda *_, **__: None),
            **{name: [value] for name, value in columns.items()},
            "prompts": [prompt],
            "completions": [completion],
        }
        return [_reward(name, self._call(name, arguments)) for name in names]

    def _call(self, name: str, arguments: Mapping[str, object]) -> Any:
        """Calls a function with the arguments that it takes, and returns its list of one reward."""
        function, takes, takes_any = self._functions[name], *_parameters(self._functions[name])
        is_for_one = "completion" in takes and "completions" not in takes
        if is_for_one:
            singular = {"prompts": "prompt", "completions": "completion"}
            arguments = {
                singular.get(key, key): one[0] for key, one in arguments.items() if type(one) is list
            }
        result = function(**{key: one for key, one in arguments.items() if takes_any or key in takes})
        result = self._loop.run(result) if inspect.iscoroutine(result) else result
        return [result] if is_for_one else result


def _parameters(function: Callable[..., Any]) -> tuple[set[str], bool]:
    """Returns (the names of a function's parameters, whether it takes any other keyword too)."""
    parameters = inspect.signature(function).parameters
    return set(parameters), any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _is_reward(name: str, function: Callable[..., Any]) -> bool:
    parameters, takes_columns = _parameters(function)
    return not name.startswith("_") and takes_columns and bool({"completions", "completion_ids"} & parameters)


def _reward(name: str, result: Any) -> float | None:
    """The reward in a function's result, or None if the function does not apply. NaN is an error, not 0."""
    if isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping | Set):
        with suppress(TypeError):  # an array or tensor of no dimensions
            result = list(result)
        match result:
            case [None]:
                return None
            case [value] if (reward := as_reward(value)) is not None:
                return reward
    raise SwarmnodeError(
        f"{name} must return a finite number or None for each completion, "
        f"and the number must be {REWARD_RANGE}; it returned {result!r:.40}"
    )
