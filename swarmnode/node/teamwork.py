"""Joins a training node to its team: from the first weights to the last exchange."""

import logging
from collections.abc import Callable
from typing import Self

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.node.health import reward_text
from swarmnode.node.lifecycle.status import StatusWriter
from swarmnode.node.lifecycle.stopping import StopRequest
from swarmnode.node.train_loop import TrainLoop
from swarmnode.progress import working
from swarmnode.protocol.team import TeamCheck
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.team.process import TeamProcess

log = logging.getLogger(__name__)

_SECONDS_FOR_FIRST_EXCHANGE = 15.0


class Teamwork:
    def __init__(self, settings: Settings, network: NetworkProcess, writer: StatusWriter) -> None:
        home, self._network, self._writer = Home(settings.home), network, writer
        files, self.peer_id = SwarmFiles(home, str(settings.invite)), home.identity().peer_id
        self.adapter_seed = Dice("team", files.invite.swarm.hex()).seed()  # the same on every member
        self.process = TeamProcess(files, network, self.peer_id, settings.max_bandwidth)

    def __enter__(self) -> Self:
        self.process.__enter__()
        self._network.announce(team=True)
        self._writer.team_status = self.process.status
        return self

    def __exit__(self, *_: object) -> None:
        self.process.__exit__()

    def begin(self, loop: TrainLoop, check_for_stop: Callable[[], None]) -> None:
        def note_check(tasks: TaskSet, round: int, score: float, questions: int) -> None:
            if len(tasks.drawn) == len(tasks.manifest.tasks):  # a score on fewer tasks is not comparable
                steps = member.share.steps if round else 0
                check = TeamCheck(
                    by=self.peer_id,
                    round=round,
                    steps=steps,
                    score=score,
                    questions=questions,
                    rules=tasks.rules,
                )
                self.process.results.add_own(check, loop.trainer.adapter_weights())

        self.process.begin(loop.trainer.latest_weights())
        loop.team = member = self.process.member
        loop.on_check = note_check
        loop.trainer.join(member)
        if self._network.peers:
            with working("Waiting for the team's model"):
                self.process.wait_for_first_exchange(_SECONDS_FOR_FIRST_EXCHANGE, check_for_stop)

    def note_ending(self) -> None:
        """Asks teammates that finish first to stay for this node's last check."""
        self.process.is_ending = True

    def leave(self, loop: TrainLoop, stop: StopRequest) -> None:
        loop.trainer.sync_with_team()
        if self._network.peers:
            self._writer.doing("Making a last exchange with the team.")
        self.process.leave(lambda: stop.is_asked)

    def describe_result(self) -> None:
        if best := self.process.results.best:
            score = reward_text(best.score, self._writer.status)
            log.info("The team's best held-out check gave %s, after %d steps.", score, best.steps)
