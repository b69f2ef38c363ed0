"""The predicted ceiling, on curves whose true one is known."""

import numpy as np

from swarmnode.sim.reports.scaling import fit_ceiling

COMPUTE = np.linspace(0, 1000, 16)


def curve(midpoint, noise=0.0, seed=0):
    true = 0.05 + (0.6 - 0.05) * COMPUTE**2 / (COMPUTE**2 + midpoint**2)
    return true + np.random.default_rng(seed).normal(0, noise, len(COMPUTE))


def test_it_is_predicted_before_it_is_reached():
    seen = curve(500, noise=0.002)
    ceiling, low, high = fit_ceiling(COMPUTE, seen)
    assert seen.max() < 0.5 < low <= 0.6 <= high and abs(ceiling - 0.6) < 0.03


def test_the_interval_covers_the_truth():
    fits = [fit_ceiling(COMPUTE, curve(200, noise=0.02, seed=seed)) for seed in range(20)]
    assert sum(fit is not None and fit.low <= 0.6 <= fit.high for fit in fits) >= 17


def test_a_run_that_is_still_speeding_up_or_has_few_checks_is_too_short():
    assert fit_ceiling(COMPUTE, curve(3000, noise=0.005)) is None
    assert fit_ceiling(COMPUTE[:7], curve(50)[:7]) is None
