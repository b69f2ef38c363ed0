"""What one exchange of weights costs a member, by the size of its team.

    python -m tests.benchmarks.team_size 4 16 64

Every member has a real daemon and hivemind's all-reduce, on loopback. One member also has the real averaging
process, and is the one measured. The others share this process. No model is loaded: the weights are random.
Bytes are the loopback interface's, so run this on a quiet machine.

Results for SmolLM2-135M at rank 16:

    Members  Sent in an exchange  Memory of the averaging process
    4                    14.7 MB                           299 MB
    16                   18.4 MB                           368 MB

The node also keeps copies of up to six times the adapter's size in fp32, which is 120 MB here. By
calculation, a 7B model with 40 million adapter weights sends 121 to 159 MB, and needs about 0.6 GB for the
process and 1 GB for the copies. A member behind NAT sends 2 bytes a weight, and the others take on its part.
"""

import argparse
import asyncio
import os
import tempfile
import time
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil

from swarmnode.config.settings import Settings
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.team import MAX_MESSAGE_BYTES, ExchangePlan
from swarmnode.storage.home import Home
from swarmnode.swarm.organising.organiser import create_swarm
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.team import averager, exchanges
from swarmnode.team.member import TeamMember
from swarmnode.team.messages import Situation
from swarmnode.team.process import TeamProcess
from swarmnode.team.streams import TeamHost
from tests.support.team_caller import connect, control_socket, loopback_daemon

WEIGHTS = 4_884_480  # of a rank-16 adapter of SmolLM2-135M
EXCHANGES = 3


def answering_for(member, buffer):
    async def ask(kind, body):
        if kind == "situation":
            return Situation(Admission(), "", False)
        if kind == "offer":
            return member.offer().encode()
        plan = ExchangePlan.decode(body if kind == "contribution" else body.plan, MAX_MESSAGE_BYTES)
        if kind == "contribution":
            member.contribution(plan).tofile(buffer)
            return str(buffer)
        if body.has_mean or not plan.moves_weights:
            member.finish(
                plan, np.fromfile(buffer, np.float32) if body.has_mean else member.contribution(plan)
            )
        return False

    return ask


def cpu_seconds(processes):
    return sum(sum(one.cpu_times()[:2]) for one in processes)


async def measure(size, folder):
    home = Home(folder / "home")
    files = SwarmFiles(
        home, create_swarm("size", Settings(home=home.path, listen=["/ip4/127.0.0.1/tcp/0"]), {}, True)
    )
    start = np.random.default_rng(0).normal(0, 0.02, WEIGHTS).astype(np.float32)
    daemons = [await loopback_daemon() for _ in range(size)]
    for one, other in combinations(daemons, 2):
        await connect(one, str((await other.get_visible_maddrs())[0]))
    tasks = []
    for daemon in daemons[1:]:
        host = await TeamHost.attach(control_socket(daemon), files.invite, Admission())
        member = TeamMember(host.own_id, start)
        others = exchanges.Exchanges(host, answering_for(member, folder / host.own_id), time.process_time)
        tasks.append(asyncio.create_task(others.run()))
    own = daemons[0]
    network = SimpleNamespace(daemon=(control_socket(own), own._child.pid), peers=size - 1)
    with TeamProcess(files, network, str(own.peer_id), None) as team:
        team.begin(start)
        team.member.sync(lambda: start, 0)
        readings, weights = [], start
        while len(readings) <= EXCHANGES:
            done, weights = team.status().exchanges, weights + np.float32(1e-3)
            team.member.sync(lambda: weights, 1)  # noqa: B023
            while team.status().exchanges == done:
                await asyncio.sleep(0.05)
            worker = next(
                one for one in psutil.Process().children() if "swarmnode.team.worker" in one.cmdline()
            )
            processes = [worker, psutil.Process(own._child.pid)]
            sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            readings.append((sent / size, cpu_seconds(processes), team.status().network_seconds))
        sent, cpu, seconds = (np.array(readings[-1]) - readings[0]) / EXCHANGES
        memory = [one.memory_full_info().uss / 1e6 for one in processes]
        status = team.status()
    print(
        f"{size} members ({len(status.present)} present, {status.exchanges_failed} exchanges failed): "
        f"{sent / 1e6:.1f} MB sent, {cpu:.2f} CPU s and {seconds:.1f} s an exchange; "
        f"the averaging process holds {memory[0]:.0f} MB, and the daemon {memory[1]:.0f} MB",
        flush=True,
    )
    for task in tasks:
        task.cancel()
    for daemon in daemons:
        await daemon.shutdown()


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", type=int, nargs="+")
    averager._SILENCE_SECONDS = 120  # the unmeasured members share one core
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            await measure(size, Path(folder))
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
