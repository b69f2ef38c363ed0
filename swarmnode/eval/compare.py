"""Compares a home's trained model with its base model, on held-out questions or every row of a file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from swarmnode.config.settings import Settings
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import Accuracy, Comparison, Scores, pass_at, summarise
from swarmnode.eval.labels import LabelReport, given_answer, label_reports
from swarmnode.eval.questions import choose_questions
from swarmnode.inference.rollout import rollout
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.storage.checkpoints import WEIGHTS, Checkpoints
from swarmnode.storage.files import FORMAT, json_line
from swarmnode.storage.home import Home
from swarmnode.storage.output import drafting, require_new
from swarmnode.types import Question, SampledGroup

log = logging.getLogger(__name__)

Answers = dict[str, list[SampledGroup]]  # for "sampled" and "greedy", each question's group


class Evaluation(Comparison):
    format: int
    model: str
    round: int
    pass_at: dict[str, dict[str, Accuracy]]  # `pass_at`, `cut_off`, `unanswered`: by "base" and "trained"
    cut_off: dict[str, float]
    unanswered: dict[str, float]
    by_label: dict[str, LabelReport]  # by task, for greedy replies
    skipped: int
    trained_on: int


@dataclass(frozen=True)
class EvalOptions:
    questions: int = 50
    samples: int = 4
    every_row: bool = False
    greedy: bool = False
    save: Path | None = None


def compare_with_base(settings: Settings, asking: EvalOptions) -> Evaluation:
    if min(asking.questions, asking.samples) < 1:
        raise SwarmnodeError("--questions and --samples must each be at least 1.")
    if asking.save and (asking.save.exists() or not asking.save.parent.is_dir()):
        raise SwarmnodeError(
            f"--save needs a new file in a folder that exists, and {asking.save} is not one."
        )
    if asking.save:
        require_new(asking.save.parent, [asking.save.name])
    home, samples = Home(settings.home), 1 if asking.greedy else asking.samples
    profile = home.trained_profile()
    tasks, questions, trained_on = choose_questions(
        settings, home, None if asking.every_row else asking.questions
    )
    limit = settings.max_new_tokens or profile.max_new_tokens
    source = locate(profile.model, profile.revision)
    from swarmnode.trainer.policy import load_policy

    trained_as = {"tuning": profile.tuning, "lora_rank": profile.lora_rank, "max_new_tokens": limit}
    settings = settings.model_copy(update=trained_as | {"group_size": min(samples, 2), "sampler": "builtin"})
    work = Workload.of(settings, tasks.manifest, max(map(tasks.prompt_length, questions)), tasks.max_turns)
    if earlier := Checkpoints(home.checkpoints).latest():
        work = work._replace(saved_weights=earlier.folder / WEIGHTS)
    policy = load_policy(source, settings, work, 0, log.debug)

    def ask() -> Answers:
        modes = {"greedy": 1} if asking.greedy else {"sampled": samples, "greedy": 1}
        return {
            mode: rollout(policy.sampler, tasks, questions, count, limit, seed=0, greedy=mode == "greedy")
            for mode, count in modes.items()
        }

    kind = "questions" if asking.every_row else "held-out questions"
    log.info("Asking the base model %d %s.", len(questions), kind)
    models = dict.fromkeys(("base", "trained"), ask())
    # Looked up again, because a running node may have replaced the checkpoint in the meantime.
    if checkpoint := Checkpoints(home.checkpoints).latest():
        policy.trainer.load(checkpoint.folder, with_optimizer=False)
        log.info("Asking the model of round %d.", checkpoint.round)
        models["trained"] = ask()
    else:
        log.warning("There is no checkpoint yet, so the trained model is the base model.")
    if asking.save:
        _save(models, tasks, asking.save)
    skipped, scored = _scored(models)
    first = {
        name: [next(iter(answers.values()))[place] for place in scored] for name, answers in models.items()
    }
    episodes = {
        name: [episode for group in groups for episode in group.episodes] for name, groups in first.items()
    }

    def scores(answers: Answers) -> Scores:
        return {mode: [fmean(groups[place].rewards) for place in scored] for mode, groups in answers.items()}

    has_successes = all(tasks.has_successes(question.task) for question in questions)
    return {
        "format": FORMAT,
        "model": profile.model,
        "round": checkpoint.round if checkpoint else 0,
        **summarise([questions[place] for place in scored], samples, *map(scores, models.values())),
        "pass_at": {name: pass_at(groups, samples) for name, groups in first.items() if has_successes},
        "cut_off": {name: fmean(episode.truncated for episode in found) for name, found in episodes.items()},
        "unanswered": {
            name: fmean(
                not episode.truncated
                and tasks.task(episode.question.task).has_plain_answers
                and not given_answer(episode, tasks)
                for episode in found
            )
            for name, found in episodes.items()
        },
        "by_label": label_reports(tasks, *([one["greedy"][at] for at in scored] for one in models.values())),
        "skipped": skipped,
        "trained_on": trained_on,
    }


def _scored(models: dict[str, Answers]) -> tuple[int, Sequence[int]]:
    """Returns (how many questions were too long, the indices of questions scored in every model and mode)."""
    tries = list(zip(*(groups for answers in models.values() for groups in answers.values()), strict=True))
    skipped = sum(groups[0].skipped for groups in tries)
    scored = [place for place, groups in enumerate(tries) if all(group.episodes for group in groups)]
    if skipped == len(tries):
        raise SwarmnodeError("Every question is too long for this model. Lower --max-new-tokens.")
    if not scored:
        raise SwarmnodeError("No held-out question could be scored. Repair the task's scorer.")
    if skipped:
        log.warning("%d questions are too long for this model, and are left out.", skipped)
    if unscored := len(tries) - skipped - len(scored):
        log.warning("%d questions could not be scored, and are left out.", unscored)
    return skipped, scored


def _save(models: dict[str, Answers], tasks: TaskSet, path: Path) -> None:
    def about(question: Question) -> dict[str, object]:
        fields = {
            "task": question.task,
            "row": question.seed,
            "question": question.text,
            "answer": question.answer,
        }
        if isinstance(task := tasks.task(question.task), FileTask):
            fields["file"], fields["row"] = task.source_row(question)
        return fields

    lines = (
        {"model": name, "mode": mode, **about(episode.question)}
        | {"completion": [turn.text for turn in episode.turns] if len(episode.turns) > 1 else episode.text}
        | {"finished": episode.turns[-1].finished, "reward": episode.reward}
        for name, answers in models.items()
        for mode, groups in answers.items()
        for group in groups
        for episode in group.episodes
    )
    with drafting(path.parent) as draft:
        (draft / path.name).write_bytes(b"".join(map(json_line, lines)))
