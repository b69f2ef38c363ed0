import codecs
from pathlib import Path

import pytest

from swarmnode.config.settings import Settings, load_settings
from swarmnode.config.user_input import flag
from swarmnode.errors import SwarmnodeError

ROOT = Path(__file__).parents[2]
TEXT = 'model = "modèle"\nrounds = 5\ngroup-size = 4\nlocal = 2\ntasks = "swaps, story"\n'


def test_later_sources_win(tmp_path):
    (tmp_path / "node.toml").write_text(TEXT)
    environ = {
        "SWARMNODE_ROUNDS": "6",
        "SWARMNODE_LOCAL": "3",
        "SWARMNODE_CONFIG": str(tmp_path / "node.toml"),
    }
    settings = load_settings({"rounds": "7", "local": None}, environ=environ)
    assert (settings.lora_rank, settings.group_size, settings.local, settings.rounds) == (16, 4, 3, 7)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-32"),
    ],
    ids=["utf-8", "notepad", "powershell", "unmarked-utf-16", "utf-32"],
)
def test_files_as_editors_save_them(tmp_path, data):
    (tmp_path / "node.toml").write_bytes(data)
    settings = load_settings({}, tmp_path / "node.toml", {})
    assert (settings.model, settings.rounds, settings.tasks) == ("modèle", 5, ("swaps", "story"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"round = 5", "'round' in .*node.toml is not a setting. Did you mean rounds"),
        (b"rounds = true", "'rounds' in .*node.toml cannot be True"),
        (b"rounds = 2.5", "cannot be 2.5"),
        (b"kl = nan", "finite"),
        (b"peer = [1]", "a list of texts"),
        (b"home = ''", "folder's path"),
        (b"max_memory = 4", "like 4GB"),
        (b"max_memory = '4'", "like 4GB"),
        (b"max_memory = '1,5GB'", "like 4GB"),
        (b"max_memory = '1GB 500MB'", "like 4GB"),
        (b"group_size = 4\ngroup-size = 5", "twice"),
        (b"local = 1\nmodel: x", "not valid TOML.*line 2"),
        (b"\n\nmodel = '\xe8'", "line 3, is not UTF-8"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, data, message):
    (tmp_path / "node.toml").write_bytes(data)
    with pytest.raises(SwarmnodeError, match=message):
        load_settings({}, tmp_path / "node.toml", {})


def test_an_unknown_variable_fails():
    with pytest.raises(SwarmnodeError, match=r"SWARMNODE_MODLE is not a setting\. Did you mean model"):
        load_settings({}, environ={"SWARMNODE_MODLE": "x"})


@pytest.mark.parametrize(
    ("text", "size"),
    [("4GB", 4 * 10**9), ("1.5 g", 15 * 10**8), ("512MiB", 2**29), ("20KB/s", 20_000), ("2Gi", 2**31)],
)
def test_sizes(text, size):
    assert load_settings({"max_memory": text}).max_memory == size


def test_the_example_loads_and_every_setting_is_documented():
    assert load_settings({}, ROOT / "examples/node.toml", {}).tasks == ("arithmetic:2-4", "story", "swaps")
    manual = (ROOT / "docs/commands.md").read_text()
    assert [name for name in Settings.model_fields if f"`{flag(name)}" not in manual] == ["invite"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tasks = " + "[" * 5000 + "]" * 5000, "too deeply"),
        ("rounds = " + "9" * 5000, "too long"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=["deep", "long", "large"],
)
def test_a_file_past_the_parsers_limits_gives_its_cause(save, text, cause):
    with pytest.raises(SwarmnodeError, match=cause):
        load_settings({}, save("node.toml", text))
