"""The CPU seconds of each command, from the command line and from Python, beside what a user would write.

    python -m tests.benchmarks.commands TRAIN.jsonl TEST.jsonl [--ollama PROGRAM --gguf FILE] [--jobs JOB...]

Rows have `question` and `answer`. Every figure is of a whole process and its children, on one thread, unless
its name says otherwise. FILE is the same model for llama.cpp, in bf16. Run this on a quiet machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.lab import LOOPBACK
from tests.support.processes import read_metrics

ROWS = {"small": 20, "large": 600}
QUIET = ["--threads", 1, "--listen", LOOPBACK, "--no-local-discovery", "--priority", "normal", "--seed", 0]
STORY, CHAT_TOKENS = "Write a long story about a lighthouse keeper.", 128


def timed(*words):
    """Runs Python. Returns its CPU seconds, and what it printed."""
    before, variables = os.times(), os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *map(str, words)], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return sum(os.times()[2:4]) - sum(before[2:4]), done.stdout


def command(*words):
    return timed("-m", "swarmnode", *words)[0]


def function(name, **arguments):
    call = f"import json, sys, swarmnode; swarmnode.{name}(**json.loads(sys.argv[1]))"
    return timed("-c", call, json.dumps(arguments, default=str))[0]


def peer(*words):
    return timed("-m", "tests.benchmarks.command_peers", *words)


def show(job, ours, from_python=None, theirs=None):
    cells = ("" if one is None else f"{one:.1f}" for one in (ours, from_python, theirs))
    print(f"{job:46}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def in_rounds(home):
    return sum(line["cpu_seconds"] for line in read_metrics(home))


def start_up(given, folder):
    ours, python = folder / "started", folder / "started-in-python"
    settings = {"threads": 1, "listen": [LOOPBACK], "local_discovery": False, "priority": "normal"}
    show(
        "join, outside its rounds",
        command("join", "--model", given.model, "--rounds", 1, "--home", ours, *QUIET) - in_rounds(ours),
        function("join", model=given.model, rounds=1, home=python, **settings) - in_rounds(python),
        peer("start", given.model)[0],
    )


def four_bits(given, folder):
    for name in ("none", "4bit"):
        flags = ["--model", given.model, "--rounds", 4, "--quantize", name, "--eval-every", 0]
        command("join", *flags, "--home", folder / name, *QUIET)
        show(f"a round of `starter`, with --quantize {name}", in_rounds(folder / name) / 4)


def trained_model(given, folder):
    home, merged, adapter = folder / "trained", folder / "merged", folder / "adapter"
    command(
        "join",
        "--model",
        given.model,
        "--tasks",
        given.train,
        "--rounds",
        4,
        "--eval-every",
        0,
        "--home",
        home,
        *QUIET,
    )
    rows = sum(line["answers_used"] for line in read_metrics(home))
    show(
        f"imitating {rows} rows, without start-up",
        in_rounds(home),
        None,
        float(peer("imitate", given.model, given.train, rows)[1]),
    )
    command("export", adapter, "--adapter", "--home", home)
    show(
        "export",
        command("export", merged, "--home", home),
        function("export", out=folder / "merged-in-python", home=home),
        peer("export", given.model, adapter, folder / "merged-by-peft")[0],
    )
    limit = json.loads((merged / "swarmnode_prompt.json").read_text())["max_new_tokens"]
    for size, count in ROWS.items():
        file = first_rows(given.test, count, folder)
        theirs, common = peer("generate", merged, file, limit)[0], ["--home", home, "--threads", 1]
        show(
            f"predict, {count} rows",
            command("predict", file, folder / f"{size}-out.jsonl", *common),
            function("predict", questions=file, out=folder / f"{size}-python.jsonl", home=home, threads=1),
            theirs,
        )
        asking = ["eval", "--tasks", file, "--all", "--greedy", *common]
        show(f"eval of both models, {count} rows", command(*asking))
        again = function("evaluate", tasks=file, all=True, greedy=True, home=home, threads=1)
        show(f"eval again, {count} rows", command(*asking), again, theirs)


def importing(given, folder):
    rows = list(map(json.loads, given.train.read_text(encoding="utf-8").splitlines()))
    for copies in (1, 100):
        with (file := folder / f"rows-{copies}.jsonl").open("w") as out:
            for copy in range(copies):
                out.writelines(
                    json.dumps(row | {"question": f"{row['question']} ({copy})"}) + "\n" for row in rows
                )
        ours = command("create", "rows", "--tasks", file, "--home", folder / file.stem)
        show(f"importing {copies * len(rows)} rows", ours, None, peer("read", file, folder / "cache")[0])


def swarm_results(given, folder):
    """`dataset` has no peer. The leaderboard's is a `generate` for each of the two models."""
    from swarmnode.envs.dice import Dice
    from tests.handover.test_dataset import ADA, Club

    files = "--tasks", given.train, "--test-tasks", given.test
    club, kept = Club(folder / "club", *files), 0
    for groups in (20, 3000):
        for question in club.tasks.draw(Dice(groups), groups - kept):
            club.keep(ADA, question, [f" {question.answer}"], *([f" {number}"] for number in range(7)))
        out, kept = folder / f"data-{groups}", groups
        show(f"dataset, {8 * groups} episodes", command("dataset", out, "--home", club.home.path))
    home, merged = ["--home", club.home.path], folder / "member-merged"
    command("join", "--model", given.model, "--rounds", 4, "--eval-every", 0, "--publish", *home, *QUIET)
    command("export", merged, *home)
    limit = json.loads((merged / "swarmnode_prompt.json").read_text())["max_new_tokens"]
    for count in ROWS.values():
        file = first_rows(given.test, count, folder)
        theirs = sum(peer("generate", model, file, limit)[0] for model in (given.model, merged))
        ours = command("leaderboard", "--questions", count, "--samples", 1, *home, *QUIET[:5])
        show(f"leaderboard of one adapter, {count} rows", ours, None, theirs)


