"""Predicts where held-out accuracy will level off, by fitting ScaleRL's sigmoid of the compute C.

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
    """The ceiling and its 95% profile-likelihood interval, or None if the run is too short to tell."""
    # A grid search, because scipy's curve_fit gives only a symmetric interval, which would be another figure.
    if len(compute) < _FEWEST_CHECKS or not max(compute) or not all(0 <= one <= 1 for one in accuracy):
        return None
    share, measured = np.array(compute) / max(compute), np.array(accuracy)
    powers = (share / _MIDPOINTS[:, None, None]) ** _STEEPNESSES[:, None]
    sigmoids = (powers / (1 + powers)).reshape(-1, len(measured))  # a row for each midpoint and steepness
    start_weights = 1 - sigmoids

    def squared_error(ceiling: float) -> float:
        """The error of the best curve with this ceiling. Its start is fitted by least squares."""
        rest = measured - ceiling * sigmoids
        start = ((rest * start_weights).sum(1) / (start_weights**2).sum(1)).clip(0, 1)
        return float(((rest - start[:, None] * start_weights) ** 2).sum(1).min())

    errors = np.array([squared_error(ceiling) for ceiling in _CEILINGS])
    freedom = len(measured) - 4  # the curve has four parameters
    plausible = _CEILINGS[errors <= errors.min() * (1 + t_95(freedom) ** 2 / freedom) + 1e-12]
    if plausible[-1] - plausible[0] > _WIDEST_INTERVAL:
        return None
    return Estimate(float(_CEILINGS[errors.argmin()]), float(plausible[0]), float(plausible[-1]))
