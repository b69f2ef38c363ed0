"""Times episodes of six turns against single completions of the same total length.

    python -m tests.benchmarks.turns [MODEL] [REPEATS]

It takes the CPU time of one thread. Every turn has the same number of tokens, and no token ends one early.

Result, from one run of SmolLM2-135M-Instruct on a busy AMD EPYC without bf16: sixteen episodes took 55 CPU
seconds. That is 0.72 times the single completions' time, and 1.4 times that of the model's own tokens alone.
Reading the conversation again at each turn took 93 seconds.
"""

import sys
import time
from dataclasses import replace

from swarmnode.config.settings import Settings
from swarmnode.inference.turns import TurnRequest, take_one_turn
from swarmnode.model.planning.workload import Workload, planned_tokens
from swarmnode.model.source import locate
from swarmnode.trainer.policy import load_policy
from swarmnode.types import Message, Prompt

QUESTIONS, GROUP, TURNS, TOKENS = 2, 8, 6, 24
PROMPTS = [Prompt.user(f"Tell me a story about {number + 2} cats.") for number in range(QUESTIONS)]


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct", repeats=3):
    work = Workload(planned_tokens(TOKENS, TURNS), groups=QUESTIONS)
    policy = load_policy(locate(name), Settings(threads=1), work, 0, print)
    sampler, chat = policy.sampler, policy.model.chat
    chat.is_finished = lambda *_: False
    reply = (Message("user", "Go on, and say more."),)
    read = (TURNS - 1) * len(chat.observation(reply, PROMPTS[0], [0]))

    def episodes(reuse):
        turns = [[() for _ in range(GROUP)] for _ in PROMPTS]

        def follow(place, number, turn):
            turns[place][number] += (replace(turn, observation=reply),)
            return reply if len(turns[place][number]) < TURNS else ()

        request = TurnRequest(PROMPTS, [GROUP] * QUESTIONS, TOKENS, TURNS, 0)
        if reuse:
            sampler.converse(request, follow)
        else:
            take_one_turn(sampler, request, follow, range(QUESTIONS))
            for _ in range(TURNS - 1):
                prompts = [
                    replace(PROMPTS[place], turns=one) for place in range(QUESTIONS) for one in turns[place]
                ]
                for row, (turn,) in enumerate(sampler.sample(prompts, 1, TOKENS, 0)):
                    follow(*divmod(row, GROUP), turn)
        assert {len(one) for group in turns for one in group} == {TURNS}

    cases = {
        f"one completion of {TURNS * TOKENS + read} tokens": lambda: sampler.sample(
            PROMPTS, GROUP, TURNS * TOKENS + read, 0
        ),
        f"one of {TURNS * TOKENS}, the model's own alone": lambda: sampler.sample(
            PROMPTS, GROUP, TURNS * TOKENS, 0
        ),
        "six turns": lambda: episodes(reuse=True),
        "six turns, read again each turn": lambda: episodes(reuse=False),
    }
    best = dict.fromkeys(cases, float("inf"))
    for case in [*cases] * int(repeats):
        started = time.process_time()
        cases[case]()
        best[case] = min(best[case], time.process_time() - started)
    for case, seconds in best.items():
        print(f"{case}: {seconds:.2f} s, {seconds / next(iter(best.values())):.2f} times the first")


if __name__ == "__main__":
    main(*sys.argv[1:])
