"""How a round's time and memory grow with the prompt, the number of groups and the model.

python tests/benchmarks/scaling.py [prompt] [groups] [qwen]
"""

import sys
import tempfile
from dataclasses import replace

from measure import measure, needed_flops
from random_model import save_shape
from round_speed import workload
from transformers import AutoTokenizer

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter.words import THINGS


def with_longer_prompts(work, factor):
    """Each prompt gets its own filler, so that prompts share no more than before."""
    tokenizer = AutoTokenizer.from_pretrained(work.model)
    prompts = []
    for text, tokens in zip(work.prompts, work.encoded(tokenizer), strict=True):
        dice = Dice(text)
        filler = tokenizer.encode(" ".join(dice.choice(THINGS) for _ in range(factor * len(tokens))))
        prompts.append(f"{tokenizer.decode(filler[: (factor - 1) * len(tokens) - 1])}\n{text}")
    return replace(work, prompts=prompts)


def report(name, work, base=None):
    result = measure("swarmnode", work, 20)
    result["flops"] = needed_flops(work, result["tokens"])
    growth = ""
    if base:
        growth = f", {result['seconds'] / base['seconds']:.1f}x the time"
        growth += f" for {result['flops'] / base['flops']:.1f}x the FLOPs"
    memory = f"peak {result['peak_rss_mb']:.0f} MB of {result['planned_mb']:.0f} planned"
    print(f"{name}: {result['seconds']:.1f} s, {result['tokens']:.0f} tokens, {memory}{growth}", flush=True)
    return result


if __name__ == "__main__":
    wanted, short = sys.argv[1:] or ["prompt", "groups", "qwen"], workload("short")
    baseline = report("short", short) if {"prompt", "groups"} & set(wanted) else None
    if "prompt" in wanted:
        report("10x the prompt", with_longer_prompts(short, 10), baseline)
    if "groups" in wanted:
        report("10x the groups", workload("short", groups=80), baseline)
    if "qwen" in wanted:
        with tempfile.TemporaryDirectory() as scratch:
            qwen = replace(
                short, model=save_shape("qwen2.5-0.5b", scratch), max_new_tokens=256, max_memory="4GB"
            )
            report("Qwen2.5-0.5B's shape, 256 tokens", qwen)
