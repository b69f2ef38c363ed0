"""Choosing the path: the fast one only if it is seen to agree with the model's own code."""

import logging

import torch
from transformers import PreTrainedModel

from swarmnode.errors import first_line
from swarmnode.inference.cuda_graph import CudaGraphRecorder
from swarmnode.model.kernels.attention import Unsupported
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.runner import Path, Request, Row
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner

log = logging.getLogger(__name__)


def choose_path(model: PreTrainedModel, dtype: torch.dtype, text: list[int]) -> Path:
    """`text` is a dozen or more tokens of ordinary prose, on which rounding errors are small."""
    plain, tolerance = PlainRunner(model), 1e-4 if dtype == torch.float32 else 0.15
    try:
        shared = SharedPrefixRunner(model, dtype)
        _require_agreement(model, shared, plain, tuple(text), tolerance)
    except Exception as error:
        log.warning("This architecture takes the slower plain path: %s.", first_line(error))
        log.debug("The shared-prefix path failed its check", exc_info=True)
        if dtype == torch.float32:
            model.float()  # its own code may use a matrix in any way, so none can stay narrow
        return plain
    if model.device.type == "cuda":
        try:
            shared.recorder = CudaGraphRecorder(model.device)
            _require_agreement(model, shared, plain, tuple(text), tolerance)
        except Exception as error:
            log.warning(
                "Sampling is slower, as this model's steps cannot be replayed: %s.", first_line(error)
            )
            log.debug("Replaying failed its check", exc_info=True)
            shared.recorder = None
    return shared


@torch.no_grad()
def _require_agreement(
    model: PreTrainedModel, shared: Path, plain: Path, text: tuple[int, ...], tolerance: float
) -> None:
    # A short probe cannot see rules that only begin far into a sequence.
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
    if kinds or getattr(config, "attention_chunk_size", None):
        raise Unsupported(f"it has {', '.join(sorted(kinds)) or 'chunked attention'} layers")

    rows = [Row(text[:4], text[4:]), Row(text[:4], text[7:]), Row(text[2:8], text[8:])]
    with shared.active():
        drawn = shared.sample(Request([row.prompt for row in rows], 1, 3, None, lambda *_: False))
        ours = shared.logprobs(rows).tolist() + [logprob for one in drawn for logprob in one.logprobs]
    continued = [Row(row.prompt, tuple(one.tokens)) for row, one in zip(rows, drawn, strict=True)]
    gap = (plain.logprobs(rows + continued).cpu() - torch.tensor(ours)).abs().mean().item()
    if not gap < tolerance:
        raise Unsupported(f"shared prefixes move its log-probabilities by {gap:.2g}")
