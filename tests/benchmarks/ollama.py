"""Compares a real Ollama's greedy answers with those of transformers, on an export.

    python -m tests.benchmarks.ollama OLLAMA_PROGRAM EXPORT SAVED.jsonl

SAVED.jsonl is from `swarmnode eval --greedy --save`, on a file of labels. Each program gets the bare
questions in an ordinary chat call. The benchmark starts its own Ollama server on loopback.
docs/results.md has the result, with Ollama 0.24.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.processes import wait_for

TOKENS = 24


@contextmanager
def serving(program, modelfile):
    """Runs Ollama on loopback with the model "mine", and yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        server = subprocess.Popen(
            [program, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            wait_for(
                lambda: not subprocess.run([program, "list"], env=env, capture_output=True).returncode,
                pause=1,
            )
            subprocess.run(
                [program, "create", "mine", "-f", modelfile], env=env, check=True, capture_output=True
            )
            yield f"http://{host}"
        finally:
            server.terminate()
            server.wait()


def ask(url, text, tokens, threads=1):
    options = {"temperature": 0, "num_predict": tokens, "num_thread": threads}
    asked = {
        "model": "mine",
        "messages": [{"role": "user", "content": text}],
        "stream": False,
        "options": options,
    }
    return httpx.post(f"{url}/api/chat", json=asked, timeout=300, trust_env=False).json()


def main(program, folder, saved):
    rows = [row for row in map(json.loads, Path(saved).read_text().splitlines()) if row["model"] == "trained"]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    counts = Counter()
    with serving(program, Path(folder, "Modelfile")) as url:
        for row in rows:
            messages = [{"role": "user", "content": row["question"]}]
            given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
            tokens = model.generate(**given, max_new_tokens=TOKENS, do_sample=False)[
                0, given.input_ids.shape[1] :
            ]
            ours = tokenizer.decode(tokens, skip_special_tokens=True)
            theirs = ask(url, row["question"], TOKENS)["message"]["content"]
            for name, text in {"eval": row["completion"], "transformers": ours, "Ollama": theirs}.items():
                counts[f"right in {name}"] += text.strip() == row["answer"]
                counts[f"as eval's in {name}"] += text.strip() == row["completion"].strip()
    for name, count in sorted(counts.items()):
        print(f"{count} of {len(rows)} replies are {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
