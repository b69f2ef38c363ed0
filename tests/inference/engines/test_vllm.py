"""The choice of sampler. `pytest --vllm` adds the checks against a real vLLM."""

from statistics import fmean

import pytest
import torch

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.engines import engine_choice
from swarmnode.inference.engines.engine import Generation, Request
from swarmnode.inference.engines.vllm_engine import VllmEngine
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.plan import SUGGESTIONS, make_plan
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.types import Prompt, TrainingSample
from tests.support.episodes import group_of, learn
from tests.support.models import disturb, load_policy
from tests.support.processes import read_metrics, succeed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(("seconds", "winner"), [(1, "vllm"), (3, "builtin"), (None, "builtin")])
def test_the_faster_sampler_that_works_is_kept(monkeypatch, seconds, winner):
    clock, trial = [0], Request([], 1, 1, None, None)

    class Scripted:
        def __init__(self, name, cost):
            self.name, self._cost = name, cost

        def generate(self, _):
            clock[0] += self._cost
            return [Generation([1], [0.0])]

    def start():
        if seconds is None:
            raise RuntimeError("no kernel for this device")
        return Scripted("vllm", seconds)

    monkeypatch.setattr(engine_choice.time, "perf_counter", lambda: clock[0])
    assert engine_choice.choose_engine(Scripted("builtin", 2), start, False, trial).name == winner
    if seconds is None:
        with pytest.raises(SwarmnodeError, match="no kernel for this device"):
            engine_choice.choose_engine(None, start, True, trial)
    else:
        assert engine_choice.choose_engine(None, start, True, trial).name == "vllm"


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
    monkeypatch.setattr("swarmnode.model.planning.plan.vllm_is_installed", lambda: True)
    hardware = Hardware(device, True, gigabytes * 10**9, 4)
    assert (
        bool(make_plan(MODEL, SUGGESTIONS[MODEL], hardware, Settings(tuning=tuning), Workload(16)).vllm_cache)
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
    prompt = Prompt.user("Tell me about the sea.")
    assert isinstance(policy.sampler.engine.engine, VllmEngine)

    def distance_from_learner(samples):
        rows = [
            TrainingSample.of(tuple(policy.model.chat.prompt(prompt)), sample.tokens) for sample in samples
        ]
        with torch.no_grad(), policy.runner.active():
            ours = policy.runner.logprobs(rows).tolist()
        return fmean(abs(a - b) for a, b in zip(ours, (p for s in samples for p in s.logprobs), strict=True))

    (before,) = policy.sampler.sample([prompt], 4, 16, seed=0)
    for _ in range(2):
        assert distance_from_learner(before) < 0.1
        learn(disturb(policy), [group_of(prompt, before, [1, 0, 0, 0])])
        (after,) = policy.sampler.sample([prompt], 4, 16, seed=0)
        assert distance_from_learner(before) > 0.3
        assert [sample.text for sample in after] != [sample.text for sample in before]
        before = after
    assert distance_from_learner(before) < 0.1
