"""Token sequences packed as a prefix tree, so that whatever they share is computed once.

That covers the system prompt, a group's question, and completions that begin with the same tokens.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class TokenTree:
    """Nodes are numbered depth first. `paths[i]` holds the node of each token of sequence i."""

    def __init__(self, sequences: Sequence[Sequence[int]]) -> None:
        self.paths: list[Indices] = [np.empty(0, np.int64)] * len(sequences)
        tokens: list[int] = []
        positions: list[int] = []
        previous: Sequence[int] = ()
        path: Indices = np.empty(0, np.int64)
        for index in sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            fresh = len(sequence) - shared
            path = np.concatenate([path[:shared], np.arange(len(tokens), len(tokens) + fresh)])
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            self.paths[index], previous = path, sequence
        self.tokens: Indices = np.array(tokens, np.int64)
        self.positions: Indices = np.array(positions, np.int64)

    def __len__(self) -> int:
        return len(self.tokens)

    def subtree_ends(self) -> Indices:
        """Node a is node b or one of its ancestors exactly when a <= b < ends[a]."""
        ends = np.zeros(len(self), np.int64)
        for path in self.paths:
            ends[path] = np.maximum(ends[path], path[-1] + 1)
        return ends


def tree_size(sequences: Sequence[Sequence[int]]) -> int:
    ordered = sorted(sequences, key=list)
    return sum(len(b) - shared_length(a, b) for a, b in zip([(), *ordered], ordered, strict=False))


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    for length, (a, b) in enumerate(zip(one, other, strict=False)):
        if a != b:
            return length
    return min(len(one), len(other))
