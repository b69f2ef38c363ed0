"""Compares a real Ollama's greedy answers with those of transformers, on an export.

python -m tests.benchmarks.ollama OLLAMA_PROGRAM EXPORT

It starts its own server on loopback. Ten prompts are the swarm's, and ten are chat, some of several turns.
"""

import os
import socket
import subprocess
import sys
import tempfile

import httpx
from transformers import AutoModelForCausalLM, AutoTokenizer

from swarmnode.envs.taskset import TaskSet
from tests.support.processes import wait_for
from tests.support.swarms import STARTER

TOKENS = 24
CHATS = [
    ["What is the capital of France?"],
    ["Name three colours."],
    ["Write one line about rain."],
    ["Who wrote Hamlet?"],
    ["Translate 'good morning' into Spanish."],
    ["Why is the sky blue?"],
    ["My name is Ada.", "Hello, Ada!", "What is my name?"],
    ["What is 2 + 2?", "4", "And twice that?"],
]


def conversations():
    tasks = TaskSet(STARTER)
    chats = [[tasks.format.ask(one)] for one in tasks.held_out(2)[:10]] + CHATS
    found = [
        [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(one)]
        for one in chats
    ]
    return found + [[{"role": "system", "content": "Be brief."}, *one] for one in (found[10], found[-1])]


def main(program, folder):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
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
            subprocess.run([program, "create", "mine"], cwd=folder, env=env, check=True, capture_output=True)
            same = ended = 0
            for messages in conversations():
                given = tokenizer.apply_chat_template(
                    messages, add_generation_prompt=True, return_tensors="pt"
                )
                tokens = model.generate(**given, max_new_tokens=TOKENS, do_sample=False)[
                    0, given.input_ids.shape[1] :
                ]
                options = {"temperature": 0, "num_predict": TOKENS, "num_thread": 1}
                asked = {"model": "mine", "messages": messages, "stream": False, "options": options}
                reply = httpx.post(f"http://{host}/api/chat", json=asked, timeout=300, trust_env=False).json()
                ours, theirs = tokenizer.decode(tokens, skip_special_tokens=True), reply["message"]["content"]
                same, ended = same + (ours.strip() == theirs.strip()), ended + (len(tokens) < TOKENS)
                print(
                    given.input_ids.shape[1], reply["prompt_eval_count"], repr(ours), repr(theirs), flush=True
                )
            print(f"{same} of 20 are the same. Plain generate() ended {ended} within {TOKENS} tokens.")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
