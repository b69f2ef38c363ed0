import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for, new_manifest
from swarmnode.envs.taskset import TaskSet
from swarmnode.storage.blobs import BlobStore

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")

SLOW_MARKERS = {"slow", "hub", "namespaces", "extra"}
# These train a model, or start nodes, a browser, the sandbox or an earlier release.
SLOW_FIXTURES = {"pupil", "lab", "start_node", "open_tab", "sandbox", "release", "second_release"}


@pytest.fixture
def sandbox(isolated, tmp_path_factory):
    """The interpreter takes most of a minute to build."""
    share_between_tests("sandbox", tmp_path_factory)


def share_between_tests(name, tmp_path_factory):
    (built := tmp_path_factory.getbasetemp().parent / f"swarmnode-{name}").mkdir(exist_ok=True)
    (cache := Path(os.environ["XDG_CACHE_HOME"], "swarmnode")).mkdir(parents=True, exist_ok=True)
    (cache / name).symlink_to(built)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, tmp_path_factory):
    """Keep tests away from the user's own settings and nodes, and on loopback."""
    for name in [name for name in os.environ if name.startswith("SWARMNODE_")]:
        monkeypatch.delenv(name)
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    share_between_tests("kernels", tmp_path_factory)
    monkeypatch.setenv("SWARMNODE_HOME", str(tmp_path / "default-home"))
    monkeypatch.setenv("SWARMNODE_PRIORITY", "normal")  # or other tests would starve its nodes
    monkeypatch.setenv("SWARMNODE_ON_BATTERY", "run")
    monkeypatch.setenv("SWARMNODE_LISTEN", "/ip4/127.0.0.1/tcp/0")


@pytest.fixture(params=["tuned", "torch"])
def either_kernels(request, monkeypatch):
    """With the tuned CPU kernels, and with torch alone, as on a GPU."""
    from swarmnode.model.kernels import compiled

    if request.param == "torch":
        monkeypatch.setattr(compiled, "_library", lambda _: None)
    return request.param


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder for each architecture, with random weights."""
    from tests.support.models import save_random_model

    built = {}

    def folder(architecture, chat=True):
        if (architecture, chat) not in built:
            built[architecture, chat] = save_random_model(
                tmp_path_factory.mktemp(architecture), architecture, chat
            )
        return built[architecture, chat]

    return folder


@pytest.fixture(scope="session")
def pupil(tmp_path_factory):
    from tests.support.models import save_pupil

    return save_pupil(tmp_path_factory.mktemp("pupil"))


@pytest.fixture
def start_node(tmp_path):
    from tests.support.processes import NodeProcess

    started = []

    def start(home, *arguments):
        started.append(NodeProcess(tmp_path / home, arguments))
        return started[-1]

    yield start
    for node in started:
        node.process.kill()
        node.process.wait()


@pytest.fixture
def lab(tmp_path):
    from tests.support.lab import Lab

    with Lab(tmp_path) as made:
        yield made


def pytest_addoption(parser):
    parser.addoption("--vllm", action="store_true", help="also run the checks that need a real vLLM")
    parser.addoption("--extras", action="store_true", help="run only the tests that need an extra")
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "extra(name): needs an extra that `dev` lacks")


def pytest_collection_modifyitems(config, items):
    from tests.support.optional import extra_for

    if config.getoption("--extras"):
        keep_only(extra_for, items, config)
    if config.getoption("--quick"):
        keep_only(is_quick, items, config)


def keep_only(is_wanted, items, config):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def is_quick(item):
    markers = {marker.name for marker in item.iter_markers()}
    return SLOW_MARKERS.isdisjoint(markers) and SLOW_FIXTURES.isdisjoint(item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return failed_if_ci_forbids_its_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return failed_if_ci_forbids_its_skip((yield), collector.config)


def failed_if_ci_forbids_its_skip(report, config):
    from tests.support.optional import may_skip_in_ci

    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not may_skip_in_ci(reason, config.getoption("--extras")):
            report.outcome, report.longrepr = "failed", f"CI must run this test. {reason}"
    return report


@pytest.hookimpl(tryfirst=True)  # before a file's own skipif, so that the reason is this one
def pytest_runtest_setup(item):
    from tests.support.optional import missing_for

    if reason := missing_for(item):
        pytest.skip(reason)
    if item.get_closest_marker("vllm") and not item.config.getoption("--vllm"):
        pytest.skip("needs --vllm")
    if item.get_closest_marker("namespaces"):
        from tests.support.lab import can_make_namespaces

        if not can_make_namespaces():
            pytest.skip("needs root, iproute2 and nftables")


@pytest.fixture
def store(tmp_path):
    return BlobStore(tmp_path / "store")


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
        return TaskSet(new_manifest("own", bytes(16), entries, "short", None), (), store)

    return build


@pytest.fixture
def told(caplog, monkeypatch):
    """What is logged, whatever a command that ran earlier in this process did to the logger."""
    monkeypatch.setattr(logging.getLogger("swarmnode"), "propagate", True)
    caplog.set_level(logging.INFO, "swarmnode")
    return caplog
