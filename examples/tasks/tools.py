"""A tool in TRL's form: a function with type hints and a docstring. Add `--tools tools.py` to a task."""

KILOGRAMS = {"g": 0.001, "kg": 1, "lb": 0.45359237, "oz": 0.028349523125}


def convert(amount: float, unit: str, to: str) -> float:
    """Converts a weight.

    Args:
        amount: How many of the unit.
        unit: One of g, kg, lb and oz.
        to: The unit of the result.
    """
    return round(amount * KILOGRAMS[unit] / KILOGRAMS[to], 6)