def first_rows(file, count, folder):
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True)[:count]
    assert len(lines) == count, f"{file} needs {count} rows"
    (out := folder / f"first-{count}.jsonl").write_text("".join(lines), encoding="utf-8")
    return out


def chat(given, folder):
    from swarmnode.config.settings import Settings
    from swarmnode.eval.weights import Weights
    from swarmnode.handover.chat import Chat
    from swarmnode.model.source import locate
    from tests.benchmarks.ollama import ask, serving

    def ours(session):
        times = []
        session.reset()
        session.say(STORY, False, lambda _: times.append(time.perf_counter()))
        return (len(times) - 2) / (times[-1] - times[1])

    def theirs(url, threads):
        reply = ask(url, STORY, CHAT_TOKENS, threads)
        return reply["eval_count"] / reply["eval_duration"] * 1e9

    (folder / "Modelfile").write_text(f"FROM {given.gguf.resolve()}")
    with serving(given.ollama, folder / "Modelfile") as url:
        for threads in (1, 2):
            session = Chat(Weights(locate(given.model), 16), Settings(threads=threads), CHAT_TOKENS, 0, False)
            rates = [(ours(session), theirs(url, threads)) for _ in range(3)]
            best = [max(side) for side in zip(*rates, strict=True)]
            show(f"chat on {threads} threads, in tokens a second", best[0], None, best[1])


def main():
    jobs = {job.__name__: job for job in (start_up, four_bits, trained_model, importing, swarm_results, chat)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--ollama", metavar="PROGRAM")
    parser.add_argument("--gguf", type=Path, metavar="FILE")
    given = parser.parse_args()
    if "chat" in given.jobs and not (given.ollama and given.gguf):
        print("chat is left out: it needs --ollama and --gguf.")
        given.jobs.remove("chat")
    timed("-c", "from swarmnode.model.kernels.compiled import is_built; is_built()")
    print(f"{'':46}{'command':>10}{'Python':>10}{'peer':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name in given.jobs:
            jobs[name](given, Path(folder))


if __name__ == "__main__":
    main()
