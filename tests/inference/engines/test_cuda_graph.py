"""The order of calls around a capture, with torch.cuda mocked. The CUDA tests run real graphs."""

import gc
from unittest import mock

import torch

from swarmnode.inference.engines.cuda_graph import CudaGraphRecorder


def test_every_step_is_run_before_its_capture_and_nothing_is_collected_during_it():
    capturing, runs = [], []
    graph = mock.MagicMock(capture_begin=lambda *_, **__: capturing.append(True), capture_end=capturing.clear)
    with mock.patch.object(torch, "cuda", mock.MagicMock(CUDAGraph=lambda: graph)):
        recorder = CudaGraphRecorder(torch.device("cpu"))
        for _ in range(2):
            recorder.record(lambda: runs.append((bool(capturing), gc.isenabled())))
    assert runs == [(False, True), (True, False)] * 2 and gc.isenabled()
