"""Help that a newcomer can use, one name for one thing, and the reference page that is made from both."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from swarmnode.cli.help import FlagHelp, Group
from swarmnode.cli.main import cli
from swarmnode.cli.options import HARDWARE_OPTIONS
from swarmnode.cli.topics import FLAG_TOPICS
from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from tests.cli import reference

COMMANDS = dict(reference.every_command())
LEAVES = {path: command for path, command in COMMANDS.items() if not isinstance(command, Group)}


def shown(*words):
    result = CliRunner().invoke(cli, words, terminal_width=78)  # what click takes of 80 columns
    assert result.exit_code == 0, result.output
    return result.output


def listed_flags(text):
    return re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)


def parsed(line):
    path = max((path for path in LEAVES if f"{line} ".startswith(f"{path} ")), key=len)
    return LEAVES[path].make_context(path, shlex.split(line.removeprefix(path))).params


def test_the_reference_page_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `python -m tests.cli.reference`"


@pytest.mark.parametrize("path", ["swarmnode", *COMMANDS])
def test_help_fits_60_lines_of_80_columns(path):
    lines = shown(*path.split()[1:], "--help").splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 80


def test_join_shows_a_first_jobs_flags_and_help_all_shows_each_once_under_a_topic():
    first, everything = listed_flags(shown("join", "--help")), shown("join", "--help-all")
    assert {"--tasks", "--model", "--home", "--minutes", "--help-all"} <= {*first} and len(first) <= 13
    settings = [flag(name) for name in Settings.model_fields if name != "invite"]
    assert sorted(listed_flags(everything)) == sorted([*settings, "--config"])
    assert "Options:" not in everything and "\nHardware:\n  --device " in everything


def test_every_command_is_listed_under_a_topic_on_one_line():
    text = shown("--help")
    assert "Commands:" not in text and "Fine-tune" in text.splitlines()[2]
    for name, command in cli.commands.items():
        assert re.search(rf"^  {name} +{re.escape(command.summary)}$", text, re.MULTILINE), name


def test_topics_name_only_real_flags():
    real = {option.opts[0] for command in LEAVES.values() for option in command.flags}
    assert not {name for names in FLAG_TOPICS.values() for name in names.split()} - real


@pytest.mark.parametrize("path", LEAVES)
def test_each_command_explains_its_arguments_and_flags_and_has_an_example_that_parses(path):
    command = LEAVES[path]
    for option in command.flags:
        assert re.fullmatch(r"[A-Z].{10,}\.", FlagHelp.of(option).meaning), option.opts
    for word in command.usage_words()[:-1]:
        name = word.strip("[]").split("|")[0]
        assert name in command.help, name
    assert command.example.startswith(path)
    for line in command.example.splitlines():
        parsed(line.partition(" > ")[0])


def test_no_spelling_that_one_command_hides_is_shown_by_another():
    hidden = set()
    for command in LEAVES.values():
        for option in (one for one in command.params if isinstance(one, click.Option)):
            hidden |= {*option.opts[0 if option.hidden else 1 :]}
    assert hidden == {"--samples", "--invite", "--question", "--port", "--help-all"}
    for path in LEAVES:
        words = set(re.findall(r"--[\w-]+", shown(*path.split()[1:], "--help-all")))
        assert not words & hidden, path


@pytest.mark.parametrize(
    ("today", "released"),
    [
        ("eval --group-size 3", "eval --samples 3"),
        ("leaderboard --group-size 3", "leaderboard --samples 3"),
        ("dashboard --dashboard-port 9", "dashboard --port 9"),
    ],
)
def test_a_released_spelling_means_the_same(today, released):
    default = parsed(f"swarmnode {today.split()[0]}")
    assert parsed(f"swarmnode {today}") == parsed(f"swarmnode {released}") != default


@pytest.mark.parametrize(
    "words", ["leaderboard", "leaderboard --invite", "fetch best out", "fetch best out --invite"]
)
def test_an_invite_is_read_as_an_argument_and_from_the_released_flag(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "starter-reasoning" in str(CliRunner().invoke(cli, [*words.split(), "startr"]).exception)


@pytest.mark.parametrize(
    "name", ["join", "eval", "predict", "chat", "leaderboard", "fetch", "tasks check", "doctor"]
)
def test_every_command_that_runs_a_model_takes_the_hardware_flags(name):
    assert {*map(flag, HARDWARE_OPTIONS)} <= {*listed_flags(shown(*name.split(), "--help-all"))}
