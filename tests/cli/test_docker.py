"""The compose file's own commands, run outside Docker."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.lab import ROOT

SERVICES, TEAM = (
    yaml.safe_load((ROOT / "docker" / name).read_text())["services"] for name in ("compose.yaml", "team.yaml")
)


@pytest.mark.parametrize("services", [SERVICES, TEAM], ids=["swarm", "team"])
def test_one_service_builds_the_image_and_the_others_wait_for_it(services):
    (builder,) = [name for name, service in services.items() if "build" in service]
    for name in services.keys() - {builder}:
        service = services[name]
        assert (service["image"], service["pull_policy"]) == (services[builder]["image"], "never")
        assert builder in service["depends_on"]


def test_the_teams_seed_and_a_member_come_up_as_composed(lab, pupil):
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SWARMNODE_THREADS": "1",
        "SWARMNODE_MODEL": str(pupil),  # a hub name would need no such variable
        "MODEL": str(pupil),
        "TASKS": "tickets.csv",
    }
    for service in ("seed", "member-1"):
        script = TEAM[service]["command"][0].replace("$$", "$").replace(" /seed", f" {lab.folder}/seed")
        script = script.replace('"/tasks/', f'"{ROOT}/examples/tasks/')
        lab.start(
            service, None, ["sh", "-c", script], variables | {"SWARMNODE_HOME": str(lab.folder / service)}
        )
        member = lab.status(service)["peer_id"]
    lab.wait(lambda: member in (lab.status("seed")["team"] or {"present": []})["present"], "member-1")


@pytest.mark.namespaces
def test_the_seed_a_node_and_the_dashboard_come_up_as_composed(lab, pupil):
    address = lab.public_host("seed")

    def command(service, script):
        environment = {"SWARMNODE_HOME": lab.folder / service, "SWARMNODE_LISTEN": "/ip4/0.0.0.0/tcp/4001"}
        environment |= SERVICES[service]["environment"] | {"SWARMNODE_MODEL": pupil, "SWARMNODE_THREADS": 1}
        environment |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SWARMNODE_LOCAL_DISCOVERY": 0,
        }
        # What Docker would supply: the seed's name, its volume, and one dollar sign for two.
        variables = [
            f"{key}={value}".replace("/dns4/seed", f"/ip4/{address}") for key, value in environment.items()
        ]
        return [
            "env",
            *variables,
            "sh",
            "-c",
            script.replace("$$", "$").replace(" /seed", f" {lab.folder}/seed"),
        ]

    def is_healthy(service):
        check = " ".join(SERVICES["seed"]["healthcheck"]["test"][1:])
        return subprocess.run(command(service, check), capture_output=True).returncode == 0

    assert not is_healthy("seed")
    for service in ("seed", "node-1", "dashboard"):
        if service != "seed":
            lab.public_host(service)
        lab.start(service, service, command(service, *SERVICES[service]["command"]))
        lab.wait(lambda: is_healthy(service), service)  # noqa: B023
    lab.wait(lambda: lab.status("seed")["groups_received"], "node-1")
    fetch = (
        "import urllib.request as u; print(u.urlopen('http://localhost:8765/api/summary').read().decode())"
    )
    lab.wait(
        lambda: json.loads(lab.inside("dashboard", sys.executable, "-c", fetch))["nodes_online"] >= 2,
        "dashboard",
    )
    lab.kill("seed")
    assert not is_healthy("seed")
