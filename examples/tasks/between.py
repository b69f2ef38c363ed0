"""A task with many right answers, which a file could not list. Try it with:

swarmnode tasks check examples/tasks/between.py
"""


class Between:
    api = 1  # the version of this interface
    name = "between"
    version = 1  # raise it whenever questions or scores change: peers compare both
    levels = (1, 2, 3)

    def generate(self, dice, level):
        """A question and one right answer. Peers rebuild it, so all randomness comes from `dice`."""
        step = dice.between(2, 3 * level)
        low = dice.between(1, 100 * level**2)
        high = low + dice.between(2 * step, 4 * step)
        question = f"Name a multiple of {step} that is above {low} and below {high}."
        return question, (low // step + 1) * step

    def score(self, question, answer, given):
        """From 0 to 1. `given` may be a stranger's text: read it, and never evaluate it."""
        step, low, high = (int(word) for word in question.rstrip(".").split() if word.isdigit())
        given = given.removesuffix(".")
        if not (given.isascii() and given.isdigit() and len(given) < 10):
            return 0.0
        if not low < int(given) < high:
            return 0.0
        return 1.0 if int(given) % step == 0 else 0.25
