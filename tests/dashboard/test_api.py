"""The routes, over real HTTP."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from swarmnode.dashboard.app import make_app
from swarmnode.dashboard.server import serving
from swarmnode.dashboard.swarm_view import MAX_LINKED, MAX_TASKS
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.names import nickname
from swarmnode.storage.files import read_record, write_record
from tests.dashboard.folders import (
    ME,
    append,
    line,
    peer_id,
    prepare_run,
    write_busy_home,
    write_status,
    write_swarm,
)
from tests.support.processes import COMMAND, run

ROUTES = [
    "/",
    "/healthz",
    "/metrics",
    *(f"/api/{one}" for one in ("summary", "node", "swarm", "rollouts", "leaderboard", "arms")),
]
ONE, TWO = peer_id(1), peer_id(2)


def samples(response):
    families = text_string_to_metric_families(response.text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def test_an_absent_folder_is_served_untouched_and_followed_once_it_fills(tmp_path, client):
    web = client(tmp_path / "later")
    assert [web.get(route).status_code for route in ROUTES] == [200] * len(ROUTES)
    summary = web.get("/api/summary").json()
    assert (summary["format"], summary["state"], summary["nodes_online"]) == (1, "waiting", 0)
    assert not (tmp_path / "later").exists()
    prepare_run(tmp_path / "later", nodes=3, rounds=5)
    summary = web.get("/api/summary").json()
    assert (summary["kind"], summary["run"], summary["nodes_known"]) == ("simulation", "swarm/seed-0", 3)


def test_a_homes_figures_come_from_its_files(home, client):
    write_status(home, round=2, groups_used=3, rejected={"flat": 2, "x": 1, "y": 4}, model="/home/ann/tiny")
    first = line(1, reward_local=0.25, reward_by_task={"swaps": 0.25}, origins=[ONE, TWO])
    second = line(2, reward_local=0.75, origins=[ONE], heldout=0.5, heldout_by_task={"swaps": 0.625})
    append(home / "metrics.jsonl", [first, second])
    write_record(home / "baseline.json", {"heldout": 0.125, "heldout_by_task": {"swaps": 0.375}})
    write_swarm(
        home,
        [
            {"peer_id": ME, "online": True, "learned_from": {ME: 99}},
            {"peer_id": ONE, "online": True, "learned_from": {ME: 5}, "solved": {"swaps": 20}, "tasks": None},
            {"peer_id": TWO, "online": False, "name": "two", "solved": {"swaps": 10}},
            {"peer_id": peer_id(3), "reward": "high"},
            {"peer_id": peer_id(4), "online": True, "role": "observe"},
        ],
    )
    web = client(home)
    summary, node, swarm = (web.get(f"/api/{one}").json() for one in ("summary", "node", "swarm"))
    assert (summary["nodes_online"], summary["nodes_known"], summary["model"]) == (2, 3, "tiny")
    assert (summary["reward"], summary["heldout"], summary["base"]) == (0.5, 0.5, 0.125)
    assert summary["groups"] == {"sampled": 8, "flat": 2, "given": 0, "received": 0, "used": 3, "taught": 5}
    assert node["curves"] == {"local": [[1, 0.25], [2, 0.75]], "heldout": [[2, 0.5]]}
    assert [(one["reward"], one["heldout"], one["base"]) for one in node["tasks"]] == [(0.25, 0.625, 0.375)]
    assert node["seconds"] == {"sampling": 2.25, "training": 1.5, "other": 0.25}
    partners = [(one["name"], one["used"], one["taught"]) for one in node["partners"]]
    assert partners == [(nickname(ONE), 2, 5), ("two", 1, 0)]
    assert swarm["links"] == [{"from": ME, "to": ONE, "groups": 5}]
    assert swarm["tasks"] == [{"task": "swaps", "first": TWO, "spread": [[10, 1], [20, 2]]}]

    metrics = samples(web.get("/metrics"))
    assert metrics["swarmnode_nodes_online",] == 2 and metrics["swarmnode_state", "running"] == 1
    assert metrics["swarmnode_groups_total", "used"] == 3
    rejected = {
        key[1]: value for key, value in metrics.items() if key[0] == "swarmnode_rejected_total" and value
    }
    assert rejected == {"flat": 2, "other": 5}


def test_nobody_counts_as_online_on_the_word_of_an_old_file(home, client):
    write_status(home)
    write_swarm(home, [{"peer_id": ONE, "online": True}], updated=time.time() - 600)
    web = client(home)
    assert web.get("/api/summary").json()["nodes_online"] == 0
    assert [node["online"] for node in web.get("/api/swarm").json()["nodes"]] == [None]


def test_peers_cannot_make_tasks_links_or_labels_grow(home, client):
    write_status(home)
    web, ids = client(home), [peer_id(n) for n in range(60)]
    labels = samples(web.get("/metrics")).keys()
    claims = {"learned_from": dict.fromkeys(ids, 1)}
    write_swarm(home, [{"peer_id": id, "name": id, "tasks": {id: 1, "zebra": 0}} | claims for id in ids])
    swarm = web.get("/api/swarm", params={"node": ids[50]}).json()
    assert len(swarm["tasks"]) == MAX_TASKS and swarm["tasks"][-1]["task"] == "zebra"
    linked = {link["to"] for link in swarm["links"]}
    assert len(linked) == MAX_LINKED and ids[50] in linked
    assert samples(web.get("/metrics")).keys() == labels


def test_a_partial_answer_says_so_and_a_plain_one_is_whole(home, client, monkeypatch):
    monkeypatch.setattr("swarmnode.dashboard.sources.folder._SLICE_SECONDS", (-1,))
    write_status(home)
    append(home / "metrics.jsonl", map(line, range(1, 1001)))
    web = client(home)
    part, whole = web.get("/api/summary?partial=1").json(), web.get("/api/summary").json()
    assert 0 < part["progress"] < 1 and 0 < part["groups"]["sampled"] < 4000
    assert (whole["progress"], whole["groups"]["sampled"]) == (1, 4000)


def test_a_simulated_node_that_falls_silent_goes_offline(tmp_path, client):
    simulated = prepare_run(tmp_path, nodes=2, rounds=9)
    moments = [(n, node) for n in range(1, 10) for node in ("node-1", "node-2") if n < 3 or node == "node-1"]
    seconds = simulated.arm.world.round_seconds
    append(simulated.folder / "rounds.jsonl", (line(n, node=node, time=n * seconds) for n, node in moments))
    web = client(tmp_path)
    swarm = web.get("/api/swarm").json()
    assert [node["online"] for node in swarm["nodes"]] == [True, False]
    assert [count for _, count in swarm["online"]] == [1, 2, 2, 2, 1, 1, 1, 1, 1]
    summary = web.get("/api/summary?node=node-2").json()
    assert summary["round"] == 2 and "interrupted" in summary["health"]["sentence"]
    for wrong in ("node=node-3", "run=swarm/seed-1", "run=../.."):
        assert web.get(f"/api/node?{wrong}").status_code == 404


def test_a_simulation_of_real_nodes_shows_what_their_homes_hold(tmp_path, client):
    first = prepare_run(tmp_path, nodes=2, rounds=9, processes=True).folder / "nodes/node-1"
    write_busy_home(first, nodes=3, rounds=1)
    web = client(tmp_path)
    groups = web.get("/api/rollouts").json()["groups"]
    assert {group["name"] for group in groups if group["verdict"] == "own"} == {"node-1"}
    assert web.get("/api/summary").json()["base"] == read_record(first / "baseline.json")["heldout"]


def test_a_damaged_record_is_reported_until_it_is_mended(home, client):
    write_status(home)
    web = client(home)
    (home / "swarm.json").write_text("{")
    broken = web.get("/api/swarm")
    assert broken.status_code == 503 and "swarm.json is damaged" in broken.json()["error"]
    assert web.get("/healthz").json()["ok"]
    write_swarm(home, [])
    assert web.get("/api/swarm").status_code == 200


def test_the_manual_lists_every_key_and_metric(home, client, tmp_path):
    def keys(value):
        if isinstance(value, list):
            return set().union(*map(keys, value))
        inner = [one for key, one in value.items() if key != "rejected"] if isinstance(value, dict) else None
        return set() if inner is None or "swaps" in value else {*value, *keys(inner)}

    write_busy_home(home, nodes=4, rounds=100)
    web, manual = client(home), (Path(__file__).parents[2] / "docs/dashboard.md").read_text()
    names = keys([web.get(route).json() for route in ROUTES if route.startswith("/api")])
    prepare_run(tmp_path / "out", nodes=2, rounds=2)
    names |= keys(client(tmp_path / "out").get("/api/arms").json())
    names |= {name for name, *_ in samples(web.get("/metrics"))}
    assert len(names) > 70 and names - set(re.findall(r"`(\w+)[`{]", manual)) == set()


def test_the_server_only_reads_and_sends_a_strict_policy(home, client):
    write_status(home)
    web = client(home)
    for method in ("POST", "PUT", "DELETE"):
        assert web.request(method, "/api/summary").status_code == 405
    assert web.get("/static/%2e%2e/app.py").status_code == web.get("/status.json").status_code == 404
    policy = web.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert "MIT" in web.get("/static/vendor/uPlot.LICENSE.txt").text


@pytest.mark.parametrize(
    ("bound", "header", "code"),
    [
        ("127.0.0.1", "localhost:9000", 200),
        ("127.0.0.1", "[::1]:8765", 200),
        ("127.0.0.1", "Attic.example", 200),
        ("127.0.0.1", "other.example", 400),
        ("127.0.0.1", "localhost.other.example", 400),
        ("127.0.0.1", "other.example:80@localhost", 400),
        ("127.0.0.1", "192.0.2.7", 400),
        ("127.0.0.1", "", 400),
        ("0.0.0.0", "192.0.2.7:8765", 200),
        ("0.0.0.0", "other.example", 400),
    ],
)
def test_only_known_hosts_are_answered(tmp_path, bound, header, code):
    """The app is called in this process, so nothing is bound or dialled."""
    web = TestClient(make_app(tmp_path, bound, ["attic.example"]))
    assert {web.get(route, headers={"Host": header}).status_code for route in ROUTES} == {code}


def test_a_taken_port_is_one_line_and_is_free_again_afterwards(tmp_path):
    with serving(tmp_path, 0) as url:
        port = httpx.URL(url).port
        refused = run("dashboard", "--port", port)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1) and "is taken" in refused.stderr
    with serving(tmp_path, port) as again:
        assert again == url == f"http://127.0.0.1:{port}"
    with pytest.raises(SwarmnodeError, match="65535"), serving(tmp_path, 70_000):
        pass


def test_the_command_serves_without_torch_until_it_is_stopped(home):
    write_status(home, round=7)
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "dashboard", "--home", home, "--port", "0"]
    with (
        (home / "imports").open("w") as imports,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=imports, text=True) as process,
    ):
        try:
            url = process.stdout.readline().split()[1]
            assert httpx.get(f"{url}/api/summary", trust_env=False, timeout=60).json()["round"] == 7
        finally:
            process.send_signal(signal.SIGTERM)
    imported = {row.split("|")[-1].strip() for row in (home / "imports").read_text().splitlines()}
    assert process.returncode == 0 and "uvicorn" in imported and not imported & {"torch", "matplotlib"}
