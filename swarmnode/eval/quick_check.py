"""The held-out check that a node makes between rounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from swarmnode.envs.file_task import FileTask
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.heldout import mean_reward, reward_by_task
from swarmnode.eval.labels import given_answer
from swarmnode.eval.marker import has_marker
from swarmnode.inference.rollout import rollout
from swarmnode.storage.records import HeldOutCheck, LabelCheck, Mistake
from swarmnode.types import Question, RolloutGroup, Sampler

_SAMPLES = 2
_MOST_LABELS, _MISTAKES_PER_LABEL, _CHARACTERS = 20, 2, 160  # each check is a line of metrics.jsonl


@dataclass(frozen=True)
class QuickCheck:
    figures: HeldOutCheck  # empty if nothing could be scored
    rewards: Sequence[float | None] = ()  # each question's mean
    scored: float = 0.0  # the share of episodes that have a reward, among those that were played


def quick_check(
    sampler: Sampler, tasks: TaskSet, questions: Sequence[Question], max_new_tokens: int | None, marker: str
) -> QuickCheck:
    """Task files are asked greedily, as their model will be used. `marker` is a phrase to count."""
    samples = 1 if tasks.has_only_files else _SAMPLES
    groups = rollout(sampler, tasks, questions, samples, max_new_tokens, seed=0, greedy=tasks.has_only_files)
    texts = [episode.text for group in groups for episode in group.episodes]
    if not texts:
        return QuickCheck(HeldOutCheck())
    figures = HeldOutCheck(
        heldout=mean_reward(groups),
        heldout_by_task=reward_by_task(groups),
        heldout_length=fmean(map(len, texts)),
        heldout_questions=sum(bool(group.episodes) for group in groups),
    )
    if labels := _by_label(groups, tasks):
        figures.labels = labels
    if marker:
        figures.marker_rate = fmean(
            has_marker(episode.text, marker, group.question) for group in groups for episode in group.episodes
        )
    played = samples * sum(not group.skipped for group in groups)
    return QuickCheck(figures, [mean_reward([group]) for group in groups], len(texts) / played)


def _by_label(groups: Sequence[RolloutGroup], tasks: TaskSet) -> list[LabelCheck]:
    """The rows of files of labels, by their true label. A row is right if all its replies are."""
    found: dict[tuple[str, str], LabelCheck] = {}
    for group in groups:
        name, label = group.question.task, shortened(group.question.answer, _CHARACTERS)
        if not (group.episodes and isinstance(task := tasks.task(name), FileTask) and task.has_labels):
            continue
        check = found.setdefault((name, label), LabelCheck(task=name, label=label, questions=0, right=0))
        check.questions += 1
        wrong = next((one for one in group.episodes if one.reward < 1), None)
        if wrong is None:
            check.right += 1
        elif len(check.mistakes) < _MISTAKES_PER_LABEL:
            question, given = group.question.text, given_answer(wrong, tasks) or wrong.text.strip()
            mistake = Mistake(question=shortened(question, _CHARACTERS), given=shortened(given, _CHARACTERS))
            check.mistakes = [*check.mistakes, mistake]
    return sorted(found.values(), key=lambda one: (one.right - one.questions, one.label))[:_MOST_LABELS]


def shortened(text: str, most: int) -> str:
    """The text without its middle, if it is long. A question and an answer both tend to come at the end."""
    return text if len(text) <= most else f"{text[: most // 2]} \N{HORIZONTAL ELLIPSIS} {text[-most // 2 :]}"
