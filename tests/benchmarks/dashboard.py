"""How soon the dashboard is usable, and its server's memory, with 1,000 nodes and 100,000 rounds.

    python -m tests.benchmarks.dashboard

The folders are made up. Every figure is from a server that has not read anything yet, and a new tab.

Results, as medians of three, with server and Chromium on 2 shared cores of an AMD EPYC (load average 5 to 7):

    Folder and view    First drawn  All history read  Drawn in a later tab  Server's peak memory
    Home, My node            1.5 s             5.3 s                 1.0 s                 84 MB
    Home, Swarm              1.5 s             7.0 s                 1.2 s                 84 MB
    Simulation, Node         1.4 s             7.1 s                 0.9 s                111 MB
    Simulation, Swarm        1.4 s             6.2 s                 1.0 s                112 MB
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from swarmnode.storage.home import Home
from tests.dashboard.browsers import Tab, launched
from tests.dashboard.folders import write_busy_home, write_busy_run

NODES, ROUNDS, REPEATS = 1000, 100_000, 3
SERVER = [sys.executable, "-m", "swarmnode", "dashboard", "--port", "0"]
# In the page, from the start of navigation to the frame after the chart's: Playwright's own waits poll.
STOPWATCH = """window.drawn = new Promise((done) => {
  const look = () => requestAnimationFrame(document.querySelector(".grid canvas") ? stop : look);
  const stop = () => done(performance.now() / 1000);
  look();
});"""


@contextmanager
def server(folder):
    with subprocess.Popen([*SERVER, "--home", folder], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1], psutil.Process(process.pid)
        finally:
            process.terminate()


def seconds_to_draw(tab, view):
    tab.page.add_init_script(STOPWATCH)
    tab.page.goto(f"{tab.url}/#view={view}", wait_until="commit")
    return tab.page.evaluate("window.drawn")


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(browser, folder, view):
    with server(folder) as (url, process):
        tab = Tab(browser, url)
        started = time.perf_counter()
        usable = seconds_to_draw(tab, view)
        while "Reading" in tab.page.locator(".fresh").inner_text():
            time.sleep(0.1)
        whole = time.perf_counter() - started
        tab.page.close()
        again = Tab(browser, url)
        reopened = seconds_to_draw(again, view)
        again.page.close()
        for route in ("api/summary", "api/node", "api/swarm", "api/rollouts", "metrics") * 5:
            httpx.get(f"{url}/{route}", trust_env=False).raise_for_status()
        assert not tab.faults + again.faults
        return usable, whole, reopened, peak_megabytes(process)


def main():
    with tempfile.TemporaryDirectory() as scratch, launched() as browser:
        home, out = Path(scratch, "home"), Path(scratch, "simulation")
        write_busy_home(home, NODES, ROUNDS)
        write_busy_run(out, NODES, ROUNDS // NODES)
        print(
            f"Median (worst) of {REPEATS}: seconds until usable, until all is read, in a second tab; peak MB"
        )
        with Home(home).locked():
            for folder in (home, out):
                for view in ("node", "swarm"):
                    columns = zip(*(measure(browser, folder, view) for _ in range(REPEATS)), strict=True)
                    cells = (f"{statistics.median(one):8.2f} ({max(one):.2f})" for one in columns)
                    print(f"{folder.name:<12}{view:<7}", *cells, flush=True)


if __name__ == "__main__":
    main()
