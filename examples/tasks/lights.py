"""An environment of several turns. Try it with `swarmnode tasks check lights.py`."""

import random
import re

from swarmnode import Env

ROOMS = ("kitchen", "hall", "garage", "attic", "cellar", "study", "porch", "bedroom")


class Lights(Env):
    max_turns = 4
    answer_format = "short"

    def reset(self, seed):
        rooms = random.sample(ROOMS, 5)  # each episode has its own random state, made from its seed
        self.lit = set(random.sample(rooms, 2))
        self.rooms = rooms
        return f"{self.look()} Name one room whose light is on, and I will turn it off."

    def step(self, text):
        named = set(re.findall(r"[a-z]+", text.lower())) & set(ROOMS)
        is_right = len(named) == 1 and named <= self.lit
        if is_right:
            self.lit -= named
        return self.look(), 0.5 if is_right else -0.1, not self.lit

    def look(self):
        return " ".join(f"The {room} is {'lit' if room in self.lit else 'dark'}." for room in self.rooms)
