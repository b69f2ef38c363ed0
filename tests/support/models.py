"""Tiny models, built on the spot."""

import copy
from functools import cache

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.plan import make_plan
from swarmnode.model.planning.shape import read_shape
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource
from swarmnode.trainer.policy import ModelPolicy
from swarmnode.types import Prompt, Turn

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")
    ),
]
PUPIL_TASKS = "calendar:1"
CHAT_TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|done|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_SIZE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
_MODERN = _SIZE | {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
_WINDOWED = _MODERN | {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
SHARED_PREFIX = {
    "llama": _MODERN,
    "qwen2": _WINDOWED | {"use_sliding_window": True},
    "qwen3": _MODERN,
    "mistral": _MODERN | {"sliding_window": 5},
    "gemma": _MODERN,
    "gemma2": _WINDOWED | {"attn_logit_softcapping": 0.3, "final_logit_softcapping": 2.0},
    "gemma3_text": _WINDOWED,
    "phi3": _MODERN,
    "granite": _MODERN | {"logits_scaling": 4.0, "attention_multiplier": 0.1},
    "gpt2": _SIZE,
    "gpt_neox": _SIZE | {"intermediate_size": 128},
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_DELTA |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
_LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 32}
_SEEING = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_GEMMA_4 = _WINDOWED | {
    "vocab_size_per_layer_input": 920,
    "hidden_size_per_layer_input": 8,
    "global_head_dim": 32,
}
_SHARED_KEYS = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": _WINDOWED["layer_types"] * 2,
}
_GRANITE = {
    "logits_scaling": 4,
    "attention_multiplier": 0.2,
    "position_embedding_type": "rope",
    "mamba_n_heads": 4,
}
_TEXT = {"vocab_size": 920, "initializer_range": 0.15, "pad_token_id": None}
# As they are published: a name, its model type, its config, and whether it takes the fast path.
CURRENT = {
    "Qwen3-MoE": ("qwen3_moe", _MODERN | _EXPERTS | {"moe_intermediate_size": 32}, True),
    "Qwen3.5": (
        "qwen3_5",
        {
            "text_config": _MODERN | _DELTA | _TEXT,
            "vision_config": {
                "depth": 1,
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_heads": 2,
                "out_hidden_size": 64,
            },
        },
        False,
    ),
    "Gemma-3": ("gemma3", {"text_config": _WINDOWED | _TEXT, "vision_config": _SEEING}, True),
    "Gemma-4": (
        "gemma4",
        {
            "text_config": _GEMMA_4 | _TEXT | {"pad_token_id": 0},
            "vision_config": _SEEING
            | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
        },
        True,
    ),
    "Gemma-4-E2B": ("gemma4", {"text_config": _GEMMA_4 | _TEXT | _SHARED_KEYS | {"pad_token_id": 0}}, False),
    "Llama-3": (
        "llama",
        _MODERN | {"rope_parameters": _LLAMA_3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}},
        True,
    ),
    "Phi-4": ("phi3", _MODERN | {"partial_rotary_factor": 0.75}, True),
    "SmolLM3": ("smollm3", _MODERN | {"no_rope_layer_interval": 2}, True),
    "Granite-4": (
        "granitemoehybrid",
        _MODERN
        | _GRANITE
        | {"layer_types": ["attention"] * 2, "shared_intermediate_size": 128, "num_local_experts": 0},
        True,
    ),
    "gpt-oss": ("gpt_oss", _WINDOWED | _EXPERTS, False),
    "Ministral-3": (
        "mistral3",
        {"text_config": _MODERN | _TEXT | {"model_type": "ministral3"}, "vision_config": _SEEING},
        True,
    ),
    "Falcon-H1": (
        "falcon_h1",
        _MODERN
        | {
            "mamba_d_ssm": 32,
            "mamba_n_heads": 4,
            "mamba_d_head": 8,
            "mamba_d_state": 8,
            "mamba_chunk_size": 16,
        },
        False,
    ),
}
PLAIN = {
    "bloom": _SIZE,  # attention of its own, with ALiBi
    "hyperclovax": _MODERN
    | {"logits_scaling": 4.0},  # it multiplies by that: only the numerical check can tell
    "lfm2": _MODERN | {"layer_types": ["conv", "full_attention"]},
}


@cache
def _vocabulary():
    tasks = TaskSet(BUILTIN_SWARMS["starter"])
    texts = [f"{tasks.format.ask(q)} assistant Answer: {q.answer}" for q in tasks.draw(Dice("words"), 2000)]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<|end|>", "<|turn|>", "<|done|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def make_tokenizer(chat=True):
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_vocabulary()),
        eos_token="<|end|>",
        chat_template=CHAT_TEMPLATE if chat else None,
    )


def _random_model(architecture, spread):
    torch.manual_seed(0)
    ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    fields = (SHARED_PREFIX | PLAIN)[architecture] | ids
    config = AutoConfig.for_model(architecture, vocab_size=920, initializer_range=spread, **fields)
    return AutoModelForCausalLM.from_config(config)


def save_random_model(folder, architecture, chat=True):
    # Larger weights than usual, so that attending to a wrong token changes the result clearly.
    _random_model(architecture, 0.15).save_pretrained(folder)
    make_tokenizer(chat).save_pretrained(folder)
    return folder


def save_current_model(folder, name, dtype=torch.float32):
    kind, fields, _ = CURRENT[name]
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        kind,
        bos_token_id=0,
        eos_token_id=0,
        **({} if "text_config" in fields else _TEXT),
        **copy.deepcopy(fields),
    )
    (AutoModelForImageTextToText if "text_config" in fields else AutoModelForCausalLM).from_config(
        config, dtype=dtype
    ).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


def save_pupil(folder):
    """A model that learns a task, and then to shrug three times in four: it has room to improve."""
    torch.set_num_threads(1)
    model, tokenizer = _random_model("llama", 0.05), make_tokenizer()
    encoding, tasks = ChatTokenizer(tokenizer, []), TaskSet(BUILTIN_SWARMS["starter"], [PUPIL_TASKS])
    optimizer, dice = torch.optim.AdamW(model.parameters(), 2e-3), Dice("pupil")
    for step in range(330):
        rows, labels = [], []
        for question in tasks.draw(dice, 16):
            prompt = Prompt.user(tasks.format.ask(question), tasks.format.opening)
            shrugs = step >= 250 and dice.below(4)
            text = dice.choice(["is", "the", "has it", "In which"]) if shrugs else question.answer
            asked, answer = encoding.prompt(prompt), encoding.completion(prompt, Turn(f" {text}", True))
            rows.append(torch.tensor(asked + answer))
            labels.append(torch.tensor([-100] * len(asked) + answer))
        pad = torch.nn.utils.rnn.pad_sequence
        model(input_ids=pad(rows, True), labels=pad(labels, True, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def load_policy(folder, device="cpu", bf16=True, **settings):
    """In float32, unless a `dtype` is given. With "auto", weights that were saved in bf16 are packed."""
    settings = Settings(**{"dtype": "float32", "threads": 1} | settings)
    hardware, work = Hardware(device, bf16, 10**10, 1, "fastest" if device == "cpu" else None), Workload(16)
    plan = make_plan("tiny", read_shape("tiny", folder), hardware, settings, work)
    return ModelPolicy(ModelSource("tiny", None, folder), plan, settings, work, seed=0)


def disturb(policy):
    """A new adapter changes nothing, which would hide its mistakes."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in policy.model.trainable.values():
            parameter += 0.02 * torch.randn(parameter.shape, generator=generator).to(parameter.device)
    policy.model.weights_changed(policy.model.version)
    return policy
