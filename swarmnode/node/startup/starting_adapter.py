"""`--from-adapter`: where the adapter comes from, and the settings that follow from it."""

import time
from collections.abc import Callable
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.model.adapter_source import AdapterSource, locate_adapter
from swarmnode.model.source import is_on_disk
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.adapters.fetching import FetchedAdapters, admitted_member

_SECONDS_TO_HEAR_OF_IT = 45.0


class StartingAdapter:
    def __init__(self, settings: Settings, home: Home) -> None:
        """Finds the adapter.

        If the home already has a checkpoint, the node resumes and nothing is fetched.
        """
        self.adapter: AdapterSource | None = None
        self._home, self._member = home, None
        given, profile = settings.from_adapter, home.profile()
        self._given = str(Path(given).expanduser().resolve()) if given and is_on_disk(given) else given
        if profile and Checkpoints(home.checkpoints).exist():
            if self._given not in (None, profile.from_adapter):
                raise SwarmnodeError(
                    f"{home.path} holds training already, which --from-adapter would replace.",
                    "Give the new node its own --home.",
                )
            self._given = profile.from_adapter
        elif given and (settings.tuning != "lora" or settings.endpoint):
            raise SwarmnodeError("--from-adapter needs a model on this machine, and --tuning lora.")
        elif given and (is_on_disk(given) or "/" in given):
            self.adapter = locate_adapter(given)
        else:
            self._member = given

    def adjust(self, settings: Settings, revision: str | None) -> tuple[Settings, str | None]:
        """Defaults --model to the adapter's base model, and makes the LoRA rank large enough."""
        changes: dict[str, object] = {"from_adapter": self._given}
        if adapter := self.adapter:
            if not (settings.model or adapter.model):
                adapter.refuse("does not name its base model", "Give that as --model.")
            if settings.model in (None, adapter.model):
                changes["model"], revision = adapter.model, adapter.revision or revision
            if adapter.rank > settings.lora_rank:
                changes["lora_rank"] = adapter.rank
        return settings.model_copy(update=changes), revision

    def fetch(
        self, settings: Settings, say: Callable[[str], None], check_for_stop: Callable[[], None]
    ) -> bool:
        """Downloads the adapter if a member published it, and returns whether so.

        The network must be running.
        """
        if not self._member:
            return False
        say(f"Asking {self._member} for its adapter.")
        deadline, member = time.monotonic() + _SECONDS_TO_HEAR_OF_IT, None
        while not (member and member.adapter and member.online) and time.monotonic() < deadline:
            check_for_stop()
            time.sleep(0.25)
            member = admitted_member(self._home, str(settings.invite), self._member)
        if member is None:
            raise SwarmnodeError(
                f"{self._member} is no folder, and no member that this node has heard of.",
                "`swarmnode leaderboard` lists the members.",
            )
        adapters = FetchedAdapters(settings, check_for_stop)
        self.adapter = adapters.fetch(member, adapters.newest_card(member))
        return True


def keep_starting_adapter(home: Home, adapter: AdapterSource) -> None:
    """Copies the adapter into the home, so that `eval` can compare with it when its source has gone."""
    home.starting_adapter.mkdir(mode=0o700, exist_ok=True)
    adapter.write(home.starting_adapter)
