"""Builds a manifest for given tasks, choosing an answer format and a token limit that fit them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from swarmnode.config.models import PROMPT_RULES
from swarmnode.data.rows import Unusable, open_rows
from swarmnode.envs.catalog import new_manifest, open_task
from swarmnode.envs.dice import Dice
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.rewards.formats import ONE_LINE_FORMATS
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import FormatName, Manifest, TaskEntry
from swarmnode.storage.blobs import BlobStore

log = logging.getLogger(__name__)

_SPARE_TOKENS = 4
_THINKING_FACTOR = 4
_MOST_LISTED_CHARACTERS = 300  # every step pays for the list of labels, so a longer one is left out


def manifest_for(
    name: str, salt: bytes, entries: Sequence[TaskEntry], rules: Mapping[str, Any], store: BlobStore
) -> Manifest:
    """`rules` may set `max_new_tokens` and any of PROMPT_RULES. An unset format or length fits the tasks."""
    solution_tokens, thinking = _tokens_for_solutions(entries, store), rules.get("thinking")
    has_tools = any(entry.tools for entry in entries)
    fitting = _fitting_format(entries, bool(solution_tokens or thinking or has_tools), store)
    if fitting == "short" and all(rules.get(key) is None for key in PROMPT_RULES):
        rules = {**rules, **_prompt_for_a_lone_file(entries, store)}
    answer_format, tokens = rules.get("answer_format") or fitting, rules.get("max_new_tokens")
    if answer_format in ONE_LINE_FORMATS and (thinking or has_tools):
        wanted = "thinking" if thinking else "tool calls"
        raise SwarmnodeError(
            f"The {answer_format} format has no room for {wanted}. Add --answer-format {fitting}."
        )
    if (
        answer_format in ONE_LINE_FORMATS
        and fitting not in ONE_LINE_FORMATS
        and not all(one.sandbox for one in entries)
    ):
        log.warning(
            "The %s format allows one line. These tasks suit --answer-format %s.", answer_format, fitting
        )
    if tokens is None:
        usual = new_manifest(name, salt, entries, answer_format, None)
        tokens = max(usual.max_new_tokens, _tokens_for_answers(usual, store))
        if answer_format not in ONE_LINE_FORMATS:
            tokens = max(tokens, solution_tokens) * (_THINKING_FACTOR if thinking else 1)
    prompting = {key: rules.get(key) for key in PROMPT_RULES} | {"answer_format": answer_format}
    return new_manifest(name, salt, entries, answer_format, tokens).model_copy(update=prompting)


def describe_answers(manifest: Manifest) -> str:
    thinking = " after thinking" if manifest.thinking else ""
    return (
        f"Answers are in the {manifest.answer_format} format{thinking}, "
        f"of up to {manifest.max_new_tokens} tokens; --answer-format and --max-new-tokens set others."
    )


def _prompt_for_a_lone_file(entries: Sequence[TaskEntry], store: BlobStore) -> dict[str, str]:
    """The prompt rules for a lone file of labels or of JSON, or {} for other tasks.

    The instruction is the system prompt. It then comes before the text, and a batch computes it only once.
    """
    task = None
    with suppress(Unusable):
        task = open_task(entries[0], store) if len(entries) == 1 else None
    if not isinstance(task, FileTask):
        return {}
    if labels := task.labels():
        kind, listed = f"a classification task with {len(labels)} labels", ", ".join(labels)
        is_short = len(listed) <= _MOST_LISTED_CHARACTERS
        prompt = f"Reply with one of these labels: {listed}" if is_short else "Reply with the right label."
    elif task.rows.check == "json":
        kind, prompt = "a task with answers in JSON", "Reply with one line of JSON."
    else:
        return {}
    log.info(
        "%s is %s. The model is shown the system prompt %r, and then a row's text alone. "
        "--system-prompt sets another.",
        *(entries[0].id, kind, prompt),
    )
    return {"answer_format": "bare", "instruction": "", "system_prompt": prompt}


def _fitting_format(entries: Sequence[TaskEntry], needs_lines: bool, store: BlobStore) -> FormatName:
    if any(entry.reward or entry.rubric for entry in entries):
        return "free"
    suited: set[FormatName | None] = set()
    for entry in entries:
        with suppress(Unusable):
            task = open_task(entry, store)
            has_prose = isinstance(task, FileTask) and task.has_prose and not needs_lines
            suited.add("free" if has_prose else task.required_format)
    longer = {one for one in suited if one and one not in ONE_LINE_FORMATS}
    if not (needs_lines or longer):
        return "bare" if suited == {"bare"} else "short"
    if None in suited or not suited:  # some answer must be found among other text
        return "boxed"
    return longer.pop() if len(longer) == 1 else "free"


def _tokens_for_solutions(entries: Sequence[TaskEntry], store: BlobStore) -> int:
    tokens = 0
    for entry in entries:
        with suppress(Unusable):
            tokens = max(tokens, open_rows(store, entry.file).tokens if entry.file else 0)
    return tokens


def _tokens_for_answers(manifest: Manifest, store: BlobStore) -> int:
    own = [entry.id for entry in manifest.tasks if entry.file or entry.package or entry.sandbox]
    if not (own and (tasks := TaskSet(manifest, own, store)).drawn):
        return 0
    longest = max(len(question.answer.encode()) for question in tasks.draw(Dice("answers"), 200))
    return min(longest + _SPARE_TOKENS, 4096)  # assumes a token per byte, as for digits
