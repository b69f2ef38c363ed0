"""A node of the release behind NAT, with today's relay and today's member behind another."""

import json

import pytest

from tests.compatibility.versions import PYTHON
from tests.support import nats

pytestmark = pytest.mark.namespaces


def test_the_release_is_called_through_todays_relay_and_sends_a_large_task_file(release, lab):
    relay, file, home = nats.start_seed(lab), nats.write_task_file(lab, 5 * 10**6), lab.folder / "old"
    for name in ("old", "new"):
        lab.host_behind_nat(name)
    invite = release.run("create", "lab", "--home", home, "--tasks", file).strip()
    settings = {"home": str(home), "invite": invite, "relay": relay, "listen": "/ip4/0.0.0.0/tcp/0"}
    settings |= {"local_discovery": False, "eval_every": 0}
    command = [*PYTHON, "-m", "tests.support.light_node", 0.5, json.dumps(settings)]
    lab.start("old", "old", command, {"PYTHONPATH": f"{release.source}:{release.folder}"})
    lab.light_node("new", invite, "new", relay=relay, peer=nats.address_of(lab, "old"))
    lab.exchange("old", "new")
    assert release.imports()[lab.processes["old"].pid] == release.source / "swarmnode/__init__.py"
