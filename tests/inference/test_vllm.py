"""The choice of sampler. `pytest --vllm` adds the checks against a real vLLM."""

from statistics import fmean

import pytest
import torch

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.inference import engines as samplers
from swarmnode.inference.vllm_engine import VllmEngine
from swarmnode.model.hardware import Hardware
from swarmnode.model.plan import SUGGESTIONS, Lengths, make_plan
from swarmnode.model.runner import Generation, Row
from swarmnode.model.source import locate
from swarmnode.types import Lesson, Prompt
from tests.support.models import disturb, load_policy
from tests.support.processes import read_metrics, succeed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(("seconds", "winner"), [(1, "vllm"), (3, "builtin"), (None, "builtin")])
def test_the_faster_sampler_that_works_is_kept(monkeypatch, seconds, winner):
    clock = [0]

    class Scripted:
        def __init__(self, name, cost):
            self.name, self._cost = name, cost

        def sample(self, _):
            clock[0] += self._cost
            return [Generation([1], [0.0])]

        def weights_changed(self):
            pass

    def start():
        if seconds is None:
            raise RuntimeError("no kernel for this device")
        return Scripted("vllm", seconds)

    monkeypatch.setattr(samplers.time, "perf_counter", lambda: clock[0])
    assert samplers.choose_sampler(Scripted("builtin", 2), start, Settings(), None).name == winner
    by_name = Settings().model_copy(update={"sampler": "vllm"})
    if seconds is None:
        with pytest.raises(SwarmnodeError, match="no kernel for this device"):
            samplers.choose_sampler(None, start, by_name, None)
    else:
        assert samplers.choose_sampler(None, start, by_name, None).name == "vllm"


@pytest.mark.parametrize(
    ("device", "gigabytes", "tuning", "tried"),
    [
        ("cuda", 24, "lora", True),
        ("cuda", 3, "lora", False),
        ("cuda", 24, "full", False),
        ("cpu", 24, "lora", False),
    ],
)
def test_vllm_is_tried_on_a_gpu_with_room_for_it(monkeypatch, device, gigabytes, tuning, tried):
    monkeypatch.setattr("swarmnode.model.plan.vllm_is_installed", lambda: True)
    hardware = Hardware(device, True, gigabytes * 10**9, 4)
    assert (
        bool(make_plan(MODEL, SUGGESTIONS[MODEL], hardware, Settings(tuning=tuning), Lengths(16)).vllm_cache)
        == tried
    )


@pytest.mark.vllm
def test_rounds_run(tmp_path):
    succeed("join", "--model", MODEL, "--home", tmp_path, "--sampler", "vllm", "--rounds", 3, "--seed", 0)
    gaps = [line["sampler_gap"] for line in read_metrics(tmp_path) if line["tokens_trained"]]
    assert len(gaps) >= 2 and max(gaps) < 0.15


@pytest.mark.vllm
def test_vllm_samples_from_the_adapter_as_it_changes():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    folder = locate(MODEL).fetch(print)
    policy = load_policy(folder, device, sampler="vllm", dtype="bfloat16", learning_rate=2e-3, threads=None)
    prompt = Prompt("Tell me about the sea.")
    assert isinstance(policy.sampler, VllmEngine)

    def distance_from_learner(samples):
        rows = [Row(tuple(policy.encoding.prompt(prompt)), sample.tokens) for sample in samples]
        with torch.no_grad(), policy.path.active():
            ours = policy.path.logprobs(rows).tolist()
        return fmean(abs(a - b) for a, b in zip(ours, (p for s in samples for p in s.logprobs), strict=True))

    (before,) = policy.sample([prompt], 4, 16, seed=0)
    for _ in range(2):
        assert distance_from_learner(before) < 0.1
        disturb(policy).learn([Lesson(prompt, before, [1, 0, 0, 0])])
        (after,) = policy.sample([prompt], 4, 16, seed=0)
        assert distance_from_learner(before) > 0.3
        assert [sample.text for sample in after] != [sample.text for sample in before]
        before = after
    assert distance_from_learner(before) < 0.1
