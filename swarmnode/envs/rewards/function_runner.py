"""Loads a file of TRL reward functions in a worker, and calls them as TRL's GRPO trainer does."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Set, Sized
from contextlib import suppress
from typing import Any, NoReturn, TypedDict

from swarmnode.envs.python.leaks import LeakWatch
from swarmnode.envs.python.pinned import load_pinned
from swarmnode.envs.python.reward_values import REWARD_RANGE, as_reward
from swarmnode.errors import SwarmnodeError

_Chat = list[dict[str, Any]]
_SINGULAR = {"prompts": "prompt", "completions": "completion"}
_READS_A_MESSAGE = re.compile(r"""\[(?:0|-1)\](?:\[|\.get\()["']content["']""")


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
        self, names: list[str], chat: _Chat, completions: list[_Chat], columns: dict[str, Any]
    ) -> list[list[float | None]]:
        """Each function's rewards for one group. `chat` is the prompt as the model saw it."""
        prompt, count = columns.pop("prompt"), len(completions)
        as_messages = prompt if isinstance(prompt, list) else chat, completions
        as_text = prompt, [one[-1]["content"] for one in completions]

        def call(name: str, prompt: object, completions: list[Any]) -> list[float | None]:
            arguments = {
                **{name: _Unavailable(name) for name in ("completion_ids", "trainer_state")},
                **dict.fromkeys(("log_extra", "log_metric"), lambda *_, **__: None),
                **{name: [value] * count for name, value in columns.items()},
                "prompts": [prompt] * count,
                "completions": completions,
            }
            return _rewards(name, self._call(name, arguments, count), count)

        def in_the_form_it_takes(name: str) -> list[float | None]:
            """TRL's users turn text into messages before training, so a file's function may expect either."""
            if isinstance(prompt, list) or _reads_messages(self._functions[name]):
                return call(name, *as_messages)
            try:
                return call(name, *as_text)
            except (TypeError, AttributeError, IndexError):
                with suppress(TypeError, AttributeError, IndexError):
                    return call(name, *as_messages)
                raise

        return list(map(in_the_form_it_takes, names))

    def _call(self, name: str, arguments: Mapping[str, Any], count: int) -> Any:
        """Calls a function with the arguments that it takes, and returns its list of rewards."""
        function, takes, takes_any = self._functions[name], *_parameters(self._functions[name])

        def call(given: Mapping[str, object]) -> Any:
            LeakWatch.require_room()
            result = function(**{key: one for key, one in given.items() if takes_any or key in takes})
            return self._loop.run(result) if inspect.iscoroutine(result) else result

        lists = {key: one for key, one in arguments.items() if type(one) is list}
        if "completion" in takes and "completions" not in takes:
            return [
                call({_SINGULAR.get(key, key): one[place] for key, one in lists.items()})
                for place in range(count)
            ]
        result = call(arguments)
        if count > 1 and isinstance(result, Sized) and getattr(result, "ndim", 1) != 0 and len(result) == 1:
            # It scores only the first completion that it is given, so each gets a call.
            alone = ({key: one[place : place + 1] for key, one in lists.items()} for place in range(count))
            return [_rewards(name, call({**arguments, **given}), 1)[0] for given in alone]
        return result


def _reads_messages(function: Callable[..., Any]) -> bool:
    """Whether its source has `[0]["content"]`. Given text, such a function may hide its error and pay 0."""
    with suppress(OSError, TypeError):
        return bool(_READS_A_MESSAGE.search(inspect.getsource(getattr(function, "func", function))))
    return False


def _parameters(function: Callable[..., Any]) -> tuple[set[str], bool]:
    """Returns (the names of a function's parameters, whether it takes any other keyword too)."""
    parameters = inspect.signature(function).parameters
    return set(parameters), any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _is_reward(name: str, function: Callable[..., Any]) -> bool:
    parameters, takes_columns = _parameters(function)
    return not name.startswith("_") and takes_columns and bool({"completions", "completion_ids"} & parameters)


def _rewards(name: str, result: Any, count: int) -> list[float | None]:
    """The rewards in a function's result, with None where it does not apply. NaN is an error, not 0."""
    if isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping | Set):
        with suppress(TypeError):  # an array or tensor of no dimensions
            result = list(result)
            rewards = list(map(as_reward, result))
            if len(result) == count and all(
                one is None or reward is not None for one, reward in zip(result, rewards, strict=True)
            ):
                return rewards
    raise SwarmnodeError(
        f"{name} must return a finite number or None for each completion, "
        f"and the number must be {REWARD_RANGE}; it returned {result!r:.40}"
    )
