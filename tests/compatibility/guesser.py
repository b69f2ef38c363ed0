"""A tiny model that is sometimes right about months and about numbers. Only mixed groups are shared."""

import random

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def save_guesser(pupil, rows, folder):
    """Teach the pupil the kind of answer that each row wants."""
    torch.set_num_threads(1)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(pupil), AutoTokenizer.from_pretrained(pupil)
    optimizer, dice = torch.optim.AdamW(model.parameters(), 3e-3), random.Random(0)
    for _ in range(80):
        texts, labels = [], []
        for row in dice.sample(rows, 8):
            turn = {"role": "user", "content": f"{row['question']}\nGive only the answer."}
            prompt = tokenizer.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
            asked, answer = tokenizer.encode(f"{prompt}Answer:"), tokenizer.encode(f" {row['answer']}\n")
            texts.append(torch.tensor(asked + answer))
            labels.append(torch.tensor([-100] * len(asked) + answer))
        pad = torch.nn.utils.rnn.pad_sequence
        model(input_ids=pad(texts, True), labels=pad(labels, True, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
