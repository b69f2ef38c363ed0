"""The generation loop: rows that are refilled, prefixes that are reused, and the shapes that a GPU sees."""

import random
from dataclasses import replace

import pytest
import torch

from swarmnode.inference.engines.builtin_engines import PlainEngine
from swarmnode.inference.engines.continuous_batching import ContinuousBatch
from swarmnode.inference.engines.engine import Limits, Request
from swarmnode.model.kernels.tiled_attention import padded_size
from swarmnode.model.plain_runner import PlainRunner
from tests.support.models import DEVICES, disturb, load_policy


def tokens_of(engine, request):
    return [one.tokens for one in engine.generate(request)]


@pytest.mark.parametrize("device", DEVICES[:2])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_rows_are_refilled_at_once_and_limits_change_no_token(tiny_model, seed, device, monkeypatch):
    policy, rng = (
        disturb(load_policy(tiny_model(["gemma2", "mistral"][seed % 2]), device)),
        random.Random(seed),
    )
    prompts = [[7, 8, *rng.choices(range(5, 99), k=rng.randint(0, 30))] for _ in range(5)]
    lengths, rows = [rng.choice([1, 2, 5, 30]) for _ in range(15)], rng.randint(1, 7)
    uniforms = torch.rand(15, 30, generator=torch.Generator().manual_seed(seed))
    engine, steps = policy.sampler.engine, []

    def is_done(number, tokens):
        steps[-1].append(number)
        return len(tokens) == lengths[number]

    def draw(batch, draw=ContinuousBatch._draw):
        steps.append([])
        return draw(batch)

    request = Request(prompts, 3, 30, uniforms, lambda number, tokens: len(tokens) == lengths[number])
    expected = tokens_of(PlainEngine(PlainRunner(policy.model.module)), request)
    cramped = Limits(slots=rng.randint(1, 150), prompt_tokens=rng.randint(1, 40))
    assert tokens_of(engine, replace(request, limits=cramped)) == expected
    monkeypatch.setattr(ContinuousBatch, "_draw", draw)
    assert tokens_of(engine, replace(request, limits=Limits(rows), is_done=is_done)) == expected
    last_start = min(step for step, numbers in enumerate(steps) if 14 in numbers)
    assert all(len(one) == rows for one in steps[:last_start])


@pytest.mark.parametrize("device", DEVICES)
def test_a_shared_prefix_is_computed_once_until_the_weights_change(tiny_model, device, either_kernels):
    policy, read = disturb(load_policy(tiny_model("llama"), device)), []
    engine, plain = policy.sampler.engine, PlainEngine(PlainRunner(policy.model.module))
    engine.keeps_cache, prefix = True, list(range(5, 305))
    request = Request(
        [[*prefix, 400 + n, 7] for n in range(4)], 1, 1, None, lambda *_: False, limits=Limits(1, 2000)
    )
    for changes, is_new in [(1, True), (1, False), (2, True)]:
        if is_new:
            disturb(policy)
        embedding = policy.model.module.get_input_embeddings()
        with embedding.register_forward_hook(lambda _, ids, __: read.append(len(ids[0].unique()))):
            ours = engine.generate(replace(request, weight_changes=changes))
        assert sum(read) == 8 + (299 if is_new else 0)
        for one, expected in zip(ours, plain.generate(request), strict=True):
            assert one.logprobs == pytest.approx(expected.logprobs, abs=2e-4)
        read.clear()


def test_a_temperature_sharpens_what_is_drawn(tiny_model):
    engine, uniforms = load_policy(tiny_model("llama")).sampler.engine, torch.full((1, 8), 0.5)
    greedy = Request([[5, 6, 7]], 1, 8, None, lambda *_: False)
    assert tokens_of(engine, replace(greedy, uniforms=uniforms, temperature=1e-4)) == tokens_of(
        engine, greedy
    )
    assert tokens_of(engine, replace(greedy, uniforms=uniforms)) != tokens_of(engine, greedy)


def test_a_gpu_sees_few_shapes_and_little_padding():
    sizes = {size: padded_size(size, 32, torch.device("mps")) for size in range(1, 2**14)}
    assert len(set(sizes.values())) <= 32
    assert all(size <= padded < 1.25 * size + 32 and padded % 32 == 0 for size, padded in sizes.items())
