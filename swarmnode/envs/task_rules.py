"""Applies the flags that give tasks their tools, sandbox and rubric."""

import hashlib
from collections.abc import Sequence

from swarmnode.config.models import ImportSettings
from swarmnode.config.user_input import existing_file, flag
from swarmnode.data.import_state import MAX_ROW_SIZE, ImportState
from swarmnode.data.readers.encoding import open_text
from swarmnode.data.rows import open_rows
from swarmnode.envs.rewards.judge import JudgeServer, save_judge_choice
from swarmnode.envs.sandbox.release import VERSION
from swarmnode.envs.tools.builtin import IN_THE_SANDBOX
from swarmnode.envs.tools.toolbox import choose_tools
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import MAX_PROMPT_CHARACTERS, SandboxRules, TaskEntry
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.spend import Ledger

_NEEDS = {"max_calls": "--tools", "fuel": "code to run", "partial_credit": "a code task"}


def sandbox_rules(settings: ImportSettings) -> SandboxRules:
    return SandboxRules(version=VERSION, fuel=settings.fuel, partial_credit=settings.partial_credit)


def allow_judge(settings: ImportSettings, store: BlobStore) -> None:
    """Stores the judge and the token budget where every process of this home finds them."""
    if settings.token_budget is not None:
        Ledger(store.folder).set_budget(settings.token_budget)
    if settings.judge:
        save_judge_choice(JudgeServer(url=settings.judge, model=settings.judge_model), store)
    elif settings.judge_model:
        raise SwarmnodeError("--judge-model names a model of the judge's server. Add --judge URL.")


def with_task_rules(
    entries: Sequence[TaskEntry], settings: ImportSettings, store: BlobStore
) -> list[TaskEntry]:
    tools = choose_tools(settings.tools, settings.max_calls, store) if settings.tools else None
    rubric, built_in = _rubric(settings), set(tools.built_in if tools else ())
    ruled = []
    for entry in entries:
        if "search" in built_in and not entry.file:
            raise SwarmnodeError(
                f"--tools search looks through a file's documents, and {entry.id} has none.",
                "Give a file as --tasks.",
            )
        is_code = entry.sandbox or (entry.file and open_rows(store, entry.file).check == "code")
        sandbox = sandbox_rules(settings) if is_code or built_in & IN_THE_SANDBOX else None
        entry = entry.model_copy(update={"tools": tools, "sandbox": sandbox, "rubric": entry.file and rubric})
        # New rules get a new version, so that a group scored under other rules is not taken for a lie.
        if entry.file and (tools or sandbox or rubric):
            rules = entry.model_copy(update={"id": "task", "weight": 1.0}).encode()
            entry = entry.model_copy(update={"version": int.from_bytes(hashlib.sha256(rules).digest()[:4])})
        ruled.append(entry)
    if unused := differing_task_rules(settings, ruled):
        name = unused[0]
        raise SwarmnodeError(f"{flag(name)} needs {_NEEDS[name]}, and these tasks have none. Leave it out.")
    return ruled


def differing_task_rules(settings: ImportSettings, entries: Sequence[TaskEntry]) -> list[str]:
    """The names of the task settings that the user gave and that none of `entries` matches."""
    sandboxes = [entry.sandbox for entry in entries if entry.sandbox]
    tools = [entry.tools for entry in entries if entry.tools]
    named = {".py" if name.lower().endswith(".py") else name.lower() for name in settings.tools}
    found = {
        "tools": not named or any(named <= {*rules.built_in, rules.file and ".py"} for rules in tools),
        "max_calls": settings.max_calls in (rules.max_calls for rules in tools),
        "fuel": settings.fuel in (rules.fuel for rules in sandboxes),
        "partial_credit": settings.partial_credit == any(rules.partial_credit for rules in sandboxes),
        "rubric": _rubric(settings) in (None, *(entry.rubric for entry in entries)),
    }
    return [name for name, has in found.items() if name in settings.model_fields_set and not has]


def _rubric(settings: ImportSettings) -> str | None:
    if not settings.rubric:
        return None
    path = existing_file(settings.rubric)
    if (size := path.stat().st_size) > MAX_ROW_SIZE:
        raise SwarmnodeError(
            f"{settings.rubric} has {size:,} bytes. A rubric has 1 to {MAX_PROMPT_CHARACTERS:,} characters."
        )
    with open_text(path, ImportState(settings.rubric, encoding=settings.encoding)) as file:
        text = "\n".join(line.rstrip() for line in file).strip()
    if not 0 < len(text) <= MAX_PROMPT_CHARACTERS:
        raise SwarmnodeError(
            f"{settings.rubric} has {len(text):,} characters. A rubric has 1 to {MAX_PROMPT_CHARACTERS:,}."
        )
    return text
