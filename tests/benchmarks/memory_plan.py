"""The planned memory against the measured peak, for a dense, a hybrid and an MoE shape with random weights.

python -m tests.benchmarks.memory_plan FOLDER [dense|hybrid|moe|MODEL [QUANTIZE]]

Two rounds of 2 questions x 8 completions run at the lengths that were planned for, which fill a micro-batch.
The peak is that of RSS in those rounds. Anonymous memory, which leaves out mapped files, is printed too.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from swarmnode.cli.restart import COMPACT_HEAP
from swarmnode.config.settings import Settings
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.trainer.policy import load_policy
from swarmnode.types import Prompt
from tests.support.episodes import group_of, learn

PROMPT, COMPLETION = 96, 52
_SIZE = {"vocab_size": 49152, "hidden_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2}
_SIZE |= {"num_hidden_layers": 12, "intermediate_size": 1536, "head_dim": 64, "tie_word_embeddings": True}
SHAPES = {
    "dense": ("qwen3", {}),
    "hybrid": ("qwen3_5_text", {"linear_num_key_heads": 4, "linear_num_value_heads": 8}),
    "moe": ("qwen3_moe", {"num_local_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 384}),
}


def measure(model, quantize):
    peak = [0, 0]

    def watch():
        while True:
            memory = psutil.Process().memory_info()
            peak[:] = max(peak[0], memory.rss), max(peak[1], memory.rss - memory.shared)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    settings = Settings(threads=1, quantize=quantize, max_memory="3GB")
    policy = load_policy(locate(model), settings, Workload(COMPLETION, PROMPT, groups=2), 0, print)
    loading, peak[0] = peak[0], 0
    policy.model.chat.is_finished = lambda *_: False
    prompts = [Prompt.user(f"{word} " * (PROMPT - 32)) for word in ("one", "two")]
    for seed in range(2):
        groups = policy.sampler.sample(prompts, 8, COMPLETION, seed)
        report = learn(policy, [group_of(*pair, [0, 1] * 4) for pair in zip(prompts, groups, strict=True)])
    planned = policy.model.plan.memory
    print(f"{model}: planned {planned / 1e9:.2f} GB, peak {peak[0] / 1e9:.2f}, ratio {planned / peak[0]:.2f}")
    print(f"anonymous {peak[1] / 1e9:.2f} GB; while loading, with the mapped weights, {loading / 1e9:.2f}")
    print(f"sampler gap {report.sampler_gap:.1g}, gradient norm {report.grad_norm:.2g}", flush=True)


def main(folder, name=None, quantize="none"):
    if name and name not in SHAPES:
        return measure(name, quantize)
    for one in [name] if name else SHAPES:
        (kind, fields), place = SHAPES[one], Path(folder, one)
        if not place.exists():
            config = AutoConfig.for_model(kind, **_SIZE, **fields)
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(place)
            AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(place)
        variables = os.environ | COMPACT_HEAP
        variables.pop("THP_MEM_ALLOC_ENABLE", None)  # set by our imports, but not when `join` starts
        subprocess.run([sys.executable, "-m", __spec__.name, folder, place], env=variables, check=True)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
