"""A real node but for its model: home, network process, daemon, rounds and checkpoints, without torch.

python -m tests.support.light_node SECONDS_A_ROUND SETTINGS_AS_JSON
"""

import json
import logging
import secrets
import sys
import time
from contextlib import suppress

from swarmnode.config.settings import Settings
from swarmnode.node.running import running
from swarmnode.node.stopping import Stopped, StopRequest
from swarmnode.node.task_updates import TaskUpdates
from swarmnode.node.train_loop import TrainLoop
from swarmnode.node.training import Training
from swarmnode.sim.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home


def main(seconds, settings):
    home, stop = Home(settings.home), StopRequest()
    with (
        stop.handling_signals(),
        suppress(Stopped),
        running(settings, "train", stop, None) as (network, board),
    ):
        following = TaskUpdates(settings, network, board, stop.check)
        book = RecordingTaskSet(following.tasks().manifest, (), home.store)

        def before_round():
            time.sleep(seconds)
            stop.check()
            following.tasks()  # a node shares nothing until it has taken up new rules
            return book

        def on_round(line):
            board.update(line["groups_external"], round=line["round"], state="running")

        student, stop.deferred = TrainLoop(ScriptedSampler(book, 0.4), settings, secrets.randbits(62)), True
        training = Training(student, home, lambda _: None, network, before_round, on_round)
        training.run(Checkpoints(home.checkpoints).latest())


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.root.handlers[0].setLevel(logging.INFO)
    main(float(sys.argv[1]), Settings(**json.loads(sys.argv[2])))
