"""`doctor --benchmark`: a few real rounds of sampling and training, checked against the model's own code."""

import time
from typing import NamedTuple

import torch

from swarmnode.config.models import ModelSettings
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.source import ModelSource
from swarmnode.model.workload import Workload
from swarmnode.trainer.policy import load_policy
from swarmnode.types import Episode, LossFunction, TrainingSample, WeightedEpisode

_QUESTIONS, _GROUP_SIZE, _TOKENS = 4, 8, 32
_ROUNDS, _SECONDS = 4, 30.0


class Measurement(NamedTuple):
    path: str
    sampler_gap: float  # this and the next are mean distances from the model's own log-probabilities
    trainer_gap: float
    tolerance: float
    sampled_per_second: float
    trained_per_second: float


def measure(source: ModelSource, settings: ModelSettings, loss: LossFunction) -> Measurement:
    """The figures are the last round's. By then the kernels are warm, and the adapter has moved."""
    policy = load_policy(source, settings, Workload(_TOKENS, groups=_QUESTIONS), 0, lambda _: None)
    tasks, model, begun = TaskSet(BUILTIN_SWARMS["starter-reasoning"]), policy.model, time.perf_counter()
    for number in range(_ROUNDS):
        questions = tasks.draw(Dice("benchmark", number), _QUESTIONS)
        prompts, started = list(map(tasks.format.prompt, questions)), time.perf_counter()
        groups = policy.sampler.sample(prompts, _GROUP_SIZE, _TOKENS, number)
        sampling = time.perf_counter() - started
        is_last = number == _ROUNDS - 1 or (number > 0 and time.perf_counter() - begun > _SECONDS)
        if is_last:
            samples = [
                TrainingSample.of(model.chat.prompt(prompts[0]), one.tokens or ()) for one in groups[0][:4]
            ]
            drawn = torch.tensor([value for one in groups[0][:4] for value in one.logprobs or ()])
            with torch.no_grad():
                own = torch.cat([PlainRunner(model.module).logprobs([one]) for one in samples]).cpu()
                with policy.runner.active():
                    ours = policy.runner.logprobs(samples).cpu()
        batch = [
            [
                WeightedEpisode(Episode(question, prompt, (turn,), {}), (-1.0) ** place)
                for place, turn in enumerate(turns)
            ]
            for question, prompt, turns in zip(questions, prompts, groups, strict=True)
        ]
        started = time.perf_counter()
        tokens = policy.trainer.update(batch, loss).tokens
        if is_last:
            break
    return Measurement(
        f"{'plain' if isinstance(policy.runner, PlainRunner) else 'fast'} path"
        + ", CUDA graphs" * bool(getattr(policy.sampler.engine, "recorder", None)),
        (drawn - own).abs().mean().item(),
        (ours - own).abs().mean().item(),
        1e-3 if model.plan.dtype == torch.float32 else 0.15,
        tokens / sampling,
        tokens / (time.perf_counter() - started),
    )
