"""Fills in the model and swarm that a home remembers, and checks that new settings fit its checkpoints."""

from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from swarmnode.errors import SwarmnodeError
from swarmnode.model.source import ModelSource, canonical_name
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Membership, Profile
from swarmnode.swarm.swarm_files import SwarmFiles


def with_membership(settings: Settings, default_swarm: str | None) -> Settings:
    """Fills in the invite and addresses that the user did not give from the home's membership."""
    known = Home(settings.home).membership() or Membership(default_swarm or "")
    remembered = {
        "invite": known.invite or None,
        "listen": tuple(known.listen),
        "announce": tuple(known.announce),
    }
    return settings.model_copy(
        update={key: getattr(settings, key) or value for key, value in remembered.items()}
    )


def last_swarm(home: Home) -> bytes | None:
    """The id of the swarm that the home last ran in, or None for a new home."""
    profile = home.profile()
    return SwarmFiles(home, profile.invite).invite.swarm if profile else None


def _has_moved(profile: Profile, given: str | None, home: Home) -> bool:
    """Whether `given` is the home's model folder in another place, by its fingerprint if the home has one."""
    is_gone = not Path(profile.model).is_dir()
    if given is None and is_gone:
        raise SwarmnodeError(
            f"The model of {home.path} was in {profile.model}, which is gone.",
            "Give its new place as --model.",
        )
    if given is None or not Path(given).is_dir():
        return False
    return (
        profile.fingerprint == ModelSource(given, None, Path(given)).fingerprint()
        if profile.fingerprint
        else is_gone
    )


def resume_settings(settings: Settings, home: Home) -> tuple[Settings, str | None]:
    """Fills in the home's model and its revision. Raises if a given setting does not fit the checkpoints."""
    profile = home.profile()
    if profile is None:
        return settings, None
    kept = {"model": profile.model, "tuning": profile.tuning, "lora_rank": profile.lora_rank}
    if profile.endpoint and not (settings.endpoint or settings.model):
        settings = settings.model_copy(update={"endpoint": profile.endpoint, "role": "contribute"})
    if profile.endpoint and settings.endpoint:
        same = settings.endpoint == profile.endpoint
        return settings.model_copy(
            update={"model": settings.model or (profile.model if same else None)}
        ), None
    if profile.endpoint or settings.endpoint:
        if Checkpoints(home.checkpoints).exist():
            raise SwarmnodeError(f"{home.path} belongs to {profile.model}.", "Give this node its own --home.")
        return settings, None
    asked = {name: getattr(settings, name) for name in kept.keys() & settings.model_fields_set}
    if "model" in asked:
        asked["model"] = canonical_name(asked["model"])
    if not profile.revision and _has_moved(profile, asked.get("model"), home):
        kept["model"] = asked["model"]
    changed = [name for name in kept if asked.get(name, kept[name]) != kept[name]]
    if changed and Checkpoints(home.checkpoints).exist():
        name = changed[0]
        raise SwarmnodeError(
            f"{home.path} holds training for {flag(name)} {kept[name]}, not {asked[name]}.",
            f"Leave {flag(name)} out to resume it, or give the new one its own --home.",
        )
    return settings.model_copy(update=kept | asked), None if "model" in changed else profile.revision
