"""Which trained weights `chat` and `export` use: a home's newest checkpoint, or an adapter."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarmnode.errors import SwarmnodeError
from swarmnode.model.adapter_source import AdapterSource, locate_adapter
from swarmnode.model.source import ModelSource, locate
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

if TYPE_CHECKING:
    from swarmnode.trainer.trained_model import TrainedModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Weights:
    source: ModelSource
    lora_rank: int | None
    origin: Checkpoints | AdapterSource
    manifest: Manifest | None
    best: bool = False  # use the weights of the best held-out check, and not the latest

    def load(self, dtype: str) -> "TrainedModel":
        from swarmnode.trainer.trained_model import TrainedModel

        self.source.fetch(log.info)
        return TrainedModel(self.source, self.lora_rank, self.origin, dtype, self.best)


def choose_weights(
    home: Home, adapter_name: str | None, model: str | None = None, best: bool = False
) -> Weights:
    """Finds the weights. `model` overrides the base model, for an adapter or for a quantised home."""
    if adapter_name and best:
        raise SwarmnodeError("--best chooses among a home's own weights.", "Leave it or --from-adapter out.")
    if adapter_name:
        adapter, profile, membership = locate_adapter(adapter_name), home.profile(), home.membership()
        manifest = SwarmFiles(home, membership.invite).manifest() if membership else None
        if not (base := model or adapter.model or (profile and profile.model)):
            adapter.refuse("does not name its base model", "Give that as --model.")
        return Weights(
            locate(base, adapter.revision if base == adapter.model else None), adapter.rank, adapter, manifest
        )
    profile, checkpoints = home.trained_profile(), Checkpoints(home.checkpoints)
    if not checkpoints.exist():
        raise SwarmnodeError(
            f"{home.path} has no checkpoint yet. Let {home.command('join')} finish a round first."
        )
    source = locate(profile.model, profile.revision)
    if model and not source.is_quantised():
        raise SwarmnodeError(
            "--model is for --from-adapter, or for a home whose model is published quantised."
        )
    if source.is_quantised() and not model:
        log.warning(
            "%s is quantised, and its rounding stays. --model names its full-precision base.", source.name
        )
    rank = profile.lora_rank if profile.tuning == "lora" else None
    return Weights(
        locate(model) if model else source,
        rank,
        checkpoints,
        SwarmFiles(home, profile.invite).manifest(),
        best,
    )
