"""The Triton kernels against plain attention in float64, at the sizes that real models have."""

import random

import pytest
import torch

from swarmnode.model.kernels.attention import LayerRule
from swarmnode.model.kernels.token_tree import TokenTree

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICE = torch.device("cuda")
CASES = pytest.mark.parametrize(
    ("heads", "key_heads", "size", "dtype", "tolerance"),
    [
        (12, 2, 128, torch.bfloat16, 1e-2),
        (9, 3, 64, torch.float16, 2e-3),
        (4, 4, 96, torch.float32, 1e-5),
        (4, 1, 256, torch.bfloat16, 1e-2),
    ],
    ids=str,
)


def attention(query, key, value, visible, softcap=0):
    key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query, key)
    scores = torch.tanh(scores / softcap) * softcap if softcap else scores
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~visible, -torch.inf).softmax(-1), value)


def error(ours, exact):
    return ((ours - exact).norm() / exact.norm()).item()


@CASES
@pytest.mark.parametrize("window", [None, 70])
def test_attention_over_a_tree_and_its_gradients(heads, key_heads, size, dtype, tolerance, window):
    from swarmnode.model.kernels.cuda.tree_attention import CudaTree

    rng = random.Random(size)
    prompts = [[1] * 30 + rng.choices(range(9), k=length) for length in (0, 150)]
    tree = TokenTree([one + rng.choices(range(3), k=rng.choice([1, 40, 200])) for one in prompts * 3])
    layout = CudaTree(tree, DEVICE)
    visible = torch.eye(len(layout.tokens), dtype=torch.bool)
    for node in range(len(tree)):
        visible[node, tree.ancestors(node)[1 - (window or 10**6) :]] = True
    torch.manual_seed(0)
    *given, grad = (
        torch.randn(len(visible), count, size, dtype=dtype, device=DEVICE, requires_grad=True)
        for count in (heads, key_heads, key_heads, heads)
    )
    query, key, value = exact = [one.detach().double().requires_grad_() for one in given]
    expected = attention(query, key * size**-0.5, value, visible.to(DEVICE))
    mixed = layout.attend(*given, LayerRule(0, size**-0.5, window, None))
    ours, theirs = (
        torch.autograd.grad(mixed, given, grad),
        torch.autograd.grad(expected, exact, grad.double()),
    )
    assert all(error(*pair) < tolerance for pair in [(mixed, expected), *zip(ours, theirs, strict=True)])


@CASES
@pytest.mark.parametrize("softcap", [0, 2.0])
def test_attention_over_scattered_slots(heads, key_heads, size, dtype, tolerance, softcap):
    from swarmnode.model.kernels.cuda.paged_attention import paged_attention

    torch.manual_seed(0)
    lengths, slots = torch.tensor([1, 63, 64, 1100, 0], device=DEVICE), torch.randperm(1500, device=DEVICE)
    query = torch.randn(heads, len(lengths), size, dtype=dtype, device=DEVICE).transpose(0, 1) * size**-0.5
    keys, values = torch.randn(2, len(slots), key_heads, size, dtype=dtype, device=DEVICE)
    ends, places = lengths.cumsum(0), slots.argsort()
    visible = ((ends - lengths)[:, None] <= places) & (places < ends[:, None])
    expected = attention(query.double(), keys.double(), values.double(), visible, softcap).nan_to_num()
    keys[slots[ends[-1] :]] = values[slots[ends[-1] :]] = torch.nan  # free slots may hold anything
    mixed = paged_attention(query, keys, values, slots.int(), ends - lengths, ends, softcap)
    assert all(error(*pair) < tolerance for pair in zip(mixed[:-1], expected[:-1], strict=True))
    assert not mixed[-1].any()
