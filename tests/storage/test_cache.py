"""Built files in the cache folder: damage is repaired, and a folder that cannot be written stops nothing."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from swarmnode.machine import cache_folder
from swarmnode.storage.cache import load_cached

CODE = bytes(range(256)) * 64


@pytest.fixture
def builds():
    return []


@pytest.fixture
def load(builds):
    def build():
        builds.append(1)
        return CODE

    return lambda loader=Path.read_bytes: load_cached("things/one.so", build, loader)


def test_it_is_built_once_however_many_ask_at_the_same_time(load, builds):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: load(), range(8))) == {CODE}
    assert len(builds) == 1


@pytest.mark.parametrize("name", ["one.so", "one.sha256"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:20], lambda data: data[:9] + b"\xff" + data[10:], None],
    ids=["empty", "cut", "changed", "deleted"],
)
def test_a_damaged_file_is_never_loaded_and_is_repaired(load, builds, name, damage):
    load()
    path = cache_folder() / "things" / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    assert load() == load() == CODE and len(builds) == 2


def test_a_whole_file_that_does_not_load_here_is_built_again(load, builds):
    def only_if_new(path):
        if len(builds) < 2:
            raise ValueError("built for another CPU")
        return path.read_bytes()

    load()
    assert load(only_if_new) == CODE and len(builds) == 2


@pytest.mark.parametrize("blocked", ["things", "things/one.so/file", "things/one.lock/file"])
def test_a_cache_that_cannot_be_written_is_named_and_the_file_still_loads(load, builds, blocked, told):
    (path := cache_folder() / blocked).parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    assert load() == CODE and len(builds) == 1
    assert f"Cannot use the cache folder {cache_folder() / 'things'}" in told.text


def test_a_code_task_names_such_a_cache_once_when_it_is_opened(task_set, monkeypatch, save, told):
    task_set("starter-code")
    assert "cache folder" not in told.text
    monkeypatch.setenv("XDG_CACHE_HOME", blocked := save("blocked", ""))
    task_set("starter-code")
    assert told.text.count(f"Cannot use the cache folder {blocked}") == 1


def test_a_whole_file_is_loaded_from_a_cache_that_cannot_be_locked(load, builds):
    load()
    (lock := cache_folder() / "things/one.lock").unlink(missing_ok=True)
    lock.mkdir()
    assert load() == CODE and len(builds) == 1


@pytest.mark.parametrize(
    ("folder", "script"),
    [
        ("kernels", "from swarmnode.model.kernels.compiled import is_built\nprint(int(is_built()))"),
        (
            "sandbox",
            "from swarmnode.envs.sandbox.runtime import *\nprint(run_program('1', '', 10**8, True).output)",
        ),
    ],
    ids=["kernels", "sandbox"],
)
def test_damaged_machine_code_is_not_run(folder, script, sandbox, tmp_path):
    def output(**variables):
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=os.environ | variables, text=True).strip()

    assert output() == "1"
    (own := tmp_path / "swarmnode" / folder).mkdir(parents=True)
    for file in (cache_folder() / folder).iterdir():
        data = file.read_bytes()
        if file.suffix in (".o", ".cwasm"):  # the headers stay, so that a loader would accept it
            data = data[:8192] + bytes(len(data) // 3) + data[8192 + len(data) // 3 :]
        (own / file.name).write_bytes(data)
    assert output(XDG_CACHE_HOME=str(tmp_path)) == "1"
