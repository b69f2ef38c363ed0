"""Where held-out accuracy would level off, by ScaleRL's sigmoid of compute.

accuracy(C) = start + (ceiling - start) / (1 + (midpoint / C) ** steepness)
"""

from collections.abc import Sequence

import numpy as np

from swarmnode.sim.reports.estimates import Estimate, t_95

_FEWEST_CHECKS = 8
_WIDEST_INTERVAL = 0.2
_CEILINGS = np.linspace(0, 1, 201)
_MIDPOINTS = np.geomspace(1e-3, 1e3, 121)  # as multiples of the run's whole compute
_STEEPNESSES = np.geomspace(0.5, 8, 25)


def fit_ceiling(compute: Sequence[float], accuracy: Sequence[float]) -> Estimate | None:
    """With its 95% profile-likelihood interval. None if the run is too short to tell.

    The start is fitted too, since the first check is as noisy as any other.
    """
    if len(compute) < _FEWEST_CHECKS or not max(compute) or not all(0 <= one <= 1 for one in accuracy):
        return None
    share, seen = np.array(compute) / max(compute), np.array(accuracy)
    powers = (share / _MIDPOINTS[:, None, None]) ** _STEEPNESSES[:, None]
    risen = (powers / (1 + powers)).reshape(-1, len(seen))  # a row for each midpoint and steepness
    left = 1 - risen

    def squared_error(ceiling: float) -> float:
        rest = seen - ceiling * risen
        start = ((rest * left).sum(1) / (left**2).sum(1)).clip(0, 1)
        return float(((rest - start[:, None] * left) ** 2).sum(1).min())

    errors, freedom = np.array([squared_error(ceiling) for ceiling in _CEILINGS]), len(seen) - 4
    plausible = _CEILINGS[errors <= errors.min() * (1 + t_95(freedom) ** 2 / freedom) + 1e-12]
    if plausible[-1] - plausible[0] > _WIDEST_INTERVAL:
        return None
    return Estimate(float(_CEILINGS[errors.argmin()]), float(plausible[0]), float(plausible[-1]))
