"""Running a sampler in environments, turn by turn, until every episode is over."""

import logging
from collections.abc import Sequence

from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import Unscorable
from swarmnode.types import Question, RolloutGroup, Sampler

log = logging.getLogger(__name__)

_MOST_NAMED = 100


def rollout(
    sampler: Sampler,
    tasks: TaskSet,
    questions: Sequence[Question],
    count: int,
    max_new_tokens: int | None,
    seed: int,
    greedy: bool = False,
) -> list[RolloutGroup]:
    """`count` episodes of each question, less those that could not be scored."""
    limit, version = max_new_tokens or tasks.manifest.max_new_tokens, sampler.version
    groups = [[tasks.start(question) for _ in range(count)] for question in questions]
    unscored: set[EpisodeRunner] = set()
    skipped: set[EpisodeRunner] = set()
    batch = groups  # of episodes with the same prompt: whole groups at first, and then each alone
    while batch:
        prompts = [alike[0].next_prompt() for alike in batch]
        for alike, turns in zip(
            batch, sampler.sample(prompts, len(batch[0]), limit, seed, greedy), strict=True
        ):
            if not turns:
                skipped.update(alike)
                continue
            for runner, turn in zip(alike, turns, strict=True):
                try:
                    runner.step(turn)
                except Unscorable:
                    unscored.add(runner)
        left_out = unscored | skipped
        batch = [[one] for alike in batch for one in alike if not one.over and one not in left_out]
        seed += 1
    found = []
    for question, group in zip(questions, groups, strict=True):
        episodes = tuple(one.episode(version) for one in group if one not in left_out)
        is_skipped = skipped.issuperset(group)
        missing = 0 if is_skipped else count - len(episodes)
        found.append(RolloutGroup(question, episodes, tasks.rules, missing, skipped=is_skipped))
        if is_skipped:
            _name_once(question, tasks, limit)
    return found


def _name_once(question: Question, tasks: TaskSet, limit: int) -> None:
    if question.hash not in tasks.too_long and len(tasks.too_long) < _MOST_NAMED:
        tasks.too_long.add(question.hash)
        log.warning(
            "Skipping %s: with %d tokens for its answer, it is too long for this model.%s",
            *(
                tasks.place(question),
                limit,
                " Others will only be counted." * (len(tasks.too_long) == _MOST_NAMED),
            ),
        )
