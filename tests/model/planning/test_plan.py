import math

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import container_cores, container_memory
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.plan import SUGGESTIONS, make_plan, suggest_model
from swarmnode.model.planning.shape import shape_of
from swarmnode.model.planning.threads import threads_for
from swarmnode.model.planning.workload import Workload

GB = 10**9
SMALL, MEDIUM = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE, LARGEST = "Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen2.5-1.5B-Instruct"
LAPTOP = Hardware("cpu", True, 16 * GB, 4)


def plan(name=LARGE, hardware=LAPTOP, **settings):
    return make_plan(name, SUGGESTIONS[name], hardware, Settings(**settings), Workload(256))


@pytest.mark.parametrize("name", SUGGESTIONS)
def test_the_suggestions_have_the_shapes_of_their_architectures(name):
    shape = SUGGESTIONS[name]
    config = AutoConfig.for_model(
        "qwen2" if "Qwen" in name else "llama",
        vocab_size=shape.vocabulary,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_width * shape.heads // shape.hidden,
        tie_word_embeddings=True,
        dtype=torch.bfloat16,
    )
    with torch.device("meta"):
        assert shape_of(AutoModelForCausalLM.from_config(config)) == shape


def test_the_dtype_follows_the_hardware():
    assert plan().dtype == torch.bfloat16
    assert plan(hardware=Hardware("cpu", False, 16 * GB, 4)).dtype == torch.float32
    assert plan(SMALL, tuning="full").dtype == torch.float32


def test_weights_are_packed_for_lora_unless_a_dtype_is_given():
    machine = Hardware("cpu", True, 16 * GB, 4, "fastest")
    assert "float32 with int16 products" in plan(hardware=machine).describe(Settings())
    for settings in ({"dtype": "float32"}, {"dtype": "bfloat16"}, {"tuning": "full"}):
        assert not plan(SMALL, machine, **settings).packed


def test_where_packing_is_not_the_fastest_it_saves_memory_or_serves_four_bits():
    arm, amx = (Hardware("cpu", bf16, 16 * GB, 4, "smallest") for bf16 in (False, True))
    wide = plan(hardware=arm)
    narrow = plan(hardware=arm, max_memory=wide.memory - 1)
    assert narrow.packed and not wide.packed and narrow.micro_batch_tokens == wide.micro_batch_tokens
    assert plan(hardware=amx).dtype == torch.bfloat16 and plan(hardware=amx, quantize="4bit").packed


def test_a_card_without_bf16_computes_an_adapter_in_fp16():
    old = Hardware("cuda", False, 15 * GB, 4)
    assert (
        plan(hardware=old).dtype == torch.float16 and plan(SMALL, old, tuning="full").dtype == torch.float32
    )
    with pytest.raises(SwarmnodeError, match="needs --tuning lora"):
        plan(SMALL, old, tuning="full", dtype="float16")


def test_a_small_card_decodes_as_many_rows_as_a_round_has():
    assert plan(LARGEST, Hardware("cuda", True, int(7.2 * GB), 8)).wave_rows >= 64


def test_less_memory_shrinks_the_batch_and_then_turns_checkpointing_on():
    roomy = plan()
    tight = plan(max_memory=roomy.memory - 1)
    tighter = plan(max_memory=tight.memory - 1)
    assert tight.micro_batch_tokens < roomy.micro_batch_tokens and not tight.gradient_checkpointing
    assert tighter.gradient_checkpointing and tighter.memory < tight.memory


def test_a_refusal_names_a_model_that_fits():
    with pytest.raises(SwarmnodeError, match=f"2.0 GB may be used. Use --model {MEDIUM}"):
        plan(LARGEST, max_memory="2GB")
    assert plan(MEDIUM, max_memory="2GB").memory <= 2 * GB
    with pytest.raises(SwarmnodeError, match="Free some memory"):
        plan(hardware=Hardware("cpu", True, GB // 2, 4))


@pytest.mark.parametrize(
    ("hardware", "name"),
    [
        (Hardware("cpu", True, 24 * GB, 2), SMALL),
        (Hardware("cpu", True, 24 * GB, 8), MEDIUM),
        (Hardware("mps", True, 12 * GB, 8), LARGE),
        (Hardware("cuda", True, 4 * GB, 8), LARGE),
        (Hardware("cuda", True, 24 * GB, 8), LARGEST),
    ],
)
def test_the_default_model_suits_the_hardware(hardware, name):
    assert suggest_model(hardware, Settings(), Workload(16)) == name


@pytest.mark.parametrize(
    ("files", "memory", "cores"),
    [
        (
            {"memory.max": "4000", "memory.stat": "anon 1000\nfile 2500", "cpu.max": "150000 100000"},
            3000,
            1.5,
        ),
        ({"memory.max": "max", "cpu.max": "max 100000"}, math.inf, math.inf),
        (
            {
                "memory/memory.limit_in_bytes": "4000",
                "memory/memory.stat": "total_rss 500",
                "cpu/cpu.cfs_quota_us": "200000",
                "cpu/cpu.cfs_period_us": "100000",
            },
            3500,
            2,
        ),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf, math.inf),
    ],
)
def test_container_limits(tmp_path, files, memory, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (container_memory(tmp_path), container_cores(tmp_path)) == (memory, cores)


@pytest.mark.parametrize(("free", "cores", "threads"), [(1.9, 2, 2), (1.3, 2, 1), (0.2, 2, 1), (15.0, 8, 8)])
def test_threads_follow_the_free_cores(free, cores, threads):
    assert threads_for(free, cores) == threads


def test_a_group_with_a_long_prompt_fits_one_micro_batch_if_memory_allows():
    name, hardware = "HuggingFaceTB/SmolLM2-135M-Instruct", Hardware("cpu", True, 10**10, 2)
    usual, long = (
        make_plan(name, SUGGESTIONS[name], hardware, Settings(), Workload(16, n)) for n in (256, 900)
    )
    assert long.micro_batch_tokens >= 900 + 8 * 16 and not long.gradient_checkpointing
    assert long.memory > usual.memory


def test_the_model_named_in_a_refusal_fits_beside_vllm():
    settings = Settings().model_copy(update={"sampler": "vllm"})
    name, hardware = "Qwen/Qwen2.5-1.5B-Instruct", Hardware("cuda", True, 7 * 10**9, 2)
    with pytest.raises(SwarmnodeError, match="Use --model") as refusal:
        make_plan(name, SUGGESTIONS[name], hardware, settings, Workload(256))
    advised = str(refusal.value).rpartition("--model ")[2].removesuffix(".")
    assert make_plan(advised, SUGGESTIONS[advised], hardware, settings, Workload(256)).vllm_cache
