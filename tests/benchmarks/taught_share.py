"""What share of honest solutions' tokens the guards still teach, when a stranger sends them.

    python -m tests.benchmarks.taught_share gsm8k_train.jsonl
    python -m tests.benchmarks.taught_share gsm8k_model_solutions.jsonl --writer 175b_verification

The files are those of openai/grade-school-math. All solutions pass the guards in turn, so that these know
what recurs, and the last ones are measured under the untrained model.

Results for GSM8K (Cobbe et al. 2021), on the last 100 solutions, under SmolLM2-135M-Instruct:

    Written by    Solutions  Tokens kept  Tokens taught  Equals signs  Of those, taught
    People              400        94.7%          84.7%           359               336
    A 175B model        278        94.8%          89.8%           311               304
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from itertools import compress, islice
from pathlib import Path

import torch

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.taskset import TaskSet
from swarmnode.guards.text_guards import TextGuards
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.storage.home import Home
from swarmnode.swarm.organising.rules import manifest_for
from swarmnode.trainer.objective import guard_mask
from swarmnode.trainer.packing import tokenise
from swarmnode.trainer.policy import load_policy
from swarmnode.types import Turn, WeightedEpisode


def solutions(path: Path, writer: str | None) -> Iterator[tuple[str, str, str]]:
    """The question, steps and answer of each right one, without the data set's calculator notes."""
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        if not writer or row[writer]["is_correct"]:
            text = re.sub("<<.*?>>", "", row[writer]["solution"] if writer else row["answer"])
            steps, _, last = text.rpartition("\n")
            yield row["question"], steps + "\n", last.split()[-1].replace(",", "")


def task_set(rows: list[tuple[str, str, str]], folder: Path) -> TaskSet:
    file, store = folder / "sums.jsonl", Home(folder / "home").store
    file.write_text(
        "".join(json.dumps({"question": text, "answer": answer}) + "\n" for text, _, answer in rows)
    )
    entries = entries_for([str(file)], Settings(), store)
    return TaskSet(manifest_for("sums", bytes(16), entries, {"answer_format": "reasoning"}, store), (), store)


def guarded(rows: list[tuple[str, str, str]], tasks: TaskSet) -> Iterator[tuple[WeightedEpisode, ...]]:
    """Each solution as it was sent, and as the guards leave it."""
    guards, (entry,) = TextGuards(Settings()), tasks.drawn
    for number, (_, steps, answer) in enumerate(rows):
        runner = tasks.start(tasks.task(entry.id).question(entry.levels[0], number))
        runner.step(Turn(steps + tasks.format.write(answer), True))
        sent = WeightedEpisode(runner.episode(), 1.0, "stranger", is_demonstration=True)
        assert sent.episode.reward == 1, sent
        yield sent, *guards.guard([sent], tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--writer", help="a model's column; without it, the people's `answer`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--solutions", type=int, default=400)
    parser.add_argument("--measured", type=int, default=100)
    given = parser.parse_args()
    rows = list(islice(solutions(given.path, given.writer), given.solutions))
    with tempfile.TemporaryDirectory() as folder:
        pairs = list(guarded(rows, task_set(rows, Path(folder))))[-given.measured :]
    policy = load_policy(locate(given.model), Settings(threads=1), Workload(512), 0, print)
    sent_tokens = kept_tokens = taught_tokens = 0
    sent_sums = taught_sums = 0
    for pair in pairs:
        sent, kept = (tokenise(policy.model.chat, one) for one in pair)
        assert sent and kept
        with torch.no_grad(), policy.runner.active():
            taught = list(compress(kept.targets, ~guard_mask([kept], [policy.runner.logprobs([kept])])))
        # Respelling a sum can add tokens, which must not make up for others that are lost.
        sent_tokens += len(sent.targets)
        kept_tokens += min(len(kept.targets), len(sent.targets))
        taught_tokens += min(len(taught), len(sent.targets))
        sent_sums += pair[0].episode.text.count("=")
        taught_sums += policy.model.chat.tokenizer.decode(taught).count("=")
    print(f"The last {len(pairs)} of {len(rows)} solutions have {sent_tokens} tokens.")
    print(f"Kept: {kept_tokens / sent_tokens:.1%}. Taught: {taught_tokens / sent_tokens:.1%}.")
    print(f"Equals signs taught: {taught_sums} of {sent_sums}.")


if __name__ == "__main__":
    main()
