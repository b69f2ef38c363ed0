"""A node's settings. Later sources win: defaults, a TOML file, SWARMNODE_* variables, then flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from swarmnode.config import models
from swarmnode.config.user_input import Sourced, flag, read_toml, refuse_unknown, sourced, validated

ENV_PREFIX = "SWARMNODE_"


class Settings(
    models.LimitSettings,
    models.DashboardSettings,
    models.StorageSettings,
    models.EndpointSettings,
    models.ModelSettings,
    models.LoopSettings,
    models.SwarmSettings,
):
    """All the settings of `join`, for code that starts a node. Other code takes just the model it needs."""


# The settings that decide what is learned and how. Simulated nodes have them too.
LEARNING_SETTINGS = (
    *("model", "tasks", "role", "local", "external", "recipe", "guards", "resample", "teach", "group_size"),
    *("max_new_tokens", "tuning", "lora_rank", "learning_rate", "imitation_rate", "kl", "max_grad_norm"),
    *("updates", "device", "dtype", "sampler", "grow_limits"),
    *("eval_every", "eval_questions", "question_column", "answer_column", "answer_check", "tolerance"),
    *("encoding", "max_skipped"),
)


def load_settings(
    given: Mapping[str, Any], config: str | Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    """Merges the file, the variables and `given`, which holds flags or arguments. None means not given."""
    # Not pydantic-settings: it cannot say where a bad value came from, and it ignores misspelt variables.
    found: Sourced = {}
    config = config or environ.get(f"{ENV_PREFIX}CONFIG")
    if config:
        found = sourced(read_toml(Path(config)), str(config))
    for variable, text in environ.items():
        if variable.startswith(ENV_PREFIX) and variable != f"{ENV_PREFIX}CONFIG" and text:
            found[variable.removeprefix(ENV_PREFIX).lower()] = text, variable
    found |= {name: (value, flag(name)) for name, value in given.items() if value is not None}
    refuse_unknown(found, Settings.model_fields, "`swarmnode join --help-all` lists them.")
    return validated(Settings, found)
