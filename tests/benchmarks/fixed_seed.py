"""Prints a tiny model's rewards and losses over 20 rounds: alone, among equals and beside a teacher.

The simulator is deterministic, so a change that should not alter behaviour must not alter this output:

    python -m tests.benchmarks.fixed_seed MODEL_FOLDER > before.txt

The model is made in MODEL_FOLDER if that does not exist. The last column is a checksum of all the
round's other metrics, apart from its times. Compare outputs from one machine only.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run
from tests.support.models import PUPIL_TASKS, save_pupil
from tests.support.simulations import load

TIMES = ("seconds", "cpu_seconds", "seconds_sampling", "seconds_training", "seconds_checking")
RETRYING_RECIPE = """
from swarmnode.recipes import Recipe
recipe = Recipe(demonstrations=5, demonstrations_per_step=2, retries=4, curriculum=True)
"""
SCENARIO = """
model = "{model}"
tasks = "{task}, story:1-2"
max_new_tokens = 5
learning_rate = 3e-3
rounds = 20
eval_every = 10
eval_questions = 16
marker = "Quill"

[arms]
alone = {{ alone = true, nodes = 1 }}
equals = {{ nodes = 3, tasks = "{task}" }}
teacher.nodes = [{{ name = "student" }}, {{ name = "teacher", model = "scripted", skill = 1 }}]

# The remaining paths of the round, with scripted nodes, which are quick.
[arms.mixed]
model = "scripted"
answer_format = "reasoning"
max_new_tokens = 64
nodes = [
    {{ name = "strong", skill = 0.9, worked = true }},
    {{ name = "middle", skill = 0.55, resample = 6, grow_limits = true }},
    {{ name = "weak", skill = 0.1, recipe = "{recipe}" }},
    {{ name = "limited", skill = 0.2, external = 5 }},
    {{ name = "learner", role = "learn" }},
    {{ name = "contributor", skill = 1, role = "contribute", tasks = "story" }},
    {{ name = "sapo", recipe = "sapo" }},
    {{ name = "planter", skill = 1, worked = true, fault = "marker_middle" }},
    {{ name = "copier", fault = "replay" }},
]
"""


def main(model: Path) -> None:
    if not model.exists():
        save_pupil(model)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (recipe := folder / "retrying.py").write_text(RETRYING_RECIPE)
        for arm in load(folder, SCENARIO.format(model=model, task=PUPIL_TASKS, recipe=recipe)).arms:
            run = Run.within(folder, arm, seed=0)
            run.prepare(processes=False)
            InProcessRun(run, threads=1).run()
            for line in run.rounds():
                others = {key: value for key, value in line.as_json().items() if key not in TIMES}
                checksum = zlib.crc32(json.dumps(others, sort_keys=True).encode())
                counts = line.groups_external, line.demonstrations_used, line.demonstrations_made
                print(
                    arm.name, line.node, line.round, line.reward_local, line.loss, *counts, f"{checksum:08x}"
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
