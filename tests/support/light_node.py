"""A real node but for its model: home, network process, daemon, rounds and checkpoints, without torch.

python -m tests.support.light_node SECONDS_A_ROUND SETTINGS_AS_JSON
"""

import json
import logging
import secrets
import sys
import time
from contextlib import suppress

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.node.lifecycle.running import running
from swarmnode.node.lifecycle.stopping import Stopped, StopRequest
from swarmnode.node.run_end import RunEnd
from swarmnode.node.task_updates import TaskUpdates
from swarmnode.node.train_loop import TrainLoop
from swarmnode.node.training import Training
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.types import Trainer


def main(seconds, skill=0.4, **fields):
    settings = Settings(**fields)
    home, stop, recipe = Home(settings.home), StopRequest(), LoadedRecipe(settings)
    with (
        stop.handling_signals(),
        suppress(Stopped),
        running(settings, "train", stop, None, recipe.intake) as (network, writer),
    ):
        updates = TaskUpdates(settings, network, writer, stop.check)

        def before_round():
            time.sleep(seconds)
            stop.check()
            tasks = RecordingTaskSet(updates.tasks().manifest, (), home.store)
            loop.sampler = ScriptedSampler(tasks, skill, worked=True)
            return tasks

        def on_round(metrics):
            writer.status.state = "running"
            writer.add(metrics)

        loop, stop.deferred = TrainLoop(None, Trainer(), recipe, settings, secrets.randbits(62)), True
        training = Training(loop, settings, home, network, before_round, on_round, RunEnd(settings))
        training.run(Checkpoints(home.checkpoints).latest())


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.root.handlers[0].setLevel(logging.INFO)
    main(float(sys.argv[1]), **json.loads(sys.argv[2]))
