"""Starting from adapters, chatting, and what an export gives other programs."""

import hashlib
import json
import os
import re
import resource
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

import swarmnode
from swarmnode.config.settings import Settings
from swarmnode.envs.prompting import Prompting
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.weights import choose_weights
from swarmnode.handover.chat import Chat
from swarmnode.handover.ollama import modelfile, name_pre_tokenizer
from swarmnode.handover.prompt_template import prompt_parts
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.storage.home import Home
from tests.support.hub import mock_hub
from tests.support.models import PUPIL_TASKS, make_tokenizer
from tests.support.processes import run
from tests.support.swarms import STARTER

TOKENS = torch.arange(3, 40)[None]
QUIET = {"tasks": PUPIL_TASKS, "threads": 1, "eval_every": 0, "local_discovery": False}


def peft_adapter(base, out, **config):
    torch.manual_seed(0)
    config = {
        "r": 4,
        "lora_alpha": 6,
        "target_modules": ["q_proj", "v_proj"],
        "init_lora_weights": False,
    } | config
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), peft.LoraConfig(**config))
    model.save_pretrained(out)
    return model(TOKENS).logits


def logits(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(TOKENS).logits


@pytest.mark.parametrize("config", [{}, {"r": 24, "use_rslora": True}], ids=str)
def test_a_node_starts_as_exactly_the_adapter_and_resumes_without_it(pupil, tmp_path, config):
    expected, home = peft_adapter(pupil, tmp_path / "given", **config), tmp_path / "home"
    swarmnode.join(home=home, from_adapter=tmp_path / "given", rounds=0, **QUIET)
    torch.testing.assert_close(logits(swarmnode.export(tmp_path / "out", home)), expected, atol=1e-3, rtol=0)
    assert (expected - logits(pupil)).abs().max() > 0.1
    shutil.rmtree(tmp_path / "given")
    assert swarmnode.join(home=home, from_adapter=tmp_path / "given", rounds=2, **QUIET)["round"] == 2
    own = swarmnode.export(tmp_path / "own", home, adapter=True)
    with pytest.raises(swarmnode.SwarmnodeError, match="holds training already"):
        swarmnode.join(home=home, from_adapter=own, rounds=3, **QUIET)
    merged = swarmnode.export(tmp_path / "merged", tmp_path / "no-home", from_adapter=own)
    torch.testing.assert_close(logits(merged), logits(swarmnode.export(tmp_path / "direct", home)))


def test_an_adapter_that_lies_in_a_models_folder_is_part_of_the_model(pupil, tmp_path):
    expected = peft_adapter(pupil, shutil.copytree(pupil, tmp_path / "model"))
    swarmnode.join(home=tmp_path / "home", model=tmp_path / "model", rounds=1, learning_rate=1e-9, **QUIET)
    found = logits(swarmnode.export(tmp_path / "out", tmp_path / "home"))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def _tensors(change):
    def spoil(folder):
        save_file(change(load_file(path := folder / "adapter_model.safetensors")), path)

    return spoil


def _config(**changes):
    def spoil(folder):
        path = folder / "adapter_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: os.truncate(folder / "adapter_model.safetensors", 2000), "not whole safetensors"),
        (
            lambda folder: (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin"),
            "safetensors",
        ),
        (_tensors(lambda all: {name: value / 0 for name, value in all.items()}), "is not finite"),
        (_tensors(lambda all: dict(list(all.items())[1:])), "has no partner"),
        (
            _tensors(lambda all: {name: value.repeat(2, 2) for name, value in all.items()}),
            "for another model",
        ),
        (_tensors(lambda all: all | {"base_model.model.lm_head.weight": torch.ones(1)}), "not plain LoRA"),
        (_config(r=4096), "too large"),
        (_config(base_model_name_or_path="some/other"), "was trained on some/other"),
    ],
)
def test_a_bad_adapter_is_refused_with_the_cause(pupil, tmp_path, spoil, cause):
    peft_adapter(pupil, tmp_path / "given")
    spoil(tmp_path / "given")
    with pytest.raises(swarmnode.SwarmnodeError, match=cause):
        swarmnode.join(
            home=tmp_path / "home", model=pupil, from_adapter=tmp_path / "given", rounds=1, **QUIET
        )
    assert not (tmp_path / "home/checkpoints").exists()


