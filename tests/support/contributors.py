"""Nodes that sample from a mock server: whole `join` runs that need no model."""

import itertools
import json
import re
from collections import defaultdict

import swarmnode
from tests.support.servers import says, server


def write_quiz(path, numbers, key=lambda n: 2 * n, question="What is {} doubled?"):
    path.write_text(
        "".join(json.dumps({"question": question.format(n), "answer": key(n)}) + "\n" for n in numbers)
    )
    return str(path)


class Doubler:
    """Answers with `key` of the question's number and with -1, by turns. It keeps what it was asked."""

    def __init__(self, key=lambda n: 2 * n, wrong_one_in=2):
        self.key, self.asked, self._wrong_one_in = key, [], wrong_one_in
        self._turns = defaultdict(itertools.count)

    def serving(self):
        return server(
            lambda body: says(
                *(self._reply(body["messages"][-1]["content"]) for _ in range(body.get("n", 1)))
            )
        )

    def _reply(self, text):
        self.asked.append(number := int(re.search(r"\d+", f"{text} 0")[0]))
        is_wrong = (next(self._turns[number]) + number) % self._wrong_one_in == 1
        return "-1" if is_wrong else str(self.key(number))


def contribute(home, url, rounds, invite=None, **settings):
    usual = {"role": "contribute", "model": "mock", "endpoint": url, "local": 40, "group_size": 2, "seed": 1}
    return swarmnode.join(invite, home=home, rounds=rounds, local_discovery=False, **usual | settings)
