"""Choosing between our own sampler and vLLM."""

import gc
import logging
import time
from collections.abc import Callable
from typing import Protocol

import torch

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.model.runner import Generation, Path, Request

log = logging.getLogger(__name__)


class Sampler(Protocol):
    def sample(self, request: Request) -> list[Generation]: ...

    def weights_changed(self) -> None: ...


class BuiltinEngine:
    def __init__(self, path: Path) -> None:
        self._path = path

    def sample(self, request: Request) -> list[Generation]:
        with self._path.active():
            return self._path.sample(request)

    def weights_changed(self) -> None:
        """It reads the learner's own weights."""


def choose_sampler(
    builtin: Sampler, start_vllm: Callable[[], Sampler], settings: Settings, trial: Request
) -> Sampler:
    """Unless vLLM was asked for by name, it is kept only if it starts and wins a race on `trial`."""
    try:
        vllm = start_vllm()
        if settings.sampler == "vllm":
            return vllm
        theirs = _seconds_per_token(vllm, trial)
    except Exception as error:  # vLLM fails in many ways on hardware that it does not support
        log.debug("vLLM did not start", exc_info=True)
        if settings.sampler == "vllm":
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


def _seconds_per_token(sampler: Sampler, trial: Request) -> float:
    """Timed as in a round, with new weights to take up, after one run to warm up."""
    sampler.sample(trial)
    sampler.weights_changed()
    started = time.perf_counter()
    tokens = sum(len(drawn.tokens) for drawn in sampler.sample(trial))
    return (time.perf_counter() - started) / tokens
