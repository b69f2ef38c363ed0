"""Current architectures, quantised bases, and repositories that cannot be trained, on tiny random configs."""

import json

import peft
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

import swarmnode
from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.model.architectures import model_class
from swarmnode.model.kernels.fused_lora import DenseStack
from swarmnode.model.loading import load_model
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.planning import plan as planning
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.shape import read_shape
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.node.doctor import examine
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.trainer import policy as policies
from swarmnode.types import Prompt
from tests.support.episodes import group_of, learn
from tests.support.models import (
    CURRENT,
    DEVICES,
    PUPIL_TASKS,
    disturb,
    load_policy,
    make_tokenizer,
    save_current_model,
)
from tests.support.processes import read_metrics

PROMPTS = [Prompt.user("What is 2 + 2?"), Prompt.user("In which month is the day after the last of May?")]
TOKENS = torch.arange(3, 40)[None]
QUIET = {"tasks": PUPIL_TASKS, "threads": 1, "eval_every": 0, "local_discovery": False, "seed": 0}


def stock(folder):
    return model_class(AutoConfig.from_pretrained(folder)).from_pretrained(folder)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CURRENT)
@pytest.mark.slow
def test_it_samples_and_trains_as_its_own_code_computes(name, device, tmp_path):
    policy = disturb(load_policy(save_current_model(tmp_path / "base", name), device, learning_rate=1e-3))
    assert isinstance(policy.runner, PlainRunner) != CURRENT[name][2]
    assert not [one for one in policy.model.trainable if "experts" in one or "vis" in one]
    policy.model.adapter.save_pretrained(tmp_path / "adapter")
    twin = peft.PeftModel.from_pretrained(stock(tmp_path / "base"), tmp_path / "adapter").cpu()
    groups = policy.sampler.sample(PROMPTS, 2, 12, seed=0)

    def logprobs(model, prompt, turn):
        tokens = torch.tensor([policy.model.chat.prompt(prompt) + list(turn.tokens)])
        logits = model(input_ids=tokens[:, :-1].to(model.device)).logits[0, -len(turn.tokens) :]
        return logits.log_softmax(-1)[range(len(logits)), turn.tokens]

    for prompt, turns in zip(PROMPTS, groups, strict=True):
        for turn in turns:
            assert turn.logprobs == pytest.approx(logprobs(twin, prompt, turn).tolist(), abs=1e-3)
    report = learn(policy, [group_of(PROMPTS[0], groups[0], [1, 0])])
    better, worse = (
        logprobs(policy.model.module, PROMPTS[0], turn).sum() - sum(turn.logprobs) for turn in groups[0]
    )
    assert report.sampler_gap < 1e-3 and better > worse + 0.1


@pytest.mark.parametrize("name", ["Qwen3-MoE", "Qwen3.5", "Gemma-4", "Llama-3", "Ministral-3"])
@pytest.mark.slow
def test_a_node_runs_it_and_its_export_loads(name, tmp_path):
    base = save_current_model(tmp_path / "base", name, torch.bfloat16)
    swarmnode.join(home=tmp_path / "home", model=base, rounds=1, max_new_tokens=4, **QUIET)
    out = swarmnode.export(tmp_path / "out", tmp_path / "home")
    torch.testing.assert_close(
        stock(out)(TOKENS).logits, stock(base).float()(TOKENS).logits, atol=0.05, rtol=0
    )


@pytest.mark.parametrize("name", ["Qwen3-MoE", "Gemma-3"])
@pytest.mark.slow
def test_a_checkpoint_that_adapts_experts_or_vision_layers_goes_on_doing_so(name, tmp_path):
    home, base = tmp_path / "home", save_current_model(tmp_path / "base", name)
    swarmnode.join(home=home, model=base, rounds=0, **QUIET)
    model = load_model(name, base, torch.float32)[0]
    get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    weights = {key: value.data for key, value in model.named_parameters() if value.requires_grad}
    assert [one for one in weights if "experts" in one or "vision" in one]

    def write(folder):
        save_file(weights, folder / "weights.safetensors")
        save_file({}, folder / "optimizer.safetensors")

    Checkpoints(home / "checkpoints").save(1, 0, write)
    swarmnode.join(home=home, rounds=2, max_new_tokens=4, **QUIET)
    assert load_file(home / "checkpoints/round-00000002/weights.safetensors").keys() == weights.keys()
    assert swarmnode.evaluate(home, questions=1, greedy=True, threads=1)["round"] == 2
    assert swarmnode.export(tmp_path / "out", home)


