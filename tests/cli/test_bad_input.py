"""A mistake gets one line with the fix and a non-zero exit, before torch loads or anything is written."""

import os

import pytest

from swarmnode.protocol.invite import Invite
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Profile
from tests.support.processes import run
from tests.support.swarms import ORGANISER, OWN_SWARM


def run_without_torch(*arguments, **options):
    result = run(
        *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "HF_HUB_OFFLINE": "1"}, **options
    )
    lines = result.stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines if line.startswith("import time:")}
    assert "click" in imported and not imported & {"torch", "transformers"}
    return result, [line for line in lines if not line.startswith("import time:")]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("join --model nobody/no-such-model", "Check the spelling"),
        ("join --model not/a/name", "Check the spelling"),
        ("join --model ./missing", "is not a folder"),
        ("join --model .", "no readable config.json"),
        ("join --model encoder", "not a causal language model"),
        ("join --peer 127.0.0.1:4001", "like /ip4/"),
        ("join --peer /ip4/127.0.0.1/tcp/4001", "/p2p/"),
        (f"join --peer /ip4/127.0.0.1/tcp/4001/p2p/{ORGANISER.peer_id[:-3]}", "whole one"),
        ("join --listen /ip4/127.0.0.1/tcp/70000", "write it like"),
        ("join startr", "starter-reasoning"),
        (f"join {Invite(swarm=OWN_SWARM).to_text()[:-2]}", "copy the whole of it"),
        ("join --tasks chess", "Choose from arithmetic"),
        ("join --group-size 1", "--group-size cannot be '1'"),
        ("join --rounds many", "integer"),
        ("join --tuning all", "'lora' or 'full'"),
        ("join --modle x", "--model"),
        ("join --config missing.toml", "Check the path"),
        ("join --home encoder/config.json", "Give --home a folder"),
        ("jion", "swarmnode --help"),
        ("status", "No node has run"),
        ("eval", "No node has trained"),
        ("eval --group-size 0", "at least 1"),
        ("export out", "No node has trained"),
    ],
)
@pytest.mark.slow
def test_one_line(tmp_path, arguments, advice):
    (tmp_path / "encoder").mkdir()
    (tmp_path / "encoder/config.json").write_text('{"architectures": ["BertForMaskedLM"]}')
    result, (line,) = run_without_torch(*arguments.split(), cwd=tmp_path)
    assert result.returncode != 0 and result.stdout == ""
    assert line.startswith("Error: ") and advice in line
    assert [path.name for path in tmp_path.iterdir()] == ["encoder"]


@pytest.mark.parametrize("change", ["--model other/model", "--lora-rank 8", "--tuning full"])
@pytest.mark.slow
def test_another_model_on_the_same_home_overwrites_nothing(tmp_path, change):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    home = Home(tmp_path)
    home.save_profile(Profile("first/model", "abc", "lora", 16, "starter", [], None))
    Checkpoints(home.checkpoints).save(3, 0, lambda _: None)
    before = contents()
    result, (line,) = run_without_torch("join", "--home", tmp_path, *change.split())
    assert result.returncode == 1 and f"holds training for {change.split()[0]}" in line and "--home" in line
    assert contents() == before


@pytest.mark.parametrize("command", ["", "join", "status", "eval", "export"])
@pytest.mark.slow
def test_help_loads_nothing_heavy(command):
    result, errors = run_without_torch(*command.split(), "--help")
    assert (result.returncode, errors) == (0, []) and "Usage: swarmnode" in result.stdout
