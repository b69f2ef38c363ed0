"""The colour of each arm, which is the same on the dashboard, in the report and in the terminal."""

from collections.abc import Iterable
from typing import NamedTuple

# The dashboard's CSS variables, with their values in its light theme.
PALETTE = {
    "local": "#0b7f74",
    "heldout": "#d9730d",
    "peer": "#3573d4",
    "pink": "#c2409a",
    "claimed": "#6a4bb5",
    "olive": "#7a8a12",
    "problem": "#c02d3c",
    "base": "#8593a1",
}


class Colour(NamedTuple):
    variable: str  # a key of PALETTE
    dashed: bool  # once the palette is used up

    @property
    def hex(self) -> str:
        return PALETTE[self.variable]


def colours_of(arms: Iterable[str]) -> dict[str, Colour]:
    """Hands out the palette in the order of `arms`. An arm that is named again keeps its first colour."""
    variables = list(PALETTE)
    return {
        arm: Colour(variables[place % len(variables)], dashed=place >= len(variables))
        for place, arm in enumerate(dict.fromkeys(arms))
    }
