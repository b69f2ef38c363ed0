"""Running a sampler in environments, turn by turn, until every episode is over."""

from collections.abc import Sequence

from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import Unscorable
from swarmnode.types import Question, RolloutGroup, Sampler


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
    batch = groups  # of episodes with the same prompt: whole groups at first, and then each alone
    while batch:
        prompts = [alike[0].next_prompt() for alike in batch]
        for alike, turns in zip(
            batch, sampler.sample(prompts, len(batch[0]), limit, seed, greedy), strict=True
        ):
            for runner, turn in zip(alike, turns, strict=True):
                try:
                    runner.step(turn)
                except Unscorable:
                    unscored.add(runner)
        batch = [[one] for alike in batch for one in alike if not one.over and one not in unscored]
        seed += 1
    scored = [tuple(one.episode(version) for one in group if one not in unscored) for group in groups]
    return [
        RolloutGroup(question, episodes, tasks.rules, count - len(episodes))
        for question, episodes in zip(questions, scored, strict=True)
    ]
