"""A program or script written against the release finds all that it used."""

import re

import click
import pytest

from swarmnode.cli.help import value_name
from swarmnode.cli.main import cli
from tests.cli.reference import every_command
from tests.compatibility.comparing import assert_same_keys


def offered(version, *command):
    """Each subcommand, flag and choice in --help, and below it, with the words that lead to it."""
    lists = version.run(*command, "--help").partition("\nOptions:\n")[2]
    options, _, commands = lists.partition("\nCommands:\n")
    for row in re.findall(r"^  (-\S+(?: \S+)*)", options, re.MULTILINE):
        flags = re.findall(r"(?<!\S)--?[\w-]+", row)
        value = row.split()[-1]
        for flag in flags:
            yield *command, flag, "alone" if value in flags else "with a value"
        for choice in value.strip("[]").split("|") if "|" in value else ():
            yield *command, flags[-1], choice
    for name in re.findall(r"^  (\w\S*)", commands, re.MULTILINE):
        yield *command, name
        yield from offered(version, *command, name)


def accepted_today():
    """The same for today's commands, read from their declarations, as help shows only one spelling."""
    for path, command in [("swarmnode", cli), *every_command()]:
        yield (words := tuple(path.split()[1:]))
        for option in command.get_params(click.Context(command)):
            for flag in (*option.opts, *option.secondary_opts) if isinstance(option, click.Option) else ():
                yield *words, flag, "alone" if option.is_flag else "with a value"
                for choice in value_name(option).split("|"):
                    yield *words, flag, choice


def test_every_command_flag_and_choice_still_exists(release):
    before = set(offered(release))
    assert {("key", "import", "--replace", "alone"), ("join", "--recipe", "sapo")} <= before
    assert sorted(before - set(accepted_today())) == []


def test_every_function_still_takes_its_parameters_with_their_defaults(release, today):
    before, now = release.call("interface"), today.call("interface")
    assert before["evaluate"] and before.keys() <= now.keys()
    for name, parameters in before.items():
        assert [one for one in parameters if one not in now[name]] == [], name
        assert [one for one in now[name] if one not in parameters and _is_required(*one)] == [], name
        positional = [one for one in parameters if one[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(positional)] == positional, name


def _is_required(_name, kind, default):
    return default == "required" and not kind.startswith("VAR_")


@pytest.mark.parametrize(
    "command",
    [
        "tasks list",
        "tasks show {tasks}/parcels.csv",
        "tasks check {tasks}/between.py",
        "tasks check {tasks}/parcels.csv --model {model} --questions 2",
        "doctor --model {model}",
    ],
)
def test_reports_keep_their_keys(release, today, pupil, command):
    words = [word.format(tasks=release.source / "examples/tasks", model=pupil) for word in command.split()]
    assert_same_keys(release.json(*words), today.json(*words))


def test_the_example_script_of_the_release_runs(release, today, pupil, tmp_path):
    printed = today.call("script", tmp_path, release.source / "examples/train_and_export.py", pupil, "2")
    assert "round 2: reward" in printed and "held-out accuracy" in printed
    assert (tmp_path / "example-node/model-2/model.safetensors").exists()
