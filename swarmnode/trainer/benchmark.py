"""`doctor --benchmark`: a few real rounds of sampling and training, checked against the model's own code."""

import time
from typing import NamedTuple

import torch

from swarmnode.config.models import ModelSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.inference.engines.probe import (
    PROBE_TEXT,
    gradient_error,
    gradient_tolerance,
    rounding_tolerance,
)
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource
from swarmnode.trainer.policy import ModelPolicy, load_policy
from swarmnode.types import Episode, LossFunction, Prompt, TrainingSample, TrainStep, WeightedEpisode

_QUESTIONS, _GROUP_SIZE, _TOKENS = 4, 8, 32
_ROUNDS, _SECONDS = 4, 30.0
_MOST_DOUBLINGS = 12


class BenchmarkResult(NamedTuple):
    path: str
    sampler_gap: float  # mean distance from the model's own log-probabilities, like the next field
    trainer_gap: float
    gradient_error: float  # relative to the gradient of the model's own code
    gradient_tolerance: float
    tolerance: float
    sampled_per_second: float
    trained_per_second: float


def measure(source: ModelSource, settings: ModelSettings, loss: LossFunction) -> BenchmarkResult:
    """Plays a few rounds and reports the speeds of the last, when the kernels are warm."""
    policy = load_policy(source, settings, Workload(_TOKENS, groups=_QUESTIONS), 0, lambda _: None)
    tasks, model, begun = TaskSet(BUILTIN_SWARMS["starter-reasoning"]), policy.model, time.perf_counter()
    for number in range(_ROUNDS):
        questions = tasks.draw(Dice("benchmark", number), _QUESTIONS)
        prompts, started = list(map(tasks.format.prompt, questions)), time.perf_counter()
        groups = policy.sampler.sample(prompts, _GROUP_SIZE, _TOKENS, number)
        sampling = time.perf_counter() - started
        batch = [
            [
                WeightedEpisode(Episode(question, prompt, (turn,), {}), (-1.0) ** place)
                for place, turn in enumerate(turns)
            ]
            for question, prompt, turns in zip(questions, prompts, groups, strict=True)
        ]
        started = time.perf_counter()
        tokens = policy.trainer.update([TrainStep(batch, loss, settings.step_size)]).tokens
        training = time.perf_counter() - started
        if number > 0 and time.perf_counter() - begun > _SECONDS:
            break
    tolerance = max(1e-3, rounding_tolerance(model.plan))
    path = "plain path" if isinstance(policy.runner, PlainRunner) else "fast path"
    if getattr(policy.sampler.engine, "recorder", None):
        path += ", CUDA graphs"
    return BenchmarkResult(
        path,
        *_gaps(policy, prompts[0], tolerance),
        gradient_error(policy.runner, model.module, model.chat.tokenizer.encode(PROBE_TEXT)),
        gradient_tolerance(model.plan),
        tolerance,
        tokens / sampling,
        tokens / training,
    )


@torch.no_grad()
def _gaps(policy: ModelPolicy, prompt: Prompt, tolerance: float) -> tuple[float, float]:
    """Compares our log-probabilities with the model's own, using an adapter too large to hide in rounding."""
    model, stock = policy.model, PlainRunner(policy.model.module)

    def sample() -> tuple[list[TrainingSample], torch.Tensor]:
        (turns,) = policy.sampler.sample([prompt], 4, _TOKENS, 0)
        samples = [TrainingSample.of(model.chat.prompt(prompt), one.tokens or ()) for one in turns]
        return samples, torch.tensor([value for one in turns for value in one.logprobs or ()])

    probe, ups = sample()[0][:1], [value for name, value in model.trainable.items() if "lora_B" in name]
    before = stock.logprobs(probe)
    for _ in range(_MOST_DOUBLINGS if ups else 0):
        for up in ups:
            up.mul_(2)
        model.weights_changed(model.version)
        if (stock.logprobs(probe) - before).abs().mean() > 3 * tolerance:
            break
    samples, drawn = sample()
    own = torch.cat([stock.logprobs([one]) for one in samples]).cpu()
    with policy.runner.active():
        ours, on_probe = policy.runner.logprobs(samples).cpu(), policy.runner.logprobs(probe)
    # A model may be sure of its samples with any adapter. On the probe, the adapter is known to matter.
    gaps = (drawn - own, ours - own, on_probe - stock.logprobs(probe))
    in_sampling, *in_training = (gap.abs().mean().item() for gap in gaps)
    return in_sampling, max(in_training)
