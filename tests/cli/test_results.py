"""`eval` and `export`, and the Python interface that does the same."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import swarmnode
from swarmnode.inference.local_sampler import LocalSampler
from tests.support.hub import mock_hub
from tests.support.models import PUPIL_TASKS, load_policy
from tests.support.processes import run, succeed

TOKENS = torch.arange(3, 40)[None]


@pytest.fixture
def trained(pupil, tmp_path):
    def train(tuning="lora", rounds=40):
        home, seen = tmp_path / "home", []
        rate = {"lora": 2e-3, "full": 1e-3}[tuning]
        settings = {"tasks": PUPIL_TASKS, "learning_rate": rate, "seed": 0, "threads": 1, "tuning": tuning}
        status = swarmnode.join(model=pupil, home=home, rounds=rounds, on_round=seen.append, **settings)
        assert status == swarmnode.status(home) and status["round"] == len(seen) == rounds
        return home

    return train


def test_eval_shows_the_gain_on_held_out_questions(trained):
    home = trained()
    result = json.loads(succeed("eval", "--home", home, "--json", "--questions", 100))
    block = result["tasks"]["calendar"]
    assert (list(result["tasks"]), result["round"], block["questions"]) == (["calendar"], 40, 100)
    assert result["base"] == block["base"]["sampled"]["accuracy"]
    assert result["trained"] > result["base"] + 0.2 and 1 / 12 <= block["constant"] < 0.2
    assert block["trained"]["sampled"]["interval"][0] > block["base"]["sampled"]["interval"][1]
    assert block["trained"]["greedy"]["accuracy"] > block["base"]["greedy"]["accuracy"]
    assert f"{100 * result['trained']:.1f}" in succeed("eval", "--home", home, "--questions", 100)


def test_a_repeated_eval_runs_only_the_trained_model(trained, monkeypatch):
    home, asked, sample = trained(rounds=3), [], LocalSampler.sample

    def counted(self, prompts, *others, **named):
        asked.extend(prompts)
        return sample(self, prompts, *others, **named)

    def evaluate(**flags):
        asked.clear()
        return swarmnode.evaluate(home, questions=10, threads=1, **flags), len(asked)

    monkeypatch.setattr(LocalSampler, "sample", counted)
    first, prompts = evaluate()
    assert prompts and evaluate() == (first, prompts // 2)
    assert evaluate(max_new_tokens=3)[1] == prompts
    (home / "tasks/base-replies.json").write_text("{")
    assert evaluate() == (first, prompts)


@pytest.mark.parametrize(("tuning", "adapter"), [("lora", False), ("lora", True), ("full", False)])
def test_an_export_is_the_trained_model(trained, pupil, tmp_path, tuning, adapter):
    home = trained(tuning, rounds=5)
    out = swarmnode.export(tmp_path / "out", home, adapter=adapter)
    policy = load_policy(pupil, tuning=tuning)
    base = policy.model.module(TOKENS).logits
    policy.trainer.load(home / "checkpoints/round-00000005")
    model = AutoModelForCausalLM.from_pretrained(pupil if adapter else out)
    exported = (peft.PeftModel.from_pretrained(model, out) if adapter else model)(TOKENS).logits
    torch.testing.assert_close(exported, policy.model.module(TOKENS).logits, atol=1e-4, rtol=0)
    assert (exported - base).abs().max() > 0.05
    assert (out / "model.safetensors").exists() != adapter
    assert AutoTokenizer.from_pretrained(out).chat_template
    card = (out / "README.md").read_text()
    assert "after 5 rounds" in card and str(pupil.parent) not in card
    with pytest.raises(swarmnode.SwarmnodeError, match="not an empty folder"):
        swarmnode.export(out, home)


def test_push(trained, tmp_path):
    home = trained(rounds=2)
    with mock_hub("hf_good") as (url, received):

        def push(out, token):
            hub = {"HF_ENDPOINT": url, "HF_TOKEN": token, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_XET": "1"}
            return run("export", "--home", home, tmp_path / out, "--push", "me/model", env=os.environ | hub)

        assert "hf auth login" in push("none", "").stderr
        refused = push("kept", "hf_bad")
        assert refused.returncode == 1 and "Could not push" in refused.stderr
        assert (tmp_path / "kept/model.safetensors").exists()
        assert push("sent", "hf_good").returncode == 0
    assert received["files"] == {file.name: file.read_bytes() for file in (tmp_path / "sent").iterdir()}
    assert received["repo"].get("private") or received["repo"]["visibility"] == "private"


def test_the_example_script(pupil, tmp_path):
    script = Path(__file__).parents[2] / "examples/train_and_export.py"
    subprocess.run([sys.executable, script, pupil, "2"], cwd=tmp_path, check=True, timeout=600)
    assert (tmp_path / "example-node/model-2/model.safetensors").exists()


def test_a_run_ends_with_its_result_and_commands_that_work_when_pasted(pupil, save, tmp_path):
    rows = "".join(f"Please open account {n}.,{'odd' if n % 2 else 'even'}\n" for n in range(60))
    train, test = (save(name, f"body,kind\n{rows}") for name in ("train.csv", "test.csv"))
    home, columns = tmp_path / "a home", ("--question-column", "body", "--answer-column", "kind")
    said = succeed("join", "--home", home, "--model", pupil, "--tasks", train, *columns, "--epochs", 1)
    assert re.search(r"The best held-out check gave \d+\.\d%, at round \d+\.", said)
    measure, export, again = (shlex.split(line) for line in re.findall(r"^  swarmnode (.*)", said, re.M))
    assert (measure[0], again) == ("eval", ["join", "--home", str(home)])

    # The test file has the home's unusual columns, which are not named again.
    measured = run(*measure, "--test-tasks", test, "--greedy", "--device", "cpu", "--save", tmp_path / "s")
    assert measured.returncode == 0, measured.stderr
    assert len((tmp_path / "s").read_text().splitlines()) == 2 * 60
    assert shlex.split(measured.stderr.splitlines()[-1]) == ["swarmnode", *export]
    modelfile = shlex.split(run(*export, cwd=tmp_path).stdout.splitlines()[-1])[-1]
    assert (tmp_path / modelfile).is_file()
