"""Replay protection: which sequence numbers have been seen from each origin. It needs no clock."""

from cachetools import FIFOCache

WINDOW = 1024
MAX_ORIGINS = 16384
_WHOLE_WINDOW = (1 << WINDOW) - 1


class ReplayWindow:
    """For each origin: the highest sequence number seen, and a bitmap of the WINDOW numbers up to it.

    A number below the window counts as seen. The origin heard from longest ago is forgotten first.
    """

    def __init__(self, highest: dict[bytes, int] | None = None) -> None:
        self._origins = FIFOCache[bytes, tuple[int, int]](MAX_ORIGINS)
        for origin, sequence in (highest or {}).items():
            self._origins[origin] = (sequence, _WHOLE_WINDOW)

    def has_seen(self, origin: bytes, sequence: int) -> bool:
        highest, bits = self._origins.get(origin, (-1, 0))
        behind = highest - sequence
        return behind >= 0 and (behind >= WINDOW or bool(bits >> behind & 1))

    def add(self, origin: bytes, sequence: int) -> None:
        highest, bits = self._origins.pop(origin, (sequence, 0))
        if sequence > highest:
            highest, bits = sequence, bits << min(sequence - highest, WINDOW)
        bits |= 1 << min(highest - sequence, WINDOW)
        self._origins[origin] = (highest, bits & _WHOLE_WINDOW)

    def highest(self) -> dict[bytes, int]:
        return {origin: sequence for origin, (sequence, _) in self._origins.items()}
