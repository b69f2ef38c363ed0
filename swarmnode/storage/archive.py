"""Verified groups with their signed envelopes, in SQLite, without repeats and within a size."""

import hashlib
import heapq
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import pack
from swarmnode.storage.records import Record
from swarmnode.types import Demonstration, Message, RolloutGroup

VERSION = 1
_PAGE_BYTES, _MOST_LOG_PAGES = 4096, 1000
_BATCH, _MOST_COUNTED = 256, 64
_CLAIM = (
    "UPDATE skills SET rate = ?1, leader = ?2 "
    "WHERE rules = ?3 AND name = ?4 AND ?1 IS NOT NULL AND (leader = ?2 OR rate < ?1)"
)
_STORED = "SELECT key, question, rules, envelope, transcript FROM groups JOIN skills ON skills.id = skill"
_SCHEMA = f"""
BEGIN;
CREATE TABLE skills (
    id INTEGER PRIMARY KEY, rules BLOB, name TEXT, rate REAL DEFAULT 0, leader TEXT,
    episodes INTEGER DEFAULT 0, UNIQUE (rules, name)
);
CREATE TABLE groups (
    id INTEGER PRIMARY KEY, key BLOB UNIQUE, skill INTEGER, question BLOB, rarity REAL, solved INTEGER,
    episodes INTEGER, envelope BLOB, transcript BLOB
);
CREATE INDEX by_skill ON groups (skill, key) WHERE solved;
CREATE INDEX by_question ON groups (question);
CREATE INDEX by_rarity ON groups (rarity);
CREATE TRIGGER added AFTER INSERT ON groups
    BEGIN UPDATE skills SET episodes = episodes + new.episodes WHERE id = new.skill; END;
CREATE TRIGGER removed AFTER DELETE ON groups
    BEGIN UPDATE skills SET episodes = episodes - old.episodes WHERE id = old.skill; END;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class EpisodeTranscript(Record):
    messages: list[Message]  # the model's turns, and the environment's replies between them
    reward: float
    finished: bool


class Transcript(Record):
    """A group as this node replayed it, so that reading it takes no task file, scorer or judge."""

    origin: str
    task: str
    level: int
    has_successes: bool
    prompt: list[Message]
    tools: list[str]
    episodes: list[EpisodeTranscript]

    @classmethod
    def of(cls, group: RolloutGroup, has_successes: bool) -> Self:
        prompt, episodes = group.episodes[0].prompt, []
        for episode in group.episodes:
            messages: list[Message] = []
            for turn in episode.turns:
                messages += [Message("assistant", prompt.opening + turn.text), *turn.observation]
            finished = not episode.truncated
            episodes.append(EpisodeTranscript(messages=messages, reward=episode.reward, finished=finished))
        return cls(
            origin=str(group.origin),
            task=group.question.task,
            level=group.question.level,
            has_successes=has_successes,
            prompt=list(prompt.messages),
            tools=list(prompt.tools),
            episodes=episodes,
        )


class StoredGroup(NamedTuple):
    key: bytes  # the group's position in the archive's order
    question: bytes  # the question's hash
    rules: bytes  # the hash of the rules that it was scored under
    envelope: bytes
    transcript: Transcript

    @classmethod
    def of_row(cls, row: tuple[bytes, bytes, bytes, bytes, bytes]) -> Self:
        return cls(*row[:4], Transcript.model_validate_json(zlib.decompress(row[4])))

    @property
    def question_text(self) -> str:
        """The last message of the prompt, less the lines of instruction that follow the question."""
        text = whole = self.transcript.prompt[-1].content
        while text and hashlib.sha256(text.encode()).digest()[:16] != self.question:
            text = text.rpartition("\n")[0]
        return text or whole


class Archive:
    """Once `add` has returned, killing the process cannot lose that group. Others may read meanwhile."""

    def __init__(self, path: Path, max_bytes: int | None = None) -> None:
        """Without `max_bytes` nothing can be added. Opening never removes a group."""
        self.path = path
        with self._explained():
            self._db = sqlite3.connect(path, timeout=5)
            version = self._number("PRAGMA user_version")
            if version > VERSION:
                raise SwarmnodeError(f"{path} was written by a newer release.", "Upgrade swarmnode.")
            if not version:
                settings = f"page_size = {_PAGE_BYTES}", "auto_vacuum = INCREMENTAL", "journal_mode = WAL"
                self._db.executescript("".join(f"PRAGMA {one};" for one in settings) + _SCHEMA)
            if max_bytes is not None:
                log_pages = max(1, min(_MOST_LOG_PAGES, max_bytes // _PAGE_BYTES // 10))
                self._most_pages = max_bytes // _PAGE_BYTES - 2 * log_pages
                self._db.executescript(
                    f"PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {log_pages};"
                    f"PRAGMA journal_size_limit = {log_pages * _PAGE_BYTES}"
                )

    def close(self) -> None:
        self._db.close()

    def episodes(self) -> int:
        with self._explained():
            return self._number("SELECT total(episodes) FROM skills")

    def add(
        self, group: RolloutGroup, envelope: bytes, rules: bytes, has_successes: bool, rate: float | None
    ) -> bool:
        """Stores a group with its signed envelope. Returns False if it is a repeat.

        `rate` is its origin's success rate at this skill, if that is known.
        """
        question, transcript = group.question, Transcript.of(group, has_successes)
        texts = sorted([turn.text for turn in episode.turns] for episode in group.episodes)
        key = hashlib.sha256(pack([rules, question.hash, texts])).digest()[:16]
        # A demonstration was made because others fail there, however easy its origin finds it.
        rewards = [0.5] if isinstance(group, Demonstration) else group.rewards
        share, name = fmean(min(max(reward, 0), 1) for reward in rewards), str(question.skill)
        with self._explained(), self._db as db:
            db.execute("INSERT OR IGNORE INTO skills (rules, name) VALUES (?, ?)", (rules, name))
            skill = self._number("SELECT id FROM skills WHERE rules = ? AND name = ?", rules, name)
            db.execute(_CLAIM, (rate, group.origin, rules, name))
            held = self._number(
                "SELECT count(*) FROM (SELECT 1 FROM groups WHERE question = ? LIMIT ?)",
                *(question.hash, _MOST_COUNTED),
            )
            is_solved = has_successes and max(group.rewards) >= 1
            rarity = (1 - share) / (1 + held) if is_solved or not has_successes else 0
            packed = zlib.compress(transcript.model_dump_json().encode())
            added = db.execute(
                "INSERT OR IGNORE INTO groups VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                (key, skill, question.hash, rarity, is_solved, len(texts), envelope, packed),
            )
            db.commit()
            self.shrink()
        return bool(added.rowcount)

    def claim(self, origin: str, rates: Mapping[tuple[bytes, str], float | None]) -> None:
        """A member's newer success rates, by rules and skill."""
        with self._explained(), self._db as db:
            db.executemany(_CLAIM, [(rate, origin, *skill) for skill, rate in rates.items()])

    def ahead_of(self, skills: Mapping[tuple[bytes, str], float]) -> dict[int, tuple[str, float]]:
        """Of these rules and skills, those where a member has done better: by id, the name and its rate."""
        query = "SELECT id, name, rate FROM skills WHERE rules = ? AND name = ? AND rate > ?"
        with self._explained():
            found = (self._db.execute(query, (*skill, rate)).fetchone() for skill, rate in skills.items())
            return {row[0]: (row[1], row[2]) for row in found if row}

    def solved(self, skills: Mapping[int, object], after: bytes, count: int) -> list[StoredGroup]:
        """Groups with a success, by key. Keys are hashes, so the order is a random one."""
        query = "SELECT key, id FROM groups WHERE solved AND skill = ? AND key > ? ORDER BY key LIMIT ?"
        with self._explained():
            ordered = [self._db.execute(query, (skill, after, count)).fetchall() for skill in skills]
            return [
                StoredGroup.of_row(self._db.execute(f"{_STORED} WHERE groups.id = ?", (number,)).fetchone())
                for _, number in islice(heapq.merge(*ordered), count)
            ]

    def groups(self, rules: bytes | None = None) -> Iterator[StoredGroup]:
        """All of them, or those scored under `rules`, with each question's groups together.

        It reads in batches, because the writer's log would grow for as long as one read lasted.
        """
        query = (
            "SELECT question, groups.id, key, question, rules, envelope, transcript "
            "FROM groups CROSS JOIN skills ON skills.id = skill "
            "WHERE (question, groups.id) > (?1, ?2) AND (?3 IS NULL OR rules = ?3) "
            "ORDER BY question, groups.id LIMIT ?4"
        )
        place = b"", 0
        with self._explained():
            if rules and not self._number("SELECT total(episodes) FROM skills WHERE rules = ?", rules):
                return
            while rows := self._db.execute(query, (*place, rules, _BATCH)).fetchall():
                yield from (StoredGroup.of_row(row[2:]) for row in rows)
                place = rows[-1][:2]

    def move(self, key: bytes, rules: bytes) -> None:
        """Files a group under the hash `rules`, after its rewards proved the same under those rules."""
        with self._explained(), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            query = (
                "SELECT skill, name, groups.episodes FROM groups "
                "JOIN skills ON skills.id = skill WHERE key = ?"
            )
            if not (found := db.execute(query, (key,)).fetchone()):
                return
            old, name, episodes = found
            db.execute(
                "INSERT OR IGNORE INTO skills (rules, name, rate, leader) "
                "SELECT ?, name, rate, leader FROM skills WHERE id = ?",
                (rules, old),
            )
            new = self._number("SELECT id FROM skills WHERE rules = ? AND name = ?", rules, name)
            db.execute("UPDATE groups SET skill = ? WHERE key = ?", (new, key))
            db.executemany(
                "UPDATE skills SET episodes = episodes + ? WHERE id = ?", [(episodes, new), (-episodes, old)]
            )

    def shrink(self) -> None:
        """Removes groups until it fits. The commonest successes go first, and of those the oldest."""
        while self._number("PRAGMA page_count") > self._most_pages:
            excess = self._number("PRAGMA page_count") - self._most_pages
            with self._db as db:
                gone = db.execute(
                    "DELETE FROM groups WHERE id IN (SELECT id FROM groups ORDER BY rarity, id LIMIT ?)",
                    (min(max(1, excess // 8), _BATCH),),
                )
            self._db.executescript("PRAGMA incremental_vacuum")
            if not gone.rowcount:
                return

    def _number(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise SwarmnodeError(
                f"Cannot use the archive {self.path}: {error}.",
                "Check that the disk has room, and that no other program holds the file.",
            ) from error
        except (sqlite3.DatabaseError, zlib.error) as error:
            raise SwarmnodeError(
                f"The archive {self.path} is damaged ({error}).", "Restore it, or move it away to start anew."
            ) from error
