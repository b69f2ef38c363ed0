"""Which weights `eval`, `predict`, `chat` and `export` use: a home's, an adapter's, or a model's own."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from swarmnode.config.settings import Settings
from swarmnode.envs.prompting import Prompting
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import loading_pytorch
from swarmnode.model.adapter_source import AdapterSource, locate_adapter
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource, locate
from swarmnode.progress import working
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.checkpoints import WEIGHTS, BestCheck, Checkpoints, WhichWeights
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy
    from swarmnode.trainer.trained_model import TrainedModel

log = logging.getLogger(__name__)

_LEAST_BATCH = 64  # completions; a smaller batch takes nearly as long to decode
_MOST_WAVES = 8  # in one batch

T = TypeVar("T")


def in_batches(
    questions: Sequence[T], policy: "ModelPolicy", count: int = 1, greedy: bool = True
) -> Iterator[Sequence[T]]:
    """Splits questions that each get `count` replies, so that progress can be shown between the batches.

    The first is small, for an early estimate of the time left. Greedy batches then grow, because each ends
    with steps in which only its longest replies are left. Sampled ones do not: each has its own seed, so
    other sizes would give a home other scores than it had before.
    """
    start, size = 0, (wave := max(1, max(policy.model.plan.wave_rows, _LEAST_BATCH) // count))
    while batch := questions[start : start + size]:
        yield batch
        start, size = start + size, min(4 * size, _MOST_WAVES * wave) if greedy else wave


@dataclass(frozen=True)
class Weights:
    source: ModelSource
    lora_rank: int | None
    origin: Checkpoints | AdapterSource | None = None  # None for the model as it is
    manifest: Manifest | None = None
    store: BlobStore | None = None
    which: WhichWeights = "result"

    def prompting(self) -> Prompting | None:
        """How these weights were prompted: as their export records it, or else as their swarm asks."""
        if not isinstance(self.origin, Checkpoints):
            folder = self.origin.weights.parent if self.origin else self.source.folder
            if recorded := Prompting.read(folder):
                return recorded
        return Prompting.of(self.manifest, self.store) if self.manifest else None

    def load(self, dtype: str) -> "TrainedModel":
        """Loads the model with plain transformers and peft, for export."""
        with loading_pytorch():
            from swarmnode.trainer.trained_model import TrainedModel

        assert self.origin
        self.source.fetch(log.info)
        with working("Loading the model"):
            return TrainedModel(self.source, self.lora_rank, self.origin, dtype, self.which)

    def load_base(self, settings: Settings, work: Workload) -> "ModelPolicy":
        """Loads the untrained model with the fast sampler. `apply` then gives it these weights."""
        if isinstance(self.origin, AdapterSource):
            work = work._replace(saved_weights=self.origin.weights)
        elif self.origin and (checkpoint := self.origin.latest()):
            work = work._replace(saved_weights=checkpoint.folder / WEIGHTS)
        tuning = "full" if self.origin and self.lora_rank is None else "lora"
        changes = {"tuning": tuning, "lora_rank": self.lora_rank or 1}
        return load_for_answering(self.source, settings.model_copy(update=changes), work)

    def apply(self, policy: "ModelPolicy") -> int | None:
        """Loads these weights into the policy from `load_base`, and returns their round if it is known."""
        if isinstance(self.origin, AdapterSource):
            policy.start_from(self.origin)
            return self.origin.round
        # Looked up this late, because a running node keeps replacing its checkpoints.
        if not (self.origin and (checkpoint := self.origin.latest())):
            return None
        file, round = checkpoint.weights(self.which)
        policy.trainer.load_weights(file)
        return round


def load_for_answering(source: ModelSource, settings: Settings, work: Workload) -> "ModelPolicy":
    """Loads a model that will be asked questions and not trained."""
    with loading_pytorch():
        from swarmnode.trainer.policy import load_policy
    settings = settings.model_copy(update={"sampler": "builtin"})
    with working("Loading the model"):
        return load_policy(source, settings, work._replace(trains=False), 0, log.debug)


def which_weights(best: bool, last: bool) -> WhichWeights:
    if best and last:
        raise SwarmnodeError("--best and --last choose different weights.", "Give one.")
    return "best" if best else "last" if last else "result"


def choose_weights(
    home: Home, adapter_name: str | None, model: str | None = None, which: WhichWeights = "result"
) -> Weights:
    """Finds trained weights. `model` overrides the base model, for an adapter or for a quantised home."""
    if adapter_name:
        return _adapter(home, adapter_name, model, which)
    if team := _teams_best(home, model, which):
        return team
    weights = own_weights(home, which)
    if not Checkpoints(home.checkpoints).exist():
        raise SwarmnodeError(
            f"{home.path} has no checkpoint yet. Let {home.command('join')} finish a round first."
        )
    source = weights.source
    if model and not source.is_quantised():
        raise SwarmnodeError(
            "--model is for --from-adapter, or for a home whose model is published quantised.",
            "Leave it out to use the home's own model.",
        )
    if source.is_quantised() and not model:
        log.warning(
            "%s is quantised, and its rounding stays. --model names its full-precision base.", source.name
        )
    return replace(weights, source=locate(model)) if model else weights


def weights_to_ask(home: Home, adapter_name: str | None, model: str | None, which: WhichWeights) -> Weights:
    """Finds the weights for `eval` or `predict`, where `model` alone names a whole model."""
    if adapter_name:
        return _adapter(home, adapter_name, model, which)
    if not model:
        return _teams_best(home, None, which) or own_weights(home, which)
    _refuse_choice(which, "--model")
    (source := locate(model)).fetch(log.info)
    return Weights(source, None, None, _swarm_of(home), home.store)


def own_weights(home: Home, which: WhichWeights) -> Weights:
    profile = home.trained_profile()
    return Weights(
        locate(profile.model, profile.revision),
        profile.lora_rank if profile.tuning == "lora" else None,
        Checkpoints(home.checkpoints),
        SwarmFiles(home, profile.invite).manifest(),
        home.store,
        which,
    )


def _teams_best(home: Home, model: str | None, which: WhichWeights) -> Weights | None:
    """The best model of the home's team. `model` is its base's folder, for a home that does not know that."""
    if which == "last" or not (membership := home.membership()):
        return None
    files = SwarmFiles(home, membership.invite)
    if not (
        (best := files.team.best()) and (manifest := files.manifest()) and (shared := manifest.shared_model)
    ):
        return None
    if not (base := model or shared.name or files.team.base_folder()):
        raise SwarmnodeError(
            "The team's base model is a folder, which this home lacks.", "Give it as --model."
        )
    source = locate(base, shared.revision if base == shared.name else None)
    adapter = AdapterSource(
        *(
            "The team's model",
            files.team.best_file,
            shared.rank,
            2 * shared.rank,
            shared.name,
            shared.revision,
        ),
        fingerprint=shared.fingerprint.hex() if shared.fingerprint else None,
        round=best.round,
        check=BestCheck(best.round, best.score, best.questions),
    )
    return Weights(source, shared.rank, adapter, manifest, home.store)


def _adapter(home: Home, name: str, model: str | None, which: WhichWeights) -> Weights:
    _refuse_choice(which, "--from-adapter")
    adapter, profile = locate_adapter(name), home.profile()
    if not (base := model or adapter.model or (profile and profile.model)):
        adapter.refuse("does not name its base model", "Give that as --model.")
    source = locate(base, adapter.revision if base == adapter.model else None)
    return Weights(source, adapter.rank, adapter, _swarm_of(home), home.store)


def _swarm_of(home: Home) -> Manifest | None:
    return SwarmFiles(home, membership.invite).manifest() if (membership := home.membership()) else None


def _refuse_choice(which: WhichWeights, flag: str) -> None:
    if which != "result":
        raise SwarmnodeError(f"--{which} chooses among a home's own weights.", f"Leave it or {flag} out.")
