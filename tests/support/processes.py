"""Real `swarmnode` processes."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil

import swarmnode

COMMAND = [sys.executable, "-m", "swarmnode"]


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def succeed(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Stopwatch:
    """Counts seconds as if this test had the machine to itself: other programs' share of them is left out."""

    _LEAST_SHARE = 0.2  # so that a wait always ends

    def __init__(self):
        self._counted, self._last = 0.0, self._reading()

    def seconds(self):
        if time.monotonic() - self._last[0] >= 1:
            earlier, self._last = self._last, self._reading()
            passed, total, idle, ours = (now - then for now, then in zip(self._last, earlier, strict=True))
            share = (idle + max(ours, 0)) / total if total > 0 else 1
            self._counted += passed * min(max(share, self._LEAST_SHARE), 1)
        return self._counted

    @staticmethod
    def _reading():
        """The clock, and CPU seconds: the machine's, its idle ones, and those of this process and below."""
        machine, process, ours = psutil.cpu_times(), psutil.Process(), 0.0
        for one in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                ours += sum(one.cpu_times()[:4])
        return time.monotonic(), sum(machine), machine.idle, ours


def wait_for(condition, seconds=180, pause=0.05):
    """A busy machine makes the wait longer, and does not fail it."""
    stopwatch = Stopwatch()
    while not (result := condition()):
        assert stopwatch.seconds() < seconds, "the condition never held"
        time.sleep(pause)
    return result


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_metrics(home):
    path = home / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class NodeProcess:
    def __init__(self, home, arguments):
        self.home, self._output = home, home.with_suffix(".out")
        with self._output.open("w") as output:
            command = [*COMMAND, "join", "--home", str(home), "--threads", "1", *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)

    def output(self):
        return self._output.read_text()

    def status(self):
        return swarmnode.status(self.home)

    def wait_for(self, condition, pause=0.05):
        def holds():
            assert self.process.poll() is None, self.output()
            return condition()

        return wait_for(holds, pause=pause)

    def wait_for_output(self, text):
        self.wait_for(lambda: text in self.output())

    def address(self):
        self.wait_for_output("--peer ")
        return self.output().split("--peer ")[1].split()[0]

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)
