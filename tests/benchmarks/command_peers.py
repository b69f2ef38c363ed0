"""What a user would write in place of each command, with transformers, peft and datasets, on one thread.

    python -m tests.benchmarks.command_peers JOB ARGUMENT...

commands.py runs each job in a process of its own, so a job imports only what it needs.
"""

import json
import os
import sys
import time
from pathlib import Path

BATCH = 64


def _load(name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    has_bf16 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    model = AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16" if has_bf16 else "float32")
    return model, AutoTokenizer.from_pretrained(name, padding_side="left")


def _rows(file):
    return list(map(json.loads, Path(file).read_text(encoding="utf-8").splitlines()))


def start(name):
    from peft import LoraConfig, get_peft_model

    model, tokenizer = _load(name)
    return get_peft_model(model, LoraConfig(r=16, target_modules="all-linear")), tokenizer


def imitate(name, file, count):
    """Prints the CPU seconds of training alone, in steps of 8 rows."""
    import torch

    (model, tokenizer), rows = start(name), _rows(file)[: int(count)]
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], fused=True)
    started = time.process_time()
    for first in range(0, len(rows), 8):
        chats = [
            [
                {"role": "user", "content": row["question"]},
                {"role": "assistant", "content": str(row["answer"])},
            ]
            for row in rows[first : first + 8]
        ]
        batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(time.process_time() - started)


def generate(folder, file, tokens):
    """Greedy replies of a merged model, in batches of like length."""
    (model, tokenizer), questions = _load(folder), sorted((row["question"] for row in _rows(file)), key=len)
    for first in range(0, len(questions), BATCH):
        chats = [[{"role": "user", "content": text}] for text in questions[first : first + BATCH]]
        batch = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        model.generate(**batch, max_new_tokens=int(tokens), do_sample=False)


def export(name, adapter, out):
    from peft import PeftModel

    model, tokenizer = _load(name)
    PeftModel.from_pretrained(model.float(), adapter).merge_and_unload().save_pretrained(out)
    tokenizer.save_pretrained(out)


def read(file, cache):
    import datasets

    datasets.Dataset.from_json(file, cache_dir=cache)


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", THP_MEM_ALLOC_ENABLE="1")
    globals()[sys.argv[1]](*sys.argv[2:])
