"""Tab completion, in a real bash and through the protocol that zsh and fish use."""

import os
import shlex
import subprocess

import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from swarmnode.cli.main import cli
from tests.support.processes import COMMAND, run, succeed


def offered(line):
    *words, incomplete = line.split(" ")
    found = ShellComplete(cli, {}, "swarmnode", "").get_completions(words, incomplete)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in found]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ex", ["export"]),
        ("tasks ch", ["check"]),
        ("join --min", ["--minutes"]),
        ("join --help-", ["--help-all"]),
        ("eval --sa", ["--save"]),  # and not the released spelling --samples
        ("join --tuning ", ["lora", "full"]),
        ("join --device c", ["cpu", "cuda"]),
        ("dataset out --format p", ["preference"]),
        ("join --recipe s", ["sapo"]),
        ("join --recipe ./", ["<file>"]),
        ("join --home ", ["<dir>"]),
        ("eval --test-tasks ", ["<file>"]),
        ("join --tasks ", ["<file>"]),
        ("join --tasks arit", ["arithmetic"]),
        ("join --tasks swap", ["<file>"]),  # swaps.csv is here, and wins over the built-in task
        ("predict in.csv ", ["<file>"]),
        ("join starter-r", ["starter-reasoning"]),
        ("join --rounds ", []),
    ],
)
def test_what_is_offered(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "swaps.csv").touch()
    assert offered(line) == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_each_shell_gets_its_own_script(shell):
    assert f"_SWARMNODE_COMPLETE={shell}_complete" in CliRunner().invoke(cli, ["completion", shell]).output


def test_bash_completes_with_the_printed_script(tmp_path):
    (program := tmp_path / "swarmnode").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o755)
    press_tab = (
        "COMP_WORDS=(swarmnode join --tuning l); COMP_CWORD=3; "
        '$(complete -p swarmnode | sed "s/.*-F //") ; echo "${COMPREPLY[@]}"'
    )
    script = succeed("completion", "bash") + press_tab
    variables = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=variables, text=True) == "lora\n"


def test_completion_imports_no_model_library():
    variables = {"_SWARMNODE_COMPLETE": "bash_complete", "COMP_CWORD": "3", "PYTHONPROFILEIMPORTTIME": "1"}
    done = run(env=os.environ | variables | {"COMP_WORDS": "swarmnode join --tasks arit"})
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "plain,arithmetic\n"
    assert "click" in imported and not imported & {"torch", "transformers", "rich"}
