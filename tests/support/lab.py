"""Swarms of real processes, on loopback or in network namespaces that lead nowhere else."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

import swarmnode
from swarmnode.storage.home import Home
from tests.support.processes import COMMAND, read_metrics, wait_for

ROOT = Path(__file__).parents[2]
LOOPBACK = "/ip4/127.0.0.1/tcp/0"
# libp2p relays only for addresses that look public. Our namespaces have no way out to the real ones.
PUBLIC = "11.0.0"
_WRONG_CLOCK = """
import time
real = time.time
time.time = lambda: real() + {0}
time.time_ns = lambda: int(time.time() * 1e9)
"""


def can_make_namespaces():
    tools = all(map(shutil.which, ("ip", "nft", "unshare")))
    return tools and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0


class Lab(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._prefix, self._hosts = folder, f"sn{secrets.token_hex(3)}", 0
        self.processes, self._numbers = {}, {}

    def public_host(self, name):
        """Returns its address."""
        if not self._hosts:
            self._namespace("core")
            self._ip("core", "link add net type bridge", "link set net up")
        self._hosts = self._numbers[name] = self._hosts + 1
        self._namespace(name)
        self._cable(name, "wan", "core", f"p{self._hosts}")
        self._ip("core", f"link set p{self._hosts} master net")
        self._ip(name, f"addr add {PUBLIC}.{self._hosts}/24 dev wan", "route add 224.0.0.0/4 dev wan")
        return f"{PUBLIC}.{self._hosts}"

    def host_behind_nat(self, name, keeps_ports=False):
        """Its router lets nothing in. Unless it keeps ports, it picks a new one for every connection."""
        router = f"{name}-nat"
        self.public_host(router)
        self._namespace(name)
        self._cable(name, "lan", router, "lan")
        self._ip(router, f"addr add 192.168.{self._hosts}.1/24 dev lan")
        self._ip(
            name,
            f"addr add 192.168.{self._hosts}.2/24 dev lan",
            f"route add default via 192.168.{self._hosts}.1",
        )
        self.inside(router, "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        masquerade = "masquerade" if keeps_ports else "masquerade random"
        self._nft(router, "nat", f"type nat hook postrouting priority 100; oifname wan {masquerade};")
        self._nft(router, "wall", "type filter hook forward priority 0; iifname wan ct state new drop;")
        self._nft(router, "wall", "type filter hook input priority 0; iifname wan ct state new drop;", "own")

    def isolate(self, name):
        """The nodes on this host cannot dial each other, as on a school's wireless network."""
        rule = "type filter hook output priority 0; oifname lo tcp flags == syn reject with tcp reset;"
        self.inside(name, "nft", f"table inet apart {{ chain main {{ {rule} }}; }}")

    def cut_off(self, name):
        """Packets vanish, so nobody is told. Returns the way to mend it."""
        self._nft(name, "cut", "type filter hook prerouting priority 0; iifname != lo drop;")
        self._nft(name, "cut", "type filter hook postrouting priority 0; oifname != lo drop;", "out")
        return lambda: self.inside(name, "nft", "delete table ip cut")

    def limit(self, name, megabits):
        """Limits a public host's link, each way."""
        rule = f"root tbf rate {megabits}mbit burst {max(2, round(1.6 * megabits))}kb limit 250kb"
        for host, device in ((name, "wan"), ("core", f"p{self._numbers[name]}")):
            self.inside(host, "tc", "qdisc", "add", "dev", device, *rule.split())

    def slow_down(self, name, megabits, milliseconds):
        """Limits and delays a public host's link, each way. It needs vde-switch and vde-wirefilter."""
        number = self._numbers[name]
        port, near, far, hub = f"p{number}", f"near{number}", f"far{number}", self.folder / f"hub{number}"
        self._ip("core", f"link add b{number} type bridge", f"link set b{number} up")
        self._ip("core", f"link set {port} master b{number}")
        for tap, bridge in ((near, f"b{number}"), (far, "net")):
            self._ip("core", f"tuntap add {tap} mode tap", f"link set {tap} master {bridge} up")
        self.limit(name, megabits)
        self.start(f"hub{number}", "core", ["vde_switch", "--hub", "--tap", near, "--sock", hub], stdin=True)
        self.wait((hub / "ctl").exists, f"hub{number}")
        self.start(
            f"wire{number}",
            "core",
            ["wirefilter", "-v", f"{hub}:tap://{far}", "-d", milliseconds],
            stdin=True,
        )

    def split(self, one_side, other_side):
        """Public hosts on the two sides lose each other's packets. Returns the way to mend it."""
        for side, others in ((one_side, other_side), (other_side, one_side)):
            addresses = ", ".join(f"{PUBLIC}.{self._numbers[name]}" for name in others)
            for name in side:
                self._nft(
                    name,
                    "cut",
                    f"type filter hook prerouting priority -300; ip saddr {{ {addresses} }} drop;",
                )
        return lambda: [self.inside(name, "nft", "delete table ip cut") for name in (*one_side, *other_side)]

    def inside(self, host, *command):
        done = subprocess.run([*self._enter(host), *map(str, command)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def create(self, name, *flags, host=None):
        return self.inside(host, *COMMAND, "create", "lab", "--home", self.folder / name, *flags).strip()

    def command(self, name, *arguments, host=None):
        self.start(
            name, host, [*COMMAND, *arguments, "--home", self.folder / name, "--no-local-discovery"], {}
        )

    def light_node(self, name, invite, host=None, seconds=0.5, clock=0, **settings):
        defaults = {
            "home": str(self.folder / name),
            "invite": invite,
            "local_discovery": False,
            "eval_every": 0,
        }
        defaults["listen"] = "/ip4/0.0.0.0/tcp/0" if host else LOOPBACK
        path = [str(ROOT)]
        if clock:
            path.append(str(folder := self.folder / f"{name}-clock"))
            folder.mkdir(exist_ok=True)
            (folder / "sitecustomize.py").write_text(_WRONG_CLOCK.format(clock))
        command = [sys.executable, "-m", "tests.support.light_node", seconds, json.dumps(defaults | settings)]
        self.start(name, host, command, {"PYTHONPATH": os.pathsep.join(path)})

    def script(self, name, host, module, *arguments):
        """Runs a module of tests.support."""
        command = [sys.executable, "-m", f"tests.support.{module}", *arguments]
        self.start(name, host, command, {"PYTHONPATH": str(ROOT)})

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def children(self, name):
        return psutil.Process(self.processes[name].pid).children(recursive=True)

    def output(self, name):
        return (self.folder / f"{name}.out").read_text()

    def status(self, name):
        self.wait(lambda: Home(self.folder / name).status_file.exists(), name)
        return swarmnode.status(self.folder / name)

    def metrics(self, name):
        return read_metrics(self.folder / name)

    def wait(self, condition, *names, seconds=120):
        def holds():
            for name in names:
                assert self.processes[name].poll() is None, self.output(name)
            return condition()

        return wait_for(holds, seconds, pause=0.2)

    def exchange(self, one, other, seconds=120):
        """Seconds until each trains on a group of the other's. What their pools hold already counts too."""
        started = time.monotonic()
        ids = {name: self.status(name)["peer_id"] for name in (one, other)}
        marks = {name: len(self.metrics(name)) for name in ids}

        def uses(taker, giver):
            return any(ids[giver] in line["origins"] for line in self.metrics(taker)[marks[taker] :])

        self.wait(lambda: uses(one, other) and uses(other, one), one, other, seconds=seconds)
        return time.monotonic() - started

    def start(self, name, host, command, environment=(), stdin=False):
        variables = {
            key: value for key, value in os.environ.items() if not (host and key == "SWARMNODE_LISTEN")
        }
        with (self.folder / f"{name}.out").open("a") as output:
            process = subprocess.Popen(
                [*self._enter(host), *map(str, command)],
                stdin=subprocess.PIPE if stdin else None,
                stdout=output,
                stderr=output,
                env=variables | dict(environment),
            )
        self.processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def _enter(self, host):
        return ["ip", "netns", "exec", f"{self._prefix}-{host}"] if host else []

    def _namespace(self, name):
        self.inside(None, "ip", "netns", "add", f"{self._prefix}-{name}")
        self.callback(self.inside, None, "ip", "netns", "delete", f"{self._prefix}-{name}")
        self._ip(name, "link set lo up")

    def _cable(self, one, end, other, other_end):
        self._ip(
            one,
            f"link add {end} type veth peer name {other_end} netns {self._prefix}-{other}",
            f"link set {end} up",
        )
        self._ip(other, f"link set {other_end} up")

    def _ip(self, host, *commands):
        for command in commands:
            self.inside(host, "ip", *command.split())

    def _nft(self, host, table, rules, chain="main"):
        self.inside(host, "nft", f"table ip {table} {{ chain {chain} {{ {rules} }}; }}")