def test_what_cannot_be_trained_is_refused_from_its_config_with_the_cause(tiny_model, tmp_path):
    config = json.loads((tiny_model("llama") / "config.json").read_text())
    for method in ("mxfp4", "fp8", "gptq", "awq"):
        (tmp_path / "config.json").write_text(
            json.dumps(config | {"quantization_config": {"quant_method": method}})
        )
        with pytest.raises(SwarmnodeError, match=f"quantised as {method}"):
            read_shape("it", tmp_path)
    for file, cause in (("model.Q4_0.GGUF", "only as GGUF"), ("adapter_config.json", "--from-adapter")):
        (folder := tmp_path / cause).mkdir()
        (folder / file).touch()
        with pytest.raises(SwarmnodeError, match=cause):
            locate(str(folder))


@pytest.mark.parametrize("is_published_so", [False, True])
def test_a_4_bit_base_learns_and_is_exported_in_full_precision(pupil, tmp_path, is_published_so, told):
    model, flags = pupil, {"quantize": "4bit"}
    if is_published_so:
        model, flags, config = (
            tmp_path / "quantised",
            {},
            BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"),
        )
        AutoModelForCausalLM.from_pretrained(
            pupil, quantization_config=config, device_map="cpu"
        ).save_pretrained(model)
        make_tokenizer().save_pretrained(model)
    home = tmp_path / "home"
    swarmnode.join(home=home, model=model, rounds=40, learning_rate=2e-3, **flags, **QUIET)
    rewards = [line["reward_local"] for line in read_metrics(home)]
    assert "on 4-bit weights" in told.text and "plain path" not in told.text
    assert sum(rewards[-10:]) > sum(rewards[:5]) * 2 + 1
    out = swarmnode.export(tmp_path / "out", home, model=str(pupil) if is_published_so else None)
    exact = load_policy(pupil)
    exact.trainer.load(home / "checkpoints/round-00000040")
    torch.testing.assert_close(
        stock(out)(TOKENS).logits, exact.model.module(TOKENS).logits, atol=1e-4, rtol=0
    )
    if is_published_so:
        widened = swarmnode.export(tmp_path / "widened", home)
        assert (
            "quantization_config" not in (widened / "config.json").read_text()
            and "rounding stays" in told.text
        )
        assert stock(widened)(TOKENS).logits.isfinite().all()


@pytest.mark.parametrize(
    ("kind", "sizes", "card"),
    [("mistral", (32768, 4096, 14336, 32, 32, 8), 8), ("qwen2", (152064, 3584, 18944, 28, 28, 4), 10)],
)
def test_a_7b_model_fits_a_small_card_in_4_bits_and_only_then_is_quantised(
    kind, sizes, card, tmp_path, monkeypatch
):
    names = (
        "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    )
    AutoConfig.for_model(kind, **dict(zip(names.split(), sizes, strict=True))).save_pretrained(tmp_path)
    shape = read_shape("7B", tmp_path)

    def plan(gibibytes, **settings):
        free = Hardware("cuda", True, int((gibibytes - 0.2) * 2**30), 4)
        return planning.make_plan("7B", shape, free, Settings(**settings), Workload(256))

    assert plan(card).bits == 4 and plan(24).bits is None and plan(24, quantize="4bit").bits == 4
    with pytest.raises(SwarmnodeError, match="needs at least 1"):
        plan(card, quantize="none")
    monkeypatch.setattr(planning, "is_installed", lambda _: False)
    with pytest.raises(SwarmnodeError, match=r"only in 4 bits.*pip install bitsandbytes"):
        plan(card)


def test_the_doctors_benchmark_passes_a_true_fast_path_and_fails_a_wrong_one(pupil, tmp_path, monkeypatch):
    def verdicts():
        settings = Settings(model=pupil, home=tmp_path, threads=1, listen=["/ip4/127.0.0.1/tcp/0"])
        return {one.check: one.verdict for one in examine(settings, benchmark=True)}

    assert verdicts().items() >= {"exactness": "ok", "speed": "ok"}.items()
    # The check at start-up, on an adapter of 0, cannot see this.
    monkeypatch.setattr(
        DenseStack, "refresh", lambda stack, real=DenseStack.refresh: (real(stack), stack._up.mul_(2))
    )
    assert verdicts()["exactness"] == "fail"


def test_memory_that_runs_out_while_loading_leads_to_4_bits_or_one_line(pupil, monkeypatch):
    real = policies.ModelPolicy

    def fails_unless_quantised(source, plan, *rest):
        if not plan.bits:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(source, plan, *rest)

    def load(**settings):
        return policies.load_policy(
            locate(str(pupil)), Settings(threads=1, **settings), Workload(16), 0, print
        )

    monkeypatch.setattr(policies, "ModelPolicy", fails_unless_quantised)
    assert load().model.plan.bits == 4
    with pytest.raises(SwarmnodeError, match=r"Memory ran out on .* while"):
        load(tuning="full")
