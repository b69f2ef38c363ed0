"""TRL trains a fresh model on an exported data set as it is. It needs the `bench` extra.

    python -m tests.benchmarks.trl_datasets sft|preference DATA_SET [STEPS]

It prints greedy accuracy on the starter swarm's held-out questions, before and after.

Result: TRL 1.20's SFTTrainer took SmolLM2-135M-Instruct from 6.3% to 36.8% on 400 questions, in 80 steps on
the 590 rows of latecomer.py's seed.
"""

import sys
import tempfile
from statistics import fmean

import trl
from datasets import load_dataset
from peft import LoraConfig

from swarmnode.config.settings import Settings
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.heldout import estimate
from swarmnode.inference.rollout import rollout
from swarmnode.model.adapter_source import locate_adapter
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.trainer.policy import load_policy
from tests.support.swarms import STARTER

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(layout, folder, steps=100):
    trainer, config = {"sft": (trl.SFTTrainer, trl.SFTConfig), "preference": (trl.DPOTrainer, trl.DPOConfig)}[
        layout
    ]
    rows, tasks = load_dataset(folder, split="train"), TaskSet(STARTER)
    with tempfile.TemporaryDirectory() as out:
        plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
        settings = config(
            out, max_steps=int(steps), learning_rate=5e-4, per_device_train_batch_size=4, **plain
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        training = trainer(MODEL, args=settings, train_dataset=rows, peft_config=lora)
        training.train()
        training.save_model(out)
        policy = load_policy(locate(MODEL), Settings(threads=1), Workload(16), 0, print)
        for name in ("before", "after"):
            if name == "after":
                policy.start_from(locate_adapter(out))
            groups = rollout(policy.sampler, tasks, tasks.held_out(40), 1, None, 0, greedy=True)
            print(len(rows), "rows;", name, len(groups), estimate([fmean(one.rewards) for one in groups], 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
