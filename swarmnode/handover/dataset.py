"""`swarmnode dataset`: writes a home's archive in TRL's conversational layouts, with a data set card."""

import base64
import hashlib
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby, islice
from pathlib import Path
from statistics import fmean

from swarmnode.data.rows import Unusable, open_rows
from swarmnode.data.tool_calls import in_text_form
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.progress import Work, working
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.names import nickname
from swarmnode.storage.archive import Archive, EpisodeTranscript, StoredGroup, Transcript
from swarmnode.storage.home import Home
from swarmnode.storage.output import drafting, markdown_text, require_new, require_unused
from swarmnode.swarm.archive_review import ArchiveReview, LeftOut
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import Message

log = logging.getLogger(__name__)

Row = dict[str, object]  # the columns depend on the layout
_Group = tuple[bytes, bytes, Transcript]  # the question's hash, the signed envelope, and its content
_BATCH_ROWS = 4096
# Other trainers read these as special tokens, so a peer could use them to forge turns of a conversation.
_TURN_MARKER = re.compile(r"<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|</s>|<(start|end)_of_turn>|<[be]os>|\[/?INST\]")
_ABOUT = {
    "sft": "Each is a `prompt` and a right `completion`, for SFTTrainer. An episode has one for each turn.",
    "preference": "Each is a `prompt`, with a group's best and worst episode as `chosen` and `rejected`.",
    "episodes": "Each is an episode, right or wrong. A group's first has its signed `envelope`, in base64.",
}


def write_dataset(home: Home, out: Path, layout: str, parquet: bool, vouched: bool) -> None:
    """`out` is a folder, or a file if it ends in .jsonl or .parquet."""
    is_file = out.suffix.lower() in (".jsonl", ".parquet")
    name = out.name if is_file else f"train.{'parquet' if parquet else 'jsonl'}"
    card = f"{out.name}.md" if is_file else "README.md"
    if parquet and name.lower().endswith(".jsonl"):
        raise SwarmnodeError(
            f"--parquet does not fit the name {name}.", "End the name in .parquet, or leave --parquet out."
        )
    if is_file:
        require_new(out.parent, (name, card))
    else:
        require_unused(out)
    membership = home.membership()
    files = SwarmFiles(home, membership.invite) if membership else None
    if not (files and files.archive_file.exists() and (manifest := files.manifest())):
        raise SwarmnodeError(f"{home.path} has no archive.", "A seed keeps one, as does `join --archive`.")
    tasks, credit, left_out = _todays_tasks(manifest, home), Counter[str](), Counter[str]()
    with (
        closing(Archive(files.archive_file)) as archive,
        working("Checking and writing", archive.episodes(), "episodes") as work,
    ):
        groups = _valid_groups(
            _reporting(archive.groups(), work),
            tasks,
            files.admission(),
            vouched,
            layout != "episodes",
            left_out,
        )
        rows = _rows(groups, layout, credit, left_out)
        first = list(islice(rows, 1))
        if first:
            with drafting(out.parent if is_file else out) as draft:
                write = _write_jsonl if name.lower().endswith(".jsonl") else _write_parquet
                write(chain(first, rows), draft / name)
                names = {one.peer_id: one.name for one in home.members(files.invite.swarm)}
                (draft / card).write_text(_card(manifest, layout, name, credit, names), encoding="utf-8")
    for reason, count in left_out.items():
        log.info("Left out %d episodes %s.", count, reason)
    if not first:
        raise SwarmnodeError(f"The archive has nothing for --format {layout} yet. Let the swarm train on.")
    log.info("Wrote %d rows from %d contributors to %s.", credit.total(), len(credit), out)


def _reporting(groups: Iterable[StoredGroup], work: Work) -> Iterator[StoredGroup]:
    for group in groups:
        yield group
        work.advance(len(group.transcript.episodes))


def _valid_groups(
    groups: Iterable[StoredGroup],
    tasks: TaskSet,
    admission: Admission,
    vouched: bool,
    respell: bool,
    left_out: Counter[str],
) -> Iterator[_Group]:
    """The groups that are valid under today's rules. `left_out` counts the other episodes, by reason."""
    review = ArchiveReview(tasks, admission)
    for stored in groups:
        group = review.with_todays_rewards(stored)
        if isinstance(group, LeftOut):
            left_out[group] += len(stored.transcript.episodes)
        elif vouched and group.origin not in tasks.teachers:
            left_out["of members that the organiser has not vouched for"] += len(group.episodes)
        else:
            yield (
                stored.question,
                stored.envelope,
                review.with_true_spelling(stored, group) if respell else group,
            )


def _todays_tasks(manifest: Manifest, home: Home) -> TaskSet:
    for entry in manifest.tasks:
        try:
            for file in entry.files:
                open_rows(home.store, file)
        except Unusable as reason:
            raise SwarmnodeError(
                f"The held-out questions of {entry.id} are not known here: {reason}.",
                f"Run {home.command('seed')} until it has the task's files.",
            ) from None
    return TaskSet(manifest, (), home.store, for_training=False)


