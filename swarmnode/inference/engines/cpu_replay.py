"""Replays a decoding step on a CPU without the model's Python, as a CUDA graph does on a card.

With few rows, that Python takes nearly as long as reading the weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from swarmnode.inference.engines.cuda_graph import Step
from swarmnode.model.kernels.compiled import recorded_launches

_MOST_ROWS = 8  # a replay keeps every activation, and more would not fit in the CPU's cache


class CpuRecorder:
    def __init__(self, plain_runs: int = 6) -> None:
        """A recording costs what several replays save, so a step first runs `plain_runs` times as it is."""
        self._plain_runs = plain_runs

    def record(self, step: Step, rows: int) -> Step:
        runs, recording = 0, _Recording()

        def run() -> Tensor:
            nonlocal runs
            if rows > _MOST_ROWS or recording.is_unusable or (runs := runs + 1) <= self._plain_runs:
                return step()
            return recording.play(step)

        return run


class _Recording(TorchDispatchMode):
    """Notes the calls that compute. Views and allocations need no replay, since every tensor is kept."""

    def __init__(self) -> None:
        super().__init__()
        self.is_unusable = False
        self._calls: list[Callable[[], object]] = []
        self._kept: list[object] = []
        self._result: Tensor | None = None

    def play(self, step: Step) -> Tensor:
        if self._result is None:
            with self, recorded_launches(self._calls):
                self._result = step()
        else:
            for call in self._calls:
                call()
        return self._result

    def __torch_dispatch__(self, operation: Any, _: Any, given: Any = (), options: Any = None) -> Any:
        result = (call := partial(operation, *given, **options or {}))()
        self._kept.append((call, result))
        first = result[0] if isinstance(result, (list, tuple)) else result
        if not isinstance(first, Tensor) or torch.Tag.dynamic_output_shape in operation.tags:
            self.is_unusable = True  # the step reads a value, and may take another course next time
        elif operation._schema.is_mutable:
            self._calls.append(call)
        elif "empty" not in operation.name() and not (given and _share_memory(first, given[0])):
            self.is_unusable |= first is not result  # several new tensors
            self._calls.append(lambda: result.copy_(call()))
        return result


def _share_memory(result: Tensor, given: object) -> bool:
    return (
        isinstance(given, Tensor)
        and result.untyped_storage().data_ptr() == given.untyped_storage().data_ptr()
    )
