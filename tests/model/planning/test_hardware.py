"""GPUs that this torch cannot use, with torch's answers about them scripted."""

import pytest
import torch

from swarmnode.errors import SwarmnodeError
from swarmnode.model.planning import hardware


@pytest.fixture
def cards(monkeypatch):
    chosen = []

    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    answers = {"is_available": True, "device_count": 2, "get_device_name": "GeForce GTX 1080"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernel)
    return chosen


def test_a_card_without_kernels_is_passed_over_with_advice_or_refused(cards, told):
    assert hardware.detect().device == "cpu" and "cannot run on the GeForce GTX 1080" in told.text
    with pytest.raises(SwarmnodeError, match="install a build of torch"):
        hardware.detect("cuda:1")
    with pytest.raises(SwarmnodeError, match="last card is cuda:1"):
        hardware.detect("cuda:2")
    assert cards == [1]


@pytest.mark.parametrize(("built_for", "advice"), [("13.0", "Update the driver"), (None, "has no CUDA")])
def test_a_driver_that_torch_cannot_use_is_not_passed_over_in_silence(
    cards, monkeypatch, told, built_for, advice
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    assert hardware.detect("cpu").device == "cpu" and not told.text
    assert hardware.detect().device == "cpu" and advice in told.text
