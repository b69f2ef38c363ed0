"""Episodes an hour in an environment that waits, with and without overlap.

python -m tests.benchmarks.overlap [MODEL] [ROUNDS]

A round samples and trains on 4 games x 8 episodes of four turns. Rounds without any wait are timed first.
Each step then sleeps for so long that, taken in turn, the waits are half of the round.
"""

import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.python import worker
from swarmnode.inference.rollout import rollout
from swarmnode.model.planning.workload import Workload, planned_tokens
from swarmnode.model.source import locate
from swarmnode.storage.blobs import BlobStore
from swarmnode.trainer.policy import load_policy
from tests.support.environments import tasks_of
from tests.support.episodes import learn

QUESTIONS, GROUP, TURNS, TOKENS = 4, 8, 4, 24
GAME = """
import time, zlib
max_workers = {workers}
class Game:
    answer_format, max_turns = "free", {turns}
    def reset(self, seed):
        return f"Tell me a story about {{seed % 1000}} cats."
    def step(self, text):
        {wait}
        return "Go on, and say more.", zlib.crc32(text.encode()) % 2, False
"""


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct", rounds=2):
    work = Workload(planned_tokens(TOKENS, TURNS), groups=QUESTIONS)
    policy = load_policy(locate(name), Settings(learning_rate=1e-6), work, 0, print)
    chat = policy.model.chat
    chat.turn = lambda *given, turn=chat.turn: replace(turn(*given), finished=True)  # a cut turn ends a game

    def round_seconds(label, wait, workers=0):
        with tempfile.TemporaryDirectory() as folder:
            code = GAME.format(workers=workers, turns=TURNS, wait=f"time.sleep({wait})" * bool(wait))
            (game := Path(folder, "game.py")).write_text(code)
            tasks = tasks_of(BlobStore(Path(folder, "store")), game)
            rollout(policy.sampler, tasks, tasks.draw(Dice(0), 2), GROUP, 2, 0)  # starts the workers
            started = time.perf_counter()
            for seed in range(int(rounds)):
                groups = rollout(
                    policy.sampler, tasks, tasks.draw(Dice(seed), QUESTIONS), GROUP, TOKENS, seed
                )
                turns = [len(one.turns) for group in groups for one in group.episodes]
                assert turns == [TURNS] * QUESTIONS * GROUP
                learn(policy, groups)
            seconds = (time.perf_counter() - started) / int(rounds)
        print(f"{label}: {seconds:.1f} s a round, {QUESTIONS * GROUP * 3600 / seconds:.0f} episodes an hour")
        return seconds

    round_seconds("warming up", 0)
    wait = round_seconds("no waiting", 0) / (QUESTIONS * GROUP * TURNS)
    with patch.object(worker, "_CALLS_THAT_WAIT", math.inf):
        in_turn = round_seconds(f"waits of {wait:.2f} s, in turn", wait)
    for label, workers in (("overlapped", 0), ("overlapped, with max_workers = 1", 1)):
        print(f"  {in_turn / round_seconds(label, wait, workers):.2f} times as many")


if __name__ == "__main__":
    main(*sys.argv[1:])
