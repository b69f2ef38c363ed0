"""Pretrains a model of half a million parameters, for sweeps that a real model would take days over.

    python -m tests.benchmarks.pretrain_tiny FOLDER

Like a small chat model, it knows something of the starter tasks, is often careless, and likes to
answer in a sentence: nearly always, unless its turn is opened with "Answer:".

The `groups` recipe rests on this sweep: held-out accuracy of eight such nodes after 30 rounds of `starter:1`,
at a learning rate of 4e-3 and without the text guards. Success is rare in the `bare` format (three seeds),
and common in the `short` one (one seed). A few points are noise.

    Recipe                           Rare  Common
    Alone                            4.2%   16.0%
    The paper's                     11.6%   19.9%
    Only peers' better completions  14.6%   24.6%
    The same, from 12 groups        21.0%   29.4%

With the text guards the last rare figure is about 12%, probably because this model writes a space before
every answer, and the `bare` format's plain spelling has none.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.types import Prompt, Turn
from tests.support.models import make_tokenizer

STEPS, BATCH = 2400, 24
SENTENCES = (
    "It is {}",
    "the answer is {}",
    "only {} now",
    "Then it was {}",
    "{} is the answer",
    "What is {}?",
)


def example(tasks, encoding, dice, careless):
    (question,) = tasks.draw(dice, 1)
    answer = question.answer
    if careless and dice.below(2):
        answer = TaskSet(tasks.manifest, [f"{question.task}:1"]).draw(dice, 1)[0].answer
    opened = dice.below(2)
    text = answer if dice.below(100) < (30 if opened else 1) else dice.choice(SENTENCES).format(answer)
    prompt = Prompt.user(tasks.format.ask(question), "Answer:" * opened)
    asked, said = encoding.prompt(prompt), encoding.completion(prompt, Turn(" " * opened + text, True))
    return torch.tensor(asked + said), torch.tensor([-100] * len(asked) + said)


def main(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tokenizer, tasks = make_tokenizer(), TaskSet(BUILTIN_SWARMS["starter"], ["starter:1"])
    size = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=920, bos_token_id=0, eos_token_id=0, initializer_range=0.05, **size)
    model = AutoModelForCausalLM.from_config(config)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=STEPS, pct_start=0.1)
    encoding, dice, pad = ChatTokenizer(tokenizer, []), Dice("pretraining"), torch.nn.utils.rnn.pad_sequence
    for step in range(STEPS):
        careless = step >= 0.85 * STEPS
        rows, labels = zip(*(example(tasks, encoding, dice, careless) for _ in range(BATCH)), strict=True)
        loss = model(input_ids=pad(rows, True), labels=pad(labels, True, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.3f}", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1])
