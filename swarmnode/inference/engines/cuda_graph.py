"""Replays a decoding step as a CUDA graph, because launching its kernels takes longer than running them."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor

Step = Callable[[], Tensor]


class Recorder(Protocol):
    def record(self, step: Step) -> Step:
        """A quicker `step`. Its inputs must keep their addresses, and a run may overwrite the last result."""


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Collecting an earlier graph destroys it, and CUDA then abandons the capture that is under way."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaGraphRecorder:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._last: torch.cuda.CUDAGraph | None = None  # kept so that the next graph reuses its memory pool

    def record(self, step: Step) -> Step:
        self._warm_up(step)
        graph = torch.cuda.CUDAGraph()
        with self._own_stream(), _without_garbage_collection():
            graph.capture_begin(self._last.pool() if self._last else None, capture_error_mode="thread_local")
            try:
                result = step()
            finally:
                graph.capture_end()
        self._last = graph

        def run_graph() -> Tensor:
            graph.replay()
            return result

        return run_graph

    def _warm_up(self, step: Step) -> None:
        """Has cuBLAS and Triton build what this step needs. A step that syncs with the CPU fails here."""
        with self._own_stream(), warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
            try:
                step()
            finally:
                torch.cuda.set_sync_debug_mode("default")

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)