def _rows(
    groups: Iterable[_Group], layout: str, credit: Counter[str], left_out: Counter[str]
) -> Iterator[Row]:
    for _, of_one_question in groupby(groups, key=lambda one: one[0]):
        seen = set[bytes]()
        for _, envelope, group in of_one_question:
            plain = [one for one in group.episodes if not _has_turn_marker(one)]
            if layout != "episodes" and (marked := len(group.episodes) - len(plain)):
                left_out["whose text spells a special token"] += marked
            rows = _episodes(group, envelope) if layout == "episodes" else _FOR_TRAINERS[layout](group, plain)
            for row in rows:
                if (key := hashlib.sha256(json.dumps(row).encode()).digest()) not in seen:
                    seen.add(key)
                    credit[group.origin] += 1
                    yield row | {"task": group.task, "level": group.level, "origin": group.origin}


def _has_turn_marker(episode: EpisodeTranscript) -> bool:
    return any(_TURN_MARKER.search(message.content) for message in episode.messages)


def _chat(messages: Sequence[Message], tools: Sequence[str] = ()) -> list[dict[str, str]]:
    """Messages as TRL takes them. Tools become plain text, which works with every chat template."""
    return [
        {"role": role, "content": content.removesuffix("\n") if role == "assistant" else content}
        for role, content in in_text_form(messages, tools)
    ]


def _turns(episode: EpisodeTranscript) -> list[int]:
    return [place for place, message in enumerate(episode.messages) if message.role == "assistant"]


def _sft(group: Transcript, episodes: Sequence[EpisodeTranscript]) -> Iterator[Row]:
    rewards = [one.reward for one in group.episodes]
    for one in episodes:
        is_good = one.reward >= 1 if group.has_successes else one.reward == max(rewards) > fmean(rewards)
        if not (is_good and one.finished):
            continue
        for place in _turns(one):
            prompt = _chat([*group.prompt, *one.messages[:place]], group.tools)
            yield {"prompt": prompt, "completion": _chat([one.messages[place]])}


def _preference(group: Transcript, episodes: Sequence[EpisodeTranscript]) -> Iterator[Row]:
    # At equal reward, reject a finished answer. Rejecting a cut-off one would only teach shorter answers.
    ranked = sorted(episodes, key=lambda one: (one.reward, not one.finished))
    best = max((one for one in episodes if one.finished), key=lambda one: one.reward, default=None)
    if best and best.reward > ranked[0].reward:
        chosen, rejected = (_chat(one.messages[: _turns(one)[-1] + 1]) for one in (best, ranked[0]))
        if chosen != rejected:
            yield {"prompt": _chat(group.prompt, group.tools), "chosen": chosen, "rejected": rejected}


def _episodes(group: Transcript, envelope: bytes) -> Iterator[Row]:
    for number, one in enumerate(group.episodes):
        yield {
            "messages": [message._asdict() for message in (*group.prompt, *one.messages)],
            "tools": f"[{', '.join(group.tools)}]",
            "reward": one.reward,
            "finished": one.finished,
            "group": hashlib.sha256(envelope).hexdigest()[:32],
            "number": number,
            "envelope": "" if number else base64.b64encode(envelope).decode(),
        }


_FOR_TRAINERS = {"sft": _sft, "preference": _preference}


def _write_jsonl(rows: Iterator[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _write_parquet(rows: Iterator[Row], path: Path) -> None:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise SwarmnodeError(
            "Parquet needs pyarrow.", "Run `pip install pyarrow`, or write JSON Lines."
        ) from None
    batches = map(pyarrow.Table.from_pylist, iter(lambda: list(islice(rows, _BATCH_ROWS)), []))
    first = next(batches)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)


def _card(
    manifest: Manifest, layout: str, file: str, credit: Counter[str], names: dict[str, str | None]
) -> str:
    lines = [
        "---",
        "task_categories: [text-generation]",
        "tags: [swarmnode, synthetic, trl]",
        f"configs: [{{config_name: default, data_files: {json.dumps(file)}}}]",
        "---",
        f"# Verified episodes of the swarm {markdown_text(manifest.name)}",
        "",
        f"{credit.total()} rows. {_ABOUT[layout]}",
        "",
        "Models wrote every episode, and the archiving node verified each one. No held-out question is here.",
        "Only rewards were checked: reasoning may be wrong, and a member may have put anything into it.",
        "The licences of the swarm's tasks and of its members' models apply.",
        "",
        "## Contributors",
        "",
        "| Name that it gave | Peer id | Rows |",
        "| --- | --- | --- |",
        *(
            f"| {markdown_text(names.get(key) or nickname(key))} | {key} | {count} |"
            for key, count in credit.most_common()
        ),
    ]
    return "\n".join(lines) + "\n"
