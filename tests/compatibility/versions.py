"""The release and today's code, each run in processes that can import only their own source."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.lab import LOOPBACK
from tests.support.processes import wait_for

HERE = Path(__file__).parent
PYTHON = [sys.executable, "-P"]
VIEWS = ("summary", "node", "swarm", "rollouts")


class Version:
    def __init__(self, source, folder):
        self.source, self.folder, self._caller = source, folder, None
        shutil.copy(HERE / "witness.py", folder / "sitecustomize.py")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SWARMNODE_")}
        self._variables = inherited | {
            "PYTHONPATH": os.pathsep.join([str(source), str(folder)]),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "HF_HUB_OFFLINE": "1",
            "SWARMNODE_HOME": str(folder / "default-home"),
            "SWARMNODE_LISTEN": LOOPBACK,
            "SWARMNODE_LOCAL_DISCOVERY": "false",
            "SWARMNODE_PRIORITY": "normal",
            "SWARMNODE_ON_BATTERY": "run",
            "SWARMNODE_DEVICE": "cpu",
            "SWARMNODE_THREADS": "1",
        }

    def call(self, function, *arguments):
        """Run a function of caller.py. Calls share one process, because torch is slow to import."""
        log = self.folder / "caller.out"
        if self._caller is None:
            with log.open("w") as output:
                self._caller = subprocess.Popen(
                    [*PYTHON, HERE / "caller.py"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=output,
                    text=True,
                    cwd=self.folder,
                    # Without this, `join` and `simulate` restart their process.
                    env=self._variables | {"GLIBC_TUNABLES": "glibc.malloc.mxfast=0"},
                )
        print(json.dumps([function, *arguments], default=str), file=self._caller.stdin, flush=True)
        answered = select.select([self._caller.stdout], [], [], 600)[0]
        if not (line := answered and self._caller.stdout.readline()):
            self.close()
            raise AssertionError(f"{function} gave no answer:\n{log.read_text()[-4000:]}")
        reply = json.loads(line)
        assert "error" not in reply, f"{reply['error']}\n{log.read_text()[-2000:]}"
        self.check_imports()
        return reply["result"]

    def run(self, *arguments):
        """What a `swarmnode` command prints. It must succeed."""
        return self.call("command", *map(str, arguments))

    @contextmanager
    def in_float32(self):
        """For comparing numbers. By default each version rounds in its own way, so near ties differ."""
        usual, self._variables = self._variables, self._variables | {"SWARMNODE_DTYPE": "float32"}
        self.close()
        try:
            yield
        finally:
            self.close()
            self._variables = usual

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    @contextmanager
    def start(self, *arguments):
        """A `swarmnode` command in a process of its own."""
        running = Running([*PYTHON, "-m", "swarmnode", *map(str, arguments)], self.folder, self._variables)
        try:
            yield running
        finally:
            running.stop()
        self.check_imports()

    def dashboard(self, home):
        with self.start("dashboard", "--home", home, "--port", 0) as server:
            return server.pages()

    def imports(self):
        """The file that each process, by id, got for `import swarmnode`."""
        lines = (self.folder / "imports.txt").read_text().splitlines()
        return {int(pid): Path(file) for pid, file in (line.split(" ", 1) for line in lines)}

    def check_imports(self):
        assert set(self.imports().values()) == {self.source / "swarmnode" / "__init__.py"}

    def close(self):
        if self._caller:
            self._caller.kill()
            self._caller.communicate()
            self._caller = None


class Running:
    def __init__(self, command, folder, variables):
        self._output = folder / f"command-{len(list(folder.glob('command-*')))}.out"
        with self._output.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=variables)

    def output(self):
        return self._output.read_text()

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, self.output()
            return condition()

        return wait_for(holds, pause=0.2)

    def pages(self):
        """The answer of each route of its dashboard."""
        url = self.wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+(?=\D)", self.output()))[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
            texts = {route: client.get(route).raise_for_status().text for route in ("/", "/metrics")}
            routes = ["/healthz", *(f"/api/{view}" for view in VIEWS)]
            return texts | {route: client.get(route).raise_for_status().json() for route in routes}

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(120)
        finally:
            self.process.kill()
