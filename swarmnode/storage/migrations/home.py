"""Converts a home's records from format 1.

Format 1 spread a home's config over node.json, membership.json and settings.json. Format 2 has it all in
node.json. The conversion happens in memory, so a read-only home opens, and the next save stores it.
"""

from pathlib import Path

from swarmnode.storage.files import read_record, read_versioned

MERGED_FILES = ("membership.json", "settings.json")
# Early homes have no marker file. Any of these records, given as (glob, key), identifies such a home.
UNMARKED_HOME_RECORDS = (
    ("membership.json", "invite"),
    ("node.json", "invite"),
    ("status.json", "peer_id"),
    ("swarms/*/invite.json", "invite"),
)


def read_config(path: Path, current_format: int) -> dict[str, object]:
    """The fields of the node.json at `path` in today's format, whichever format the home has."""
    version, fields = read_versioned(path)
    if version == current_format:
        return fields or {}
    if version <= 1:
        membership, flags = (read_record(path.with_name(name)) for name in MERGED_FILES)
        version, profile = read_versioned(path)
        if version <= 1:  # otherwise another process converted the home while we read the merged files
            invite = membership.get("invite") if membership else None
            by_command = {name: {"values": one, "invite": invite} for name, one in (flags or {}).items()}
            return {"profile": profile, "membership": membership, "flags": by_command}
    return read_record(path, current_format) or {}


def delete_merged_files(folder: Path) -> None:
    for name in MERGED_FILES:
        (folder / name).unlink(missing_ok=True)


def swarm_of_unlabelled_members(folder: Path) -> str | None:
    """The swarm that a swarm.json without `swarm_id` describes. None if the home has been in several."""
    swarms = [path.name for path in folder.glob("swarms/*")]
    return swarms[0] if len(swarms) == 1 else None
