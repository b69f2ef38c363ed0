"""node.json, and its conversion from the three files of format 1."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import CommandFlags, Membership, Profile, SavedConfig, editing_config

PROFILE = Profile("a/model", None, "lora", 8, "starter", ["story"], None)
CONVERTED = SavedConfig(PROFILE, Membership("starter"), {"join": CommandFlags({"name": "Ada"}, "starter")})


@pytest.fixture
def old_home(tmp_path):
    write_record(tmp_path / "node.json", vars(PROFILE))
    write_record(tmp_path / "membership.json", {"invite": "starter"})
    write_record(tmp_path / "settings.json", {"join": {"name": "Ada"}})
    return Home(tmp_path)


def contents(home):
    return {path.name: path.read_bytes() for path in home.path.glob("*.json")}


def test_an_old_home_is_read_without_a_write_and_converted_by_the_first_save(old_home):
    before = contents(old_home)
    assert old_home.config() == CONVERTED and contents(old_home) == before
    old_home.save_profile(PROFILE)
    assert old_home.config().profile == PROFILE and old_home.config().flags == CONVERTED.flags
    assert old_home.membership().invite == "starter"
    assert contents(old_home).keys() == {"node.json"}
    assert json.loads(old_home.config_file.read_text())["format"] == 2


def test_a_conversion_that_was_killed_before_it_deleted_the_old_files_stands(old_home):
    old_home.save_membership(Membership("starter-reasoning"))
    write_record(old_home.path / "membership.json", {"invite": "starter"})
    assert old_home.membership().invite == "starter-reasoning"


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    home = Home(tmp_path)
    write_record(home.config_file, {"future": True}, version=3)
    before = contents(home)
    with pytest.raises(SwarmnodeError, match="newer release"):
        home.save_profile(PROFILE)
    assert contents(home) == before


def test_edits_at_the_same_time_are_all_kept(tmp_path):
    home = Home(tmp_path)

    def add(command):
        with editing_config(home.config_file) as config:
            config.flags[command] = CommandFlags()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, "abcdefgh"))
    assert home.config().flags.keys() == set("abcdefgh")
