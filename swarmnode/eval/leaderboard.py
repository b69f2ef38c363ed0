"""Fetching members' published adapters, and measuring them all on the same held-out questions."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from swarmnode.config.settings import Settings
from swarmnode.envs.rewards.judge import chosen_judge
from swarmnode.envs.taskset import TaskSet, usable_tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import estimate
from swarmnode.eval.weights import load_for_answering
from swarmnode.inference.rollout import rollout
from swarmnode.machine import loading_pytorch
from swarmnode.model.adapter_source import AdapterSource, target_modules
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource, cached_source, locate
from swarmnode.progress import working
from swarmnode.protocol.rules import swarm_rules
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import CheckedModel, KnownMember, Leaderboard
from swarmnode.storage.trained_questions import TrainedQuestions
from swarmnode.swarm.adapters.fetching import FetchedAdapters
from swarmnode.swarm.organising.consent import allow_code_and_judge
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.visit import visiting

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy

log = logging.getLogger(__name__)

_MAX_UNSCORED = 0.05  # share of answers; above it, a score would measure the scorer and not the model


@dataclass(frozen=True)
class LeaderboardOptions:
    questions: int = 50
    samples: int = 2
    most: int = 16  # adapters to measure
    models: Sequence[str] = ()  # base models that may be downloaded


@dataclass(frozen=True)
class _Entrant:
    entry: CheckedModel
    base: ModelSource
    adapter: AdapterSource


def check_adapters(settings: Settings, checking: LeaderboardOptions) -> Leaderboard:
    """Updates the leaderboard. An adapter already measured on these questions is not measured again."""
    home = Home(settings.home)
    with visiting(settings):
        files = SwarmFiles(home, str(settings.invite))
        if (manifest := files.manifest()) is None:
            raise SwarmnodeError("No member has sent the swarm's manifest.", "`swarmnode doctor` says why.")
        allow_code_and_judge(settings, home)
        entries, entrants = _fetch_entrants(settings, files.members(), checking)
    earlier = files.leaderboard()
    board = Leaderboard(
        swarm_id=files.invite.swarm.hex(), time=time.time(), rules=swarm_rules(manifest), entries=entries
    )
    if entrants:
        exam = _Exam(usable_tasks(manifest, (), 0, home.store), settings, checking)
        board.asked, board.questions, board.samples = exam.digest, len(exam.questions), checking.samples
        board.is_accuracy = all(exam.tasks.has_successes(question.task) for question in exam.questions)
        reusable = earlier.entries if earlier.asked == exam.digest else []
        known = {entry.sha256: entry for entry in reusable if entry.interval and not entry.unscored}
        entrants.sort(key=lambda entrant: (entrant.base.name, entrant.adapter.rank))
        with working("Measuring", len(entrants), "adapters") as measuring:
            for entrant in entrants:
                base = _measure_with_base(exam, entrant, known)
                if base.interval and not any(listed.sha256 == base.sha256 for listed in entries):
                    entries.append(base)
                measuring.advance()
        board.entries = entries
    write_record(home.leaderboard_file, board.model_dump(), durable=False)
    return board


def _measure_with_base(
    exam: "_Exam", entrant: _Entrant, known: dict[str | None, CheckedModel]
) -> CheckedModel:
    """Fills in the entrant's figures, and returns its base model's. `known` keeps results by hash."""
    base = CheckedModel(model=entrant.entry.model, sha256=entrant.base.fingerprint())
    for entry, adapter in ((base, None), (entrant.entry, entrant.adapter)):
        if entry.sha256 not in known:
            exam.measure(entry, entrant, adapter)
        found = known.get(entry.sha256, entry)
        entry.accuracy, entry.interval, entry.unscored = found.accuracy, found.interval, found.unscored
        if entry.interval:
            known[entry.sha256] = entry
    return base


def _fetch_entrants(
    settings: Settings, members: list[KnownMember], checking: LeaderboardOptions
) -> tuple[list[CheckedModel], list[_Entrant]]:
    adapters, bases = FetchedAdapters(settings), _Bases(Home(settings.home), checking.models)
    offering = [
        member
        for member in members
        if member.adapter or adapters.is_own(member) or adapters.signed_card(member.peer_id)
    ]
    entries, entrants = [], list[_Entrant]()
    # Our own adapter first, then members by the work that this node verified, since claims can be false.
    for member in sorted(offering, key=lambda member: (not adapters.is_own(member), -(member.verified or 0))):
        entry = CheckedModel(peer_id=member.peer_id, name=member.name)
        entries.append(entry)
        try:
            if len(entrants) == checking.most:
                raise SwarmnodeError(f"Only {checking.most} adapters are measured.", "Raise --most.")
            signed = adapters.newest_card(member)
            base = bases.of(adapters.describe(member, signed))
            adapter = adapters.fetch(member, signed)
        except SwarmnodeError as error:
            entry.problem = str(error)
            continue
        entry.model = base.name if base.revision else Path(base.name).name
        # The same weights are another model at another rank, or on another base.
        entry.sha256 = f"{adapter.weights.name}:{adapter.rank}:{base.fingerprint()}"
        entry.round = adapter.round
        entrants.append(_Entrant(entry, base, adapter))
    return entries, entrants


class _Bases:
    """Finds an adapter's base model. Only a model that the user named is ever downloaded."""

    def __init__(self, home: Home, named: Sequence[str]) -> None:
        self._named, self._profile = list(map(locate, named)), home.profile()

    def of(self, adapter: AdapterSource) -> ModelSource:
        here = cached_source(adapter.model, adapter.revision) if adapter.model else None
        for source in filter(None, [here, *self._named, self._own]):
            if source.name == adapter.model:
                source.fetch(log.info)
                adapter.check_base(source)
                return source
            if adapter.fingerprint == source.fingerprint():
                return source
        raise SwarmnodeError(
            f"{adapter.title} is for {adapter.model or 'a local model'}, which is not on this machine.",
            f"Add --model {adapter.model or 'FOLDER'}.",
        )

    @cached_property
    def _own(self) -> ModelSource | None:
        if not (profile := self._profile) or profile.endpoint:
            return None
        if profile.revision:
            return cached_source(profile.model, profile.revision)
        return ModelSource(profile.model, None, Path(profile.model))


