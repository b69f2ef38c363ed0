"""The commands that a finished run or export suggests, written so that they work when pasted."""

import logging
import shlex
from collections.abc import Mapping
from pathlib import Path

log = logging.getLogger(__name__)


def log_next_steps(steps: Mapping[str, str]) -> None:
    """`steps` maps a purpose to its command. Each command gets its own line, so that it is easy to copy."""
    for purpose, command in steps.items():
        log.info("%s:\n  %s", purpose, command)


def steps_after_export(out: Path, is_adapter: bool) -> dict[str, str]:
    folder = shlex.quote(str(out))
    if is_adapter:
        return {"Talk to it": f"swarmnode chat --from-adapter {folder}"}
    return {"Add it to Ollama": f"ollama create my-model -f {shlex.quote(str(out / 'Modelfile'))}"}
