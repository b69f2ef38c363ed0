"""Trains in TRL with a file of reward functions, and compares each reward with `swarmnode tasks score`.

    python -m tests.benchmarks.trl_rewards REWARDS.py ROWS.jsonl [MODEL]

The file must list `reward_funcs`. TRL needs a `prompt` column, which is copied from `question` if absent.

Result: with examples/tasks/rewards.py and TRL 1.20.0 on eight rows of GSM8K, all 64 rewards agree.
"""

import json
import math
import runpy
import sys
import tempfile
from pathlib import Path

from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer

from tests.support.processes import succeed


def rewards_in_trl(rewards, rows, model, folder):
    """Each completion with its row, and the weighted parts that TRL trained on."""
    module, data, found = runpy.run_path(rewards), load_dataset("json", data_files=rows)["train"], []
    data = data.map(lambda row, place: {"row": place, "prompt": row.get("prompt") or row["question"]}, True)

    class Recording(GRPOTrainer):
        def _calculate_rewards(self, inputs, prompts, completions, *rest):
            values = super()._calculate_rewards(inputs, prompts, completions, *rest)
            for row, said, parts in zip(inputs, completions, values * self.reward_weights, strict=True):
                text = said if isinstance(said, str) else said[0]["content"]
                found.append({"row": row["row"], "completion": text, "parts": parts.tolist()})
            return values

    config = GRPOConfig(
        folder,
        max_steps=4,
        per_device_train_batch_size=8,
        num_generations=4,
        max_completion_length=16,
        reward_weights=module.get("reward_weights"),
        use_cpu=True,
        bf16=False,
        save_strategy="no",
    )
    Recording(model, module["reward_funcs"], config, data).train()
    return found


def main(rewards, rows, model="HuggingFaceTB/SmolLM2-135M-Instruct"):
    with tempfile.TemporaryDirectory() as folder:
        found, answers = rewards_in_trl(rewards, rows, model, folder), Path(folder, "answers.jsonl")
        answers.write_text("".join(json.dumps(one) + "\n" for one in found))
        parts = json.loads(succeed("tasks", "score", rows, answers, "--reward", rewards, "--json"))["parts"]
    pairs = [
        pair
        for one, *ours in zip(found, *parts.values(), strict=True)
        for pair in zip(one["parts"], ours, strict=True)
    ]
    # TRL keeps rewards as float32, and None as NaN.
    same = sum(math.isnan(a) if b is None else math.isclose(a, b, rel_tol=1e-6) for a, b in pairs)
    distinct = len({ours for _, ours in pairs})
    print(
        f"{same} of {len(pairs)} rewards of {len(found)} completions agree, with {distinct} distinct values."
    )
    sys.exit(same < len(pairs))


if __name__ == "__main__":
    main(*sys.argv[1:])
