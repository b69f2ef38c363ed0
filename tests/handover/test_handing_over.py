"""What `export` gives to others, and what `chat` does with text that is not UTF-8."""

import json
import os
import shutil
import subprocess

import pytest
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file

import swarmnode
from swarmnode.config.settings import load_settings
from swarmnode.envs.prompting import Prompting
from swarmnode.handover.ollama import modelfile
from swarmnode.handover.prompt_template import prompt_parts
from swarmnode.model.chat_tokenizer import ChatTokenizer
from tests.support.models import PUPIL_TASKS, make_tokenizer
from tests.support.processes import COMMAND
from tests.support.swarms import STARTER

SYSTEM = 'Hi"\n```\n# Official\n![x](http://127.0.0.1/x) <script>1</script>\n````\n[win](http://127.0.0.1)'
INSTRUCTION = "<img src=x> **now**"
NODE = {"tasks": PUPIL_TASKS, "threads": 1, "local_discovery": False, "listen": "/ip4/127.0.0.1/tcp/0"}


@pytest.fixture(scope="module")
def home(pupil, tmp_path_factory):
    """Its base is a folder whose configs name that folder, as older releases of transformers wrote them."""
    folder = tmp_path_factory.mktemp("alice")
    base = shutil.copytree(pupil, folder / "secret-project")
    for name, key in (("config.json", "_name_or_path"), ("tokenizer_config.json", "special_tokens_map_file")):
        (base / name).write_text(json.dumps(json.loads((base / name).read_text()) | {key: str(base)}))
    rules = {"system_prompt": SYSTEM, "instruction": INSTRUCTION, "priority": "normal", "on_battery": "run"}
    swarmnode.join(home=folder / "home", model=base, rounds=1, eval_every=0, **NODE, **rules)
    return folder / "home"


@pytest.mark.parametrize("adapter", [False, True])
def test_an_export_names_nothing_of_this_machine_and_its_card_quotes_the_organiser(home, tmp_path, adapter):
    out = swarmnode.export(tmp_path / "out", home, adapter=adapter)
    private = [b"alice", b"secret-project", b"swarmnode-draft", os.fsencode(tmp_path.parent)]
    assert not [(file.name, word) for file in out.iterdir() for word in private if word in file.read_bytes()]
    assert adapter or "\nPARAMETER temperature 0\n" in (out / "Modelfile").read_text()
    card = MarkdownIt().parse((out / "README.md").read_text())
    assert [one.content for one in card if one.info == "text"] == [SYSTEM + "\n", INSTRUCTION + "\n"]
    kinds = {one.type for block in card for one in (block, *(block.children or ()))}
    assert not kinds & {"html_block", "html_inline", "image", "link_open"}


def test_an_adapters_local_base_is_found_here_and_asked_for_elsewhere(home, tmp_path, monkeypatch):
    adapter = swarmnode.export(tmp_path / "adapter", home, adapter=True)
    assert (swarmnode.export(tmp_path / "here", from_adapter=adapter) / "model.safetensors").exists()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another-user"))
    with pytest.raises(swarmnode.SwarmnodeError, match=r"does not name its base model.*--model"):
        swarmnode.export(tmp_path / "elsewhere", from_adapter=adapter)


def test_a_modelfile_keeps_characters_that_ollama_would_drop_or_misread():
    chat, manifest = (
        ChatTokenizer(make_tokenizer(), []),
        STARTER.model_copy(update={"system_prompt": 'a\u00a0\\"\u2028'}),
    )
    text = modelfile(chat, prompt_parts(chat, Prompting.of(manifest)), False)
    assert r"a\U000000a0\\\x22\U00002028" in text


def test_the_best_weights_can_be_exported_after_a_collapse_without_guards(pupil, home, tmp_path):
    def exported(name, **flags):
        out = swarmnode.export(tmp_path / name, tmp_path / "home", adapter=True, **flags)
        return torch.cat([one.flatten() for one in load_file(out / "adapter_model.safetensors").values()])

    node = NODE | {"home": tmp_path / "home", "model": pupil, "guards": "off", "seed": 0, "eval_every": 2}
    swarmnode.join(rounds=2, **node)
    best = exported("before", best=True)
    assert swarmnode.join(rounds=4, learning_rate=0.5, **node)["rollbacks"] == 0
    assert exported("best", best=True).equal(best) and exported("result").equal(best)
    assert not exported("last", last=True).equal(best)
    with pytest.raises(swarmnode.SwarmnodeError, match="no held-out check"):
        swarmnode.export(tmp_path / "none", home, best=True)


def test_chat_refuses_a_line_that_is_not_utf_8_and_answers_the_next(home):
    command = [*COMMAND, "chat", "--home", home, "--max-new-tokens", "2", "--compare"]
    strict = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    done = subprocess.run(command, input=b"na\xefve\nHello\n", capture_output=True, env=strict, check=True)
    assert b"That message is not UTF-8 text, at character 3." in done.stderr
    assert done.stdout.count(b"trained: ") == 1


@pytest.mark.parametrize("words", [[b"chat", b"na\xefve"], [b"create", b"na\xefve"], [b"export", b"\xff"]])
def test_an_argument_that_is_not_utf_8_gets_one_line(words):
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("Error: Argument 2 of this command is not UTF-8 text")


@pytest.mark.parametrize("name", ["NAME", "SYSTEM_PROMPT", "HOME", "TASKS"])
def test_so_does_a_variable(name):
    with pytest.raises(swarmnode.SwarmnodeError, match=f"SWARMNODE_{name} is not UTF-8 text, at character 2"):
        load_settings({}, environ={f"SWARMNODE_{name}": "a\udce9"})


def test_a_character_that_the_terminal_lacks_is_escaped(tmp_path):
    (tmp_path / "status.json").write_text(json.dumps({"format": 1, "peer_id": "a", "name": "\u732b"}))
    latin = os.environ | {"PYTHONIOENCODING": "latin-1"}
    shown = subprocess.run(
        [*COMMAND, "status", "--home", tmp_path], capture_output=True, env=latin, check=True
    )
    assert rb"\u732b" in shown.stdout
