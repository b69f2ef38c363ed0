"""Runs the commands of docs/tutorial.md, as the page has them, on a tiny model and on loopback."""

import csv
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from transformers import AutoModelForCausalLM

import swarmnode
from tests.support.processes import wait_for

ROOT = Path(__file__).parents[2]
MODEL, EVERY_INTERFACE = "HuggingFaceTB/SmolLM2-135M-Instruct", "/ip4/0.0.0.0/tcp/4001"
IN_THE_BACKGROUND = "# leave this running"


class Step(NamedTuple):
    script: str
    shown: str  # the output that the page shows for it


def steps():
    """The page's blocks of commands, but for the installation, which CI has done, and Ollama's."""
    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page, re.MULTILINE | re.DOTALL)
    assert "pip install" in blocks[0][0]
    return [Step(*block) for block in blocks[1:] if not block[0].startswith("ollama ")]


class Shell:
    """Runs each block in the folder where the block before it ended."""

    def __init__(self, folder, model, leaving):
        self.folder, self.running, self._leaving = folder, [], leaving
        self._replaced = {MODEL: str(model), EVERY_INTERFACE: "/ip4/127.0.0.1/tcp/0"}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env = os.environ | {"PATH": path, "SWARMNODE_THREADS": "1"}

    def run(self, script):
        for written, used in self._replaced.items():
            script = script.replace(written, used)
        options = {"cwd": self.folder, "env": self._env, "stdin": subprocess.DEVNULL, "text": True}
        if IN_THE_BACKGROUND in script:
            self.running.append(
                self._leaving.enter_context(subprocess.Popen(["sh", "-c", f"exec {script}"], **options))
            )
            self._leaving.callback(self.running[-1].kill)
            return ""
        result = subprocess.run(["sh", "-ec", f"{script}pwd"], capture_output=True, timeout=900, **options)
        assert result.returncode == 0, script + result.stdout + result.stderr
        *lines, folder = result.stdout.splitlines()
        self.folder = Path(folder)
        if invite := re.search(r"swarm-[a-z2-7]{50,}", result.stdout):
            # The tiny model is a folder, which a member must name. One on the hub is fetched by itself.
            self._replaced["INVITE"] = f"{invite[0]} --model {self._replaced[MODEL]}"
        return "\n".join(lines) + "\n" + result.stderr


def suggested_commands(output):
    """The first two words of each command that an output suggests."""
    return re.findall(r"^ +((?:swarmnode|ollama) [a-z]+)", output, re.MULTILINE)


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path, tiny_model):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with ExitStack() as leaving:
        shell = Shell(tmp_path, tiny_model("llama"), leaving)
        for step in steps():
            printed = shell.run(step.script)
            assert set(suggested_commands(step.shown)) <= set(suggested_commands(printed)), printed
        (first,) = shell.running
        first.send_signal(signal.SIGINT)
        wait_for(lambda: first.poll() is not None)
        assert first.returncode == 0

    folder = shell.folder
    with (folder / "answers.csv").open() as answers:
        rows = list(csv.DictReader(answers))
    assert len(rows) == 2 and "prediction" in rows[0]
    AutoModelForCausalLM.from_pretrained(folder / "my-model")
    assert "cancel, damaged, late, refund" in (folder / "my-model/Modelfile").read_text()
    members = [swarmnode.status(folder / home) for home in ("first", "second")]
    assert set(members[1]["team"]["steps"]) == {member["peer_id"] for member in members}