class _Exam:
    """Measures models on one fixed set of held-out questions. `digest` identifies the set and its rules."""

    def __init__(self, tasks: TaskSet, settings: Settings, checking: LeaderboardOptions) -> None:
        tasks.require_judge()
        self.tasks, self._settings, self._samples = tasks, settings, checking.samples
        if tasks.missing:
            log.warning("The board leaves out tasks that this home lacks: %s.", ", ".join(tasks.missing))
        home = Home(settings.home)
        tasks.trained_on = TrainedQuestions(home.path)
        self.questions = tasks.held_out(checking.questions)
        if not self.questions:
            raise SwarmnodeError(
                "This home has no held-out question of the swarm's. Try again once its task files are here."
            )
        asked = [
            (question.hash, question.answer, tasks.format.prompt(question)) for question in self.questions
        ]
        judge = chosen_judge(home.store) if any(entry.rubric for entry in tasks.drawn) else None
        rules = tasks.rules, tasks.manifest.max_new_tokens, judge and (judge.url, judge.model)
        self.digest = hashlib.sha256(repr([asked, rules, checking.samples]).encode()).hexdigest()
        self._loaded: tuple[tuple[str, int, str | list[str]], ModelPolicy] | None = None

    def measure(self, entry: CheckedModel, entrant: _Entrant, adapter: AdapterSource | None) -> None:
        """Fills in `entry`'s accuracy, or its problem. With no `adapter`, measures the base model."""
        log.info("Measuring %s on %d questions.", entry.name or entry.model, len(self.questions))
        try:
            if adapter is None:
                self._loaded = None  # the loaded model may hold an adapter
            policy = self._policy(entrant.base, entrant.adapter.rank, entrant.adapter.weights)
            if adapter:
                policy.start_from(adapter)
            with working("Answering"):
                groups = rollout(policy.sampler, self.tasks, self.questions, self._samples, None, seed=0)
        except SwarmnodeError as error:
            entry.problem = str(error)
            return
        unscored, answers = sum(group.unscored for group in groups), len(groups) * self._samples
        if not any(group.episodes for group in groups) or unscored > _MAX_UNSCORED * answers:
            missing = answers - sum(len(group.episodes) for group in groups)
            entry.problem = (
                f"{missing} of its {answers} answers could not be scored. "
                "Run this again once the judge or the scorer works."
            )
            return
        if missing := answers - sum(len(group.episodes) for group in groups):
            log.warning("%d answers were too long or could not be scored, and count as the lowest.", missing)
        # Missing answers get the lowest reward. Otherwise a model would gain by breaking the scorer.
        lowest, entry.unscored = min(0, *(reward for group in groups for reward in group.rewards)), unscored
        padded = ([*group.rewards, *[lowest] * (self._samples - len(group.rewards))] for group in groups)
        found = estimate(list(map(fmean, padded)), self._samples)
        entry.accuracy, entry.interval = found["accuracy"], found["interval"]

    def _policy(self, base: ModelSource, rank: int, weights: Path) -> "ModelPolicy":
        with loading_pytorch():
            from swarmnode.trainer.policy import free_unused_memory

        key = base.name, rank, target_modules(weights)
        if not self._loaded or self._loaded[0] != key:
            self._loaded, tasks = None, self.tasks
            free_unused_memory()  # or the last model would make this one's plan choose a lower precision
            changes = {
                "tuning": "lora",
                "lora_rank": rank,
                "group_size": 2,
                "max_new_tokens": None,
            }
            settings = self._settings.model_copy(update=changes)
            longest = max(map(tasks.prompt_length, self.questions))
            work = Workload.of(settings, tasks.manifest, longest, tasks.max_turns)._replace(
                saved_weights=weights
            )
            self._loaded = key, load_for_answering(base, settings, work)
        return self._loaded[1]
