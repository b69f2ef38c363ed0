"""Scripted simulations inside the test's own process."""

from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run
from swarmnode.sim.scenario import load_scenario
from swarmnode.storage.home import Home


def load(folder, text, **flags):
    (folder / "scenario.toml").write_text(text)
    return load_scenario(folder / "scenario.toml", flags, Home(folder).store)


def play(folder, text):
    """Returns the rounds of the first arm, and its result."""
    run = Run.within(folder, load(folder, text).arms[0], 0)
    run.prepare(processes=False)
    run.finish(InProcessRun(run, 1).run())
    return [line.as_json() for line in run.rounds()], run.result().as_json()
