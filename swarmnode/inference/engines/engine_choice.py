"""Choosing between our own engine and vLLM."""

import gc
import logging
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.inference.engines.engine import Engine, Request

log = logging.getLogger(__name__)


def choose_engine(
    builtin: Engine, start_vllm: Callable[[], Engine], required: bool, trial: Request
) -> Engine:
    """Returns the engine to use. Unless the user requires vLLM, it must start and be faster on `trial`."""
    try:
        vllm = start_vllm()
        if required:
            return vllm
        theirs = _seconds_per_token(vllm, trial)
    except Exception as error:  # vLLM fails in many ways on hardware that it does not support
        log.debug("vLLM did not start", exc_info=True)
        if required:
            raise SwarmnodeError(
                f"vLLM did not start ({first_line(error)}). Use --sampler builtin."
            ) from error
        log.warning("vLLM did not start (%s), so the built-in sampler is used.", first_line(error))
        return builtin
    ours = _seconds_per_token(builtin, trial)
    log.info("vLLM samples %.1f times as fast as the built-in sampler; the faster is used.", ours / theirs)
    if theirs < ours:
        return vllm
    del vllm
    gc.collect()
    torch.cuda.empty_cache()
    return builtin


def _seconds_per_token(engine: Engine, trial: Request) -> float:
    """Times an engine as in a real round, including the load of new weights, after one warm-up run."""
    engine.generate(replace(trial, weight_changes=-2))
    started = time.perf_counter()
    tokens = sum(len(output.tokens) for output in engine.generate(replace(trial, weight_changes=-1)))
    return (time.perf_counter() - started) / tokens
