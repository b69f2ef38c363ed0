"""What a member keeps of its team's model: the newest weights, and the best that any member has measured.

Each is one safetensors file with its record in the header, so the two are always replaced together.
"""

from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, numpy, safe_open

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.team import FIRST_STATE, TeamCheck
from swarmnode.storage.files import Damaged, write_atomically
from swarmnode.storage.records import TeamStatus

if TYPE_CHECKING:
    from swarmnode.types import Vector

_VERSION = 1
R = TypeVar("R", bound=BaseModel)


class TeamState(BaseModel):
    state: str = FIRST_STATE.hex()
    status: TeamStatus = TeamStatus()  # with the weights' ledger and count of rollbacks


class TeamFiles:
    def __init__(self, swarm_folder: Path) -> None:
        self.best_file = swarm_folder / "team-best.safetensors"  # an adapter in peft's layout
        self.state_file = swarm_folder / "team-state.safetensors"
        self.exchange_file = swarm_folder / "team-exchange.tmp"  # to and from the averaging process
        self._base_file = swarm_folder / "team-base.path"

    def state(self) -> "tuple[TeamState, Vector] | None":
        record = _record_of(self.state_file, TeamState)
        return (record, numpy.load_file(self.state_file)["weights"].copy()) if record else None

    def save_state(self, record: TeamState, weights: "Vector") -> None:
        write_atomically(self.state_file, numpy.save({"weights": weights}, header_for(record)))

    def best(self) -> TeamCheck | None:
        return _record_of(self.best_file, TeamCheck)

    def base_folder(self) -> str | None:
        """Where this machine has the base model, if that is not on the hub."""
        return self._base_file.read_text(encoding="utf-8") if self._base_file.exists() else None

    def save_base_folder(self, path: str) -> None:
        write_atomically(self._base_file, path.encode())


def header_for(record: BaseModel) -> dict[str, str]:
    return {"swarmnode_format": str(_VERSION), "swarmnode": record.model_dump_json()}


def _record_of(path: Path, kind: type[R]) -> R | None:
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
        if int(header["swarmnode_format"]) > _VERSION:
            raise SwarmnodeError(f"{path} was written by a newer release.", "Upgrade swarmnode.")
        return kind.model_validate_json(header["swarmnode"])
    except FileNotFoundError:
        return None
    except (SafetensorError, ValidationError, KeyError, ValueError) as error:
        raise Damaged(f"{path} is damaged.", "Restore it, or delete it to get a teammate's.") from error
