"""Drawing tokens from logits, with random numbers that the caller supplies."""

import torch
from torch import Tensor

_CHUNK = 64


def draw_tokens(
    logits: Tensor, rows: Tensor, uniforms: Tensor | None, temperature: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Samples a token from `logits[rows[i]]` for each of `uniforms[i]`, or without them takes the likeliest.

    Returns the tokens and their log-probabilities, as [i, draw]. It chooses in two steps: first a chunk of
    the vocabulary, then a token within it. One cumulative sum or argmax over the whole vocabulary would cost
    more than the softmax.
    """
    probabilities = torch.softmax(
        logits if temperature == 1 else logits.float() / temperature, -1, dtype=torch.float32
    )
    spare = -logits.shape[1] % _CHUNK
    padded = torch.nn.functional.pad(probabilities, (0, spare)) if spare else probabilities
    chunks = padded.view(len(logits), -1, _CHUNK)
    if uniforms is None:
        chunk = chunks.amax(-1).argmax(-1, keepdim=True)[rows]
        place = chunks[rows[:, None], chunk].argmax(-1, keepdim=True)
    else:
        chunk, within = _inverse_cdf(chunks.sum(-1)[rows], uniforms)
        place, _ = _inverse_cdf(chunks[rows[:, None], chunk], within[..., None])
    tokens = (chunk * _CHUNK + place[..., 0]).clamp_(max=logits.shape[1] - 1)
    return tokens, probabilities[rows[:, None], tokens].log()


def _inverse_cdf(masses: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """For each uniform number, the bin that it falls in (never an empty bin) and its position in that bin."""
    totals = masses.cumsum(-1)
    point = uniforms.clamp(0, 1 - 2**-23) * totals[..., -1:]
    chosen = torch.searchsorted(totals, point, right=True).clamp_(max=masses.shape[-1] - 1)
    return chosen, 1 - (totals.gather(-1, chosen) - point) / masses.gather(-1, chosen)
