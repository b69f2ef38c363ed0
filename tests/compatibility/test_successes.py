"""A member on the release ignores successes, requests for them and vouched teachers, and blames nobody."""

from tests.support.lab import LOOPBACK
from tests.support.processes import succeed


def test_a_released_seed_hosts_a_teacher_and_its_student(release, lab):
    invite, old = lab.create("boss", "--tasks", "story:1", "--listen", LOOPBACK), lab.folder / "old"
    lab.command("boss", "seed")
    with release.start("seed", invite, "--home", old) as seed:

        def status():
            return release.json("status", "--home", old) if (old / "status.json").exists() else {}

        addresses = seed.wait_for(lambda: status().get("addresses"))
        lab.light_node("teacher", invite, skill=1, peer=addresses)
        lab.light_node("student", invite, skill=0.1, peer=addresses)
        teacher = lab.status("teacher")["peer_id"]
        succeed("update", "--home", lab.folder / "boss", "--teacher", teacher, "--name", "taught")
        seed.wait_for(lambda: status()["swarm"] == "taught")
        lab.wait(lambda: sum(line["demonstrations_used"] for line in lab.metrics("student")) > 48, "student")
        seed.wait_for(lambda: status()["peers"] == 3 and status()["groups_received"])
        assert status()["banned"] == [] and status()["rejected"].keys() <= {"duplicate", "over_share"}
