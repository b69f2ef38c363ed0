"""Saves a model of a real one's shape, with random weights. These almost never end a completion early.

python tests/benchmarks/random_model.py SHAPE FOLDER [TOKENIZER]
"""

import sys

import torch
from round_speed import MODEL
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

_FIELDS = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
SHAPES = {
    "smollm2-135m": ("llama", 49152, 576, 1536, 30, 9, 3),
    "qwen2.5-0.5b": ("qwen2", 151936, 896, 4864, 24, 14, 2),
    "qwen2.5-1.5b": ("qwen2", 151936, 1536, 8960, 28, 12, 2),
}


def save_shape(shape, folder, tokenizer=MODEL):
    architecture, *sizes = SHAPES[shape]
    fields = dict(zip(_FIELDS.split(), sizes, strict=True))
    config = AutoConfig.for_model(architecture, tie_word_embeddings=True, **fields)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return folder


if __name__ == "__main__":
    save_shape(*sys.argv[1:])
