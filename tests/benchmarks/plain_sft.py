"""The baseline for task files: LoRA fine-tuning in a plain peft loop, against swarmnode at equal CPU time.

    python -m tests.benchmarks.plain_sft TRAIN.jsonl TEST.jsonl --seconds 300 --rate 1.5e-3
    python -m tests.benchmarks.plain_sft TRAIN.jsonl TEST.jsonl --seconds 300 --swarmnode

Rows have a `question` and an `answer`, which is text or JSON. Each side gets one thread, and its whole
process counts from the start. Both are scored alike, on greedy replies to the first test rows.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer


def read_rows(path):
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [(row["question"], row["answer"]) for row in rows]


def as_chat(tokenizer, question):
    messages = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def train_plainly(given):
    """Returns the model, its tokenizer and the CPU seconds. The rate warms up, and then falls to 0."""
    torch.manual_seed(given.seed)
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    model = AutoModelForCausalLM.from_pretrained(given.model, dtype=getattr(torch, given.dtype))
    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], weight_decay=0)
    rows = read_rows(given.train)
    random.Random(given.seed).shuffle(rows)
    rows, steps = cycle(rows), 0
    while (progress := time.process_time() / given.seconds) < 1:
        steps += 1
        optimizer.param_groups[0]["lr"] = given.rate * min(steps / 8, 1) * (1 - progress)
        pairs = []
        for question, answer in islice(rows, 4):
            reply = (answer if isinstance(answer, str) else json.dumps(answer)) + tokenizer.eos_token
            pairs.append([tokenizer.encode(text) for text in (as_chat(tokenizer, question), reply)])
        batch = tokenizer.pad(
            {"input_ids": [a + b for a, b in pairs]}, padding_side="right", return_tensors="pt"
        )
        labels = torch.full_like(batch.input_ids, -100)
        for row, (prompt, reply) in enumerate(pairs):
            labels[row, len(prompt) : len(prompt) + len(reply)] = torch.tensor(reply)
        model(**batch, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    print(f"{4 * steps} rows")
    return model.merge_and_unload(), tokenizer, time.process_time()


def train_with_swarmnode(given, folder):
    """Runs `swarmnode join` until its processes have used the CPU seconds, and loads its export."""
    command, home = [sys.executable, "-m", "swarmnode"], ["--home", folder / "home"]
    flags = [
        "--tasks",
        given.train,
        "--model",
        given.model,
        "--threads",
        1,
        "--seed",
        given.seed,
        *given.flags,
    ]
    node = psutil.Popen(map(str, [*command, "join", *home, *flags]))
    seconds = 0
    while seconds < given.seconds:
        assert node.poll() is None, "the node ended early"
        time.sleep(0.5)
        with suppress(psutil.NoSuchProcess):
            seconds = sum(sum(one.cpu_times()[:4]) for one in (node, *node.children(recursive=True)))
    node.send_signal(signal.SIGINT)
    node.wait()
    subprocess.run([*command, "export", folder / "out", *home], check=True)
    model = AutoModelForCausalLM.from_pretrained(folder / "out", dtype=getattr(torch, given.dtype))
    return model, AutoTokenizer.from_pretrained(folder / "out"), seconds


def accuracy(model, tokenizer, rows):
    """The share of exactly right replies to an ordinary chat call."""
    right, rows = 0, sorted(rows, key=lambda row: len(row[0]))
    for start in range(0, len(rows), 25):
        batch = rows[start : start + 25]
        prompts = [as_chat(tokenizer, question) for question, _ in batch]
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        outputs = model.generate(**inputs, max_new_tokens=80, do_sample=False)[:, inputs.input_ids.shape[1] :]
        for reply, (_, answer) in zip(
            tokenizer.batch_decode(outputs, skip_special_tokens=True), batch, strict=True
        ):
            with suppress(ValueError):
                right += (reply.strip() if isinstance(answer, str) else json.loads(reply)) == answer
    return right / len(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--swarmnode", action="store_true", help="other flags are passed to `join`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rate", type=float, default=1.5e-3, help="the plain loop's peak learning rate")
    parser.add_argument(
        "--dtype", default="bfloat16", help="the plain loop's; use float32 on a CPU without bf16"
    )
    parser.add_argument("--rows", type=int, default=200, help="test rows")
    parser.add_argument("--seed", type=int, default=0)
    given, flags = parser.parse_known_args()
    given.flags = flags
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        trained = train_with_swarmnode(given, Path(folder)) if given.swarmnode else train_plainly(given)
        model, tokenizer, seconds = trained
        right = accuracy(model.eval(), tokenizer, read_rows(given.test)[: given.rows])
    print(f"Right: {right:.1%} after {seconds:.0f} CPU seconds")


if __name__ == "__main__":
    main()
