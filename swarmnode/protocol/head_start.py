"""How a later model is favoured over an earlier one whose held-out check was a little higher."""

import math


def head_start(later: int, earlier: int) -> float:
    """The standard errors that a model is forgiven after `later` steps, against one after `earlier` steps.

    Of many noisy checks the highest is often a lucky early one. So the later model is forgiven
    min(1, log2(later / earlier)) standard errors. Against the untrained model, it is forgiven none.
    """
    return min(1.0, math.log2(later / earlier)) if later > earlier > 0 else 0.0
