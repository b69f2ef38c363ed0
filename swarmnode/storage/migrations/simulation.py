"""Converts the records of simulation folders that earlier releases wrote. The files stay as they are."""

from pathlib import Path

# Early simulation folders have no marker file. This record, given as (glob, key), identifies such a folder.
UNMARKED_SIMULATION_RECORDS = (("runs/*/seed-*/run.json", "arm"),)


def converted_run_spec(fields: object) -> object:
    """Adds `default_recipe` to an older run.json: `default` meant `groups` in version 1, and `rl` in 2."""
    if not isinstance(fields, dict) or "default_recipe" in fields:
        return fields
    return {**fields, "default_recipe": "groups" if fields.get("version", 1) == 1 else "rl"}


def plan_file(path: Path) -> Path:
    """The file with a simulation's title and baseline: sweep.json at `path`, or an early folder's summary."""
    return path if path.exists() else path.with_name("summary.json")
