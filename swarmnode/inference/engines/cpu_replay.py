"""Replays a decoding step on a CPU without the model's Python, as a CUDA graph does on a card.

That Python runs on one core, and takes a third to a half of a small model's step.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from swarmnode.inference.engines.cuda_graph import Step
from swarmnode.model.kernels.compiled import recorded_launches


class CpuRecorder:
    def __init__(self, plain_runs: int = 3) -> None:
        """A recording costs what several replays save, so a step first runs `plain_runs` times in a row."""
        self._plain_runs = plain_runs
        # The step that ran last has the only recording, since each holds the tensors of a whole step.
        self._latest = weakref.WeakKeyDictionary[Step, _Recording]()

    def record(self, step: Step) -> Step:
        def run() -> Tensor:
            if (recording := self._latest.get(step)) is None:
                self._latest.clear()
                recording = self._latest[step] = _Recording()
            recording.runs += 1
            is_plain = recording.is_unusable or recording.runs <= self._plain_runs
            return step() if is_plain else recording.play(step)

        return run


class _Recording(TorchDispatchMode):
    """Notes the calls that compute. Views and allocations need no replay, since their memory is kept."""

    def __init__(self) -> None:
        super().__init__()
        self.runs, self.is_unusable = 0, False
        self._calls: list[Callable[[], object]] = []
        self._unused: dict[int, list[Tensor]] = defaultdict(list)  # blocks of memory, by their bytes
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
        first = result[0] if isinstance(result, (list, tuple)) else result
        if not isinstance(first, Tensor) or torch.Tag.dynamic_output_shape in operation.tags:
            self.is_unusable = True  # the step reads a value, and may take another course next time
        elif "empty" in operation.name():
            return self._in_reused_memory(first)
        elif operation._schema.is_mutable:
            self._calls.append(call)
        elif not (given and _share_memory(first, given[0])):
            self.is_unusable |= first is not result  # several new tensors
            self._calls.append(lambda: result.copy_(call()))
        return result

    def _in_reused_memory(self, like: Tensor) -> Tensor:
        """Each layer gets the memory that the one before has let go of, which is still in the CPU's cache."""
        if not (size := like.untyped_storage().nbytes()):
            return like
        unused = self._unused[size]
        block = unused.pop() if unused else torch.empty(size, dtype=torch.uint8)
        lent = block.numpy()
        weakref.finalize(lent, unused.append, block)
        return torch.from_numpy(lent).view(like.dtype).as_strided(like.shape, like.stride())


def _share_memory(result: Tensor, given: object) -> bool:
    return (
        isinstance(given, Tensor)
        and result.untyped_storage().data_ptr() == given.untyped_storage().data_ptr()
    )
