"""How many of a real judge's replies give a verdict, and how it scores right and wrong solutions.

    python -m tests.benchmarks.judge OLLAMA_PROGRAM MODEL.gguf GSM8K.jsonl [--rows 20]

It starts its own Ollama on loopback. Each question is judged with its own solution, and with the next one's.

Result: SmolLM2-360M-Instruct gave a verdict in 40 of 40 replies. So small a judge is of little use, though:
its mean score was 8.9 out of 10 for right solutions, and 7.8 for wrong ones.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean

from tests.benchmarks.ollama import serving
from tests.support.processes import succeed

RUBRIC = (
    "Give 10 if the answer solves the question and agrees with the reference answer, and 0 if it does not."
)
CHATML = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


def main(given):
    rows = list(map(json.loads, given.file.read_text().splitlines()))[: given.rows]
    replies = [
        {"row": number, "completion": rows[(number + shift) % len(rows)]["answer"]}
        for shift in (0, 1)
        for number in range(len(rows))
    ]
    with tempfile.TemporaryDirectory() as name:
        files = {
            "Modelfile": f'FROM {given.gguf.resolve()}\nTEMPLATE """{CHATML}"""\nPARAMETER num_thread 1',
            "rubric.txt": RUBRIC,
            "rows.jsonl": "\n".join(map(json.dumps, rows)),
            "replies.jsonl": "\n".join(map(json.dumps, replies)),
        }
        modelfile, rubric, *scored = (Path(name, file) for file in files)
        for file, text in files.items():
            Path(name, file).write_text(text)
        with serving(given.ollama, modelfile) as url:
            flags = "--rubric", rubric, "--judge", f"{url}/v1", "--json"
            scores = json.loads(succeed("tasks", "score", *scored, *flags))["scores"]
    print(f"{len(scores) - scores.count(None)} of {len(scores)} replies gave a verdict.")
    for kind, found in ("Right", scores[: len(rows)]), ("Wrong", scores[len(rows) :]):
        print(f"{kind} solutions got {fmean([one for one in found if one is not None] or [0]):.2f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ollama")
    parser.add_argument("gguf", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=20)
    main(parser.parse_args())