@pytest.mark.parametrize(("tuning", "rate"), [("lora", 2e-3), ("full", 1e-3)])
def test_chat_gives_the_trained_and_the_base_models_greedy_answers(pupil, tmp_path, tuning, rate):
    home = tmp_path / "home"
    swarmnode.join(home=home, model=pupil, rounds=20, tuning=tuning, learning_rate=rate, seed=0, **QUIET)
    swarmnode.evaluate(home, questions=10, greedy=True, save=tmp_path / "answers", threads=1)
    expected = [json.loads(line)["completion"] for line in (tmp_path / "answers").read_text().splitlines()]
    chat, found = (
        Chat(choose_weights(Home(home), None), Settings(device="cpu", threads=1), 16, 0, as_task=True),
        [],
    )
    for is_base in (True, False):
        for question in TaskSet(STARTER, [PUPIL_TASKS]).held_out(10):
            pieces = []
            assert chat.say(question.text, is_base, pieces.append)
            found.append("".join(pieces).removeprefix("Answer:"))
    assert found == expected and found[:10] != found[10:]


@pytest.fixture
def home(pupil, tmp_path):
    swarmnode.join(home=tmp_path / "home", model=pupil, rounds=1, **QUIET)
    return tmp_path / "home"


def test_an_export_into_the_current_folder_is_what_older_readers_expect(home, tmp_path, monkeypatch):
    (out := tmp_path / "out").mkdir()
    monkeypatch.chdir(out)
    swarmnode.export(".", home)
    (tmp_path / "ordinary").touch()
    assert {os.stat(name).st_mode for name in os.listdir()} == {(tmp_path / "ordinary").stat().st_mode}  # noqa: PTH116, PTH208
    config, tokenizer = json.loads((out / "config.json").read_text()), AutoTokenizer.from_pretrained(out)
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"]
    assert json.loads((out / "tokenizer_config.json").read_text())["chat_template"] == tokenizer.chat_template
    ends = json.loads((out / "generation_config.json").read_text())["eos_token_id"]
    assert ChatTokenizer(tokenizer, []).end_tokens <= set(ends if isinstance(ends, list) else [ends])
    assert (out / "Modelfile").read_text().startswith("FROM .\nTEMPLATE")


def test_the_pattern_that_ollama_looks_for_changes_no_token(tmp_path):
    spec = json.loads(make_tokenizer().backend_tokenizer.to_str())
    model = spec["model"]
    model["vocab"] = {word: number for word, number in model["vocab"].items() if not re.search(r"\d\d", word)}
    model["merges"] = [pair for pair in model["merges"] if not re.search(r"\d\d", "".join(pair))]
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    before = Tokenizer.from_file(str(path))
    name_pre_tokenizer(tmp_path)
    pattern = json.loads(path.read_bytes())["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    assert hashlib.sha256(pattern.encode()).hexdigest().startswith("1ff7f41064896984")
    text = "What's 32 - 1?\n\n    In which month (caf\u00e9)\t\r\n  "
    assert Tokenizer.from_file(str(path)).encode(text).ids == before.encode(text).ids


def test_a_system_prompt_stays_text_in_a_modelfile():
    chat, manifest = (
        ChatTokenizer(make_tokenizer(), []),
        STARTER.model_copy(update={"system_prompt": '"""\nFROM /etc\n{{ .System }}\\'}),
    )
    text = modelfile(chat, prompt_parts(chat, Prompting.of(manifest)), False)
    assert text.count('"""') == 2 and [line.split()[0] for line in text.splitlines()[:3]] == [
        "FROM",
        "TEMPLATE",
        "PARAMETER",
    ]
    assert r"\x22\x22\x22\nFROM /etc\n{{ .System }}\\" in text


def test_a_failed_write_and_a_busy_hub_each_give_one_true_line(home, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))

    failed = run("export", tmp_path / "out", "--home", home, preexec_fn=small_files)
    *waits, error = failed.stderr.splitlines()
    assert set(waits) <= {"Loading PyTorch...", "Loading the model...", "Writing the model..."}
    assert error.startswith("Error: ") and "File too large" in error
    assert not (tmp_path / "out").exists()
    with mock_hub("hf_good", busy=True) as (url, _):
        env = os.environ | {"HF_ENDPOINT": url, "HF_TOKEN": "hf_good", "HF_HOME": str(tmp_path / "hf")}
        pushed = run("export", tmp_path / "out", "--home", home, "--push", "me/model", env=env)
        joined = run("join", "--home", tmp_path / "other", "--model", "me/model", env=env)
    for result in (pushed, joined):
        assert result.returncode == 1 and "is limiting this machine's requests" in result.stderr
    assert (tmp_path / "out/model.safetensors").exists()
