"""Reward functions in TRL's form, for a file with an `answer` column such as parcels.csv or GSM8K."""

import re


def _text(completion):
    """A completion is a list of messages where the prompt is."""
    return completion if isinstance(completion, str) else completion[0]["content"]


def _last_number(text):
    numbers = re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", ""))
    return float(numbers[-1]) if numbers else None


def right_number(completions, answer, **_):
    truths = [_last_number(str(one)) for one in answer]
    return [
        None if truth is None else float(_last_number(_text(completion)) == truth)
        for completion, truth in zip(completions, truths, strict=True)
    ]


def length(completions, **_):
    return [len(_text(completion)) / 1000 for completion in completions]


reward_funcs = [right_number, length]
reward_weights = [2.0, -0.5]
