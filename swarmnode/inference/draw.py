"""Drawing tokens from logits, with random numbers that the caller supplies."""

import torch
from torch import Tensor

_BLOCK = 256


def draw_tokens(logits: Tensor, rows: Tensor, uniforms: Tensor | None) -> tuple[Tensor, Tensor]:
    """For each i, a token from `logits[rows[i]]` and its log-probability. No uniforms means greedy.

    The inverse distribution function is searched in two steps, first for a block and then within it,
    because a running sum over a whole vocabulary costs more than the softmax.
    """
    probabilities = torch.softmax(logits, -1, dtype=torch.float32)
    if uniforms is None:
        tokens = probabilities.argmax(-1)[rows]
    else:
        spare = -logits.shape[1] % _BLOCK
        padded = torch.nn.functional.pad(probabilities, (0, spare)) if spare else probabilities
        blocks = padded.view(len(logits), -1, _BLOCK)
        block, within = _invert(blocks.sum(-1)[rows], uniforms)
        tokens = block * _BLOCK + _invert(blocks[rows, block], within)[0]
        tokens.clamp_(max=logits.shape[1] - 1)
    return tokens, probabilities[rows, tokens].log()


def _invert(masses: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """The bin that each uniform falls in, never an empty one, and where in that bin it fell."""
    totals = masses.cumsum(-1)
    point = uniforms.clamp(0, 1 - 2**-23)[:, None] * totals[:, -1:]
    chosen = (totals <= point).sum(-1, keepdim=True).clamp(max=masses.shape[1] - 1)
    within = 1 - (totals.gather(1, chosen) - point) / masses.gather(1, chosen)
    return chosen[:, 0], within[:, 0]
