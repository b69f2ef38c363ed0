"""Sorts a round's replies by why they earned what they did, and keeps one example of each cause."""

import re
from collections.abc import Sequence

from swarmnode.data.answers.final_answers import final_answer
from swarmnode.data.answers.markup import after_thinking
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.quick_check import shortened
from swarmnode.storage.records import ExampleReply, ReplyCause
from swarmnode.types import Episode, RolloutGroup

_CHARACTERS = 400


def example_replies(groups: Sequence[RolloutGroup], tasks: TaskSet) -> list[ExampleReply]:
    examples: dict[ReplyCause, ExampleReply] = {}
    for episode in (episode for group in groups for episode in group.episodes):
        if (cause := cause_of(episode, tasks)) in examples:
            examples[cause].count += 1
            continue
        question, task = episode.question, tasks.task(episode.question.task)
        examples[cause] = ExampleReply(
            cause=cause,
            question=shortened(question.text, _CHARACTERS),
            text=shortened(episode.text, _CHARACTERS),
            expected=shortened(question.answer, _CHARACTERS) if task.has_plain_answers else None,
            is_from_file=isinstance(task, FileTask),
        )
    return list(examples.values())


def cause_of(episode: Episode, tasks: TaskSet) -> ReplyCause:
    """The likely cause. It reads only the text, since a task's own scorer may be slow or cost money."""
    task, text = tasks.task(episode.question.task), episode.turns[-1].text
    if task.has_successes and episode.reward >= 1:
        return "right"
    if episode.truncated:
        return "cut_off"
    if not task.has_successes:
        return "same_reward"
    if not task.has_plain_answers:
        return "wrong_answer"
    given = tasks.format.extract(text if tasks.format.thinking else after_thinking(text))
    if _ends_with(episode.question.answer, text if given is None else given):
        return "wrong_format"
    return "wrong_answer" if given and given.strip() else "no_answer"


def _ends_with(answer: str, text: str) -> bool:
    """Whether the text's last words, or its marked final answer, are the true answer."""
    ending = re.compile(rf"(?<![\w.,/-]){re.escape(answer)}\W*$", re.IGNORECASE)
    return bool(answer) and any(ending.search(one) for one in (text, final_answer(text) or ""))
