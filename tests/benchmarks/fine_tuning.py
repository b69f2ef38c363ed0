"""swarmnode against LoRA fine-tuning in a plain peft loop and in TRL, at a given CPU time.

    python -m tests.benchmarks.fine_tuning swarmnode TRAIN.jsonl TEST.jsonl --seconds 300
    python -m tests.benchmarks.fine_tuning peft TRAIN.jsonl TEST.jsonl --seconds 600 --rate 1.5e-3
    python -m tests.benchmarks.fine_tuning trl TRAIN.jsonl TEST.jsonl --seconds 600 --rate 1.5e-3

Rows have `question` and `answer`, or `text` and `category`. An answer is text or JSON. Each side gets one
thread, and its whole process counts from the start. Each writes a merged model, which transformers loads and
asks the bare test questions greedily. TRL needs the `bench` extra.

Method: a rank-16 LoRA of SmolLM2-135M-Instruct, on an AMD EPYC with bf16 whose other core was busy. The loop
takes four rows a step in bf16, and its rate falls to 0 as its time ends. Its peak rate is the best of several
on 200 other test rows: 1.5e-3 for Banking77 and 2e-3 for SNIPS. TRL has the loop's batch, rates and schedule.
swarmnode's optimiser, rate and batch were tuned on these two training files. docs/benchmarks.md has the
means.

    Data       Trained by  Seed 1  Seed 2  Seed 3
    Banking77   swarmnode   83.5%   82.5%   78.8%
    Banking77        peft   70.8%   69.5%   74.8%
    SNIPS       swarmnode   48.2%   53.8%   49.5%
    SNIPS            peft   52.0%   43.2%   42.0%

With SmolLM2-360M-Instruct, the same defaults reach 76.5% on 200 Banking77 rows in 296 CPU seconds, which is
half a pass over the rows.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}
ROWS_PER_STEP = 4
SECONDS_BESIDE_TRAINING = 8  # swarmnode's network processes and its export, which --minutes does not count


def read_rows(path):
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [
        (row["question"], row["answer"]) if "answer" in row else (row["text"], row["category"])
        for row in rows
    ]


def as_text(answer):
    return answer if isinstance(answer, str) else json.dumps(answer)


def learning_rate(given, step):
    """It warms up for eight steps, and falls to 0 as the time runs out."""
    return given.rate * min(step / 8, 1) * max(0, 1 - time.process_time() / given.seconds)


def as_chat(tokenizer, question):
    messages = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def train_with_peft(given, out):
    """Like the other two, it writes the model to `out` and returns the CPU seconds."""
    torch.manual_seed(given.seed)
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    model = AutoModelForCausalLM.from_pretrained(given.model, dtype=getattr(torch, given.dtype))
    model = get_peft_model(model, LoraConfig(**LORA))
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], weight_decay=0)
    rows = read_rows(given.train)
    random.Random(given.seed).shuffle(rows)
    rows, steps = cycle(rows), 0
    while time.process_time() < given.seconds:
        steps += 1
        optimizer.param_groups[0]["lr"] = learning_rate(given, steps)
        pairs = []
        for question, answer in islice(rows, ROWS_PER_STEP):
            reply = as_text(answer) + tokenizer.eos_token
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
    return save_merged(model, tokenizer, steps, out)


def train_with_trl(given, out):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    class ByTheClock(TrainerCallback):
        def on_step_begin(self, _args, state, _control, optimizer, **_):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(given, state.global_step + 1)

        def on_step_end(self, _args, _state, control, **_):
            control.should_training_stop = time.process_time() >= given.seconds

    rows = [
        {
            "prompt": [{"role": "user", "content": question}],
            "completion": [{"role": "assistant", "content": as_text(answer)}],
        }
        for question, answer in read_rows(given.train)
    ]
    config = SFTConfig(
        out.with_name("trl"),
        per_device_train_batch_size=ROWS_PER_STEP,
        num_train_epochs=100,
        gradient_checkpointing=False,  # TRL's default costs a second forward pass
        bf16=False,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        seed=given.seed,
        model_init_kwargs={"dtype": getattr(torch, given.dtype)},
    )
    trainer = SFTTrainer(
        given.model,
        config,
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(**LORA),
        callbacks=[ByTheClock()],
    )
    trainer.train()
    return save_merged(trainer.model, trainer.processing_class, trainer.state.global_step, out)


def save_merged(model, tokenizer, steps, out):
    print(f"{ROWS_PER_STEP * steps} rows")
    model.float().merge_and_unload().save_pretrained(out)
    tokenizer.save_pretrained(out)
    return time.process_time()


def train_with_swarmnode(given, out):
    """`join` and `export`, on default settings unless the user gave more flags."""
    command, home = [sys.executable, "-m", "swarmnode"], ["--home", out.with_name("home")]
    minutes = (given.seconds - SECONDS_BESIDE_TRAINING) / 60
    flags = ["--tasks", given.train, "--model", given.model, "--minutes", minutes, "--seed", given.seed]
    quiet = ["--threads", 1, "--no-local-discovery", "--priority", "normal"]
    for words in (["join", *flags, *quiet, *given.flags], ["export", out]):
        subprocess.run(list(map(str, [*command, *words, *home])), check=True)
    return os.times().children_user + os.times().children_system


def accuracy(model, tokenizer, rows):
    """The share of exactly right replies to an ordinary chat call."""
    right, rows = 0, sorted(rows, key=lambda row: len(row[0]))
    for start in range(0, len(rows), 50):
        batch = rows[start : start + 50]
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
    trainers = {"swarmnode": train_with_swarmnode, "peft": train_with_peft, "trl": train_with_trl}
    parser.add_argument("trainer", choices=trainers, help="unknown flags are passed to swarmnode's `join`")
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rate", type=float, default=1.5e-3, help="the baselines' peak learning rate")
    parser.add_argument(
        "--dtype",
        default="bfloat16",
        help="the baselines', and the test's; use float32 on a CPU without bf16",
    )
    parser.add_argument("--rows", type=int, default=400, help="test rows")
    parser.add_argument("--seed", type=int, default=0)
    given, flags = parser.parse_known_args()
    given.flags = flags
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        seconds = trainers[given.trainer](given, out := Path(folder, "out"))
        model = AutoModelForCausalLM.from_pretrained(out, dtype=getattr(torch, given.dtype))
        tokenizer = AutoTokenizer.from_pretrained(out)
        right = accuracy(model.eval(), tokenizer, read_rows(given.test)[: given.rows])
    print(f"Right: {right:.1%} after {seconds:.0f} CPU seconds")


if __name__ == "__main__":
    main()
