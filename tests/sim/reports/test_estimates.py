import pytest

from swarmnode.sim.reports.estimates import t_95


def test_students_t_matches_the_published_table():
    table = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228]
    assert [t_95(freedom) for freedom in range(1, 11)] == table
    assert [t_95(freedom) for freedom in (11, 20, 120)] == pytest.approx([2.201, 2.086, 1.980], rel=1.1e-3)
