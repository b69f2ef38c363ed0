"""Shrinks a series of any length to a fixed number of points, for plotting."""

MAX_POINTS = 240


class Curve:
    """Each point is the mean of neighbouring values. At MAX_POINTS, the points are merged in pairs."""

    def __init__(self) -> None:
        self._sums: list[tuple[float, float]] = []
        self._width = 1
        self._x, self._y, self._count = 0.0, 0.0, 0

    def add(self, x: float, y: float) -> None:
        self._x += x
        self._y += y
        self._count += 1
        if self._count == self._width:
            self._sums.append((self._x, self._y))
            self._x, self._y, self._count = 0.0, 0.0, 0
            if len(self._sums) == MAX_POINTS:
                pairs = zip(self._sums[::2], self._sums[1::2], strict=True)
                self._sums = [(one[0] + other[0], one[1] + other[1]) for one, other in pairs]
                self._width *= 2

    def points(self) -> list[tuple[float, float]]:
        runs = [(x, y, self._width) for x, y in self._sums] + [(self._x, self._y, self._count)]
        return [(round(x / count, 2), round(y / count, 4)) for x, y, count in runs if count]
