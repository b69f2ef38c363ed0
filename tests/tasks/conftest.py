import logging

import pytest

from swarmnode.config import Settings
from swarmnode.tasks.catalog import compose, entries_for
from swarmnode.tasks.store import TaskStore
from swarmnode.tasks.taskset import TaskSet


@pytest.fixture
def store(tmp_path):
    return TaskStore(tmp_path / "store")


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def task_set(store):
    def build(*selection, **settings):
        entries = entries_for(selection, Settings(**settings), store)
        return TaskSet(compose("own", bytes(16), entries, "short", None), (), store)

    return build


@pytest.fixture
def told(caplog, monkeypatch):
    """What is logged, whatever a command that ran earlier in this process did to the logger."""
    monkeypatch.setattr(logging.getLogger("swarmnode"), "propagate", True)
    caplog.set_level(logging.INFO, "swarmnode")
    return caplog
