"""Seeded SVM problems of the kinds that break solvers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from qpsvm.arrays import Floats


class Case(NamedTuple):
    """`normal` is a planted direction that separates the classes, if one is known.

    The last `far` rows are outliers, which must cost no accuracy.
    """

    X: Floats
    y: Floats
    normal: Floats | None = None
    far: int = 0

    @property
    def near(self) -> "Case":
        """The case without them."""
        count = len(self.y) - self.far
        return Case(self.X[:count], self.y[:count], self.normal)


def _shape(random: Generator) -> tuple[int, int]:
    if random.random() < 0.01:  # Large enough for samples, block pivots and the interior guess.
        return int(random.integers(150, 1500)), int(random.choice([3, 20, 140, 300]))
    if random.random() < 0.02:  # Wide enough to be solved in the span of the rows.
        return int(random.integers(2, 40)), int(random.integers(80, 200))
    return int(random.integers(2, 40)), int(random.integers(1, 9))


def _labels(random: Generator, count: int) -> Floats:
    return random.permutation(np.append([-1.0, 1.0], random.choice([-1.0, 1.0], count - 2)))


def street(random: Generator, gap: float | None = None) -> Case:
    """Rows pushed `gap` from a random hyperplane, some of them lying on the street's edges."""
    count, width = _shape(random)
    gap = 10 ** random.uniform(-2, 0) if gap is None else gap
    X, y = random.standard_normal((count, width)), _labels(random, count)
    X[:, 0] = y * (gap + np.abs(X[:, 0]) * (random.random(count) < random.uniform(0.3, 1)))
    rotation = np.linalg.qr(random.standard_normal((width, width)))[0]
    return Case(X @ rotation, y, rotation[0])


def thin(random: Generator) -> Case:
    """Gaps down to 1e-9 of the radius."""
    return street(random, 3 * 10 ** random.uniform(-9, -3))


def overlapping(random: Generator) -> Case:
    """Hulls that only just overlap."""
    X, y, *_ = street(random, -(10 ** random.uniform(-9, -3)))
    return Case(X, y)


def lattice(random: Generator) -> Case:
    """Small integers, full of ties. With no gap the hulls often just touch."""
    count, width = _shape(random)
    X, y = random.integers(-2, 3, (count, width)).astype(float), _labels(random, count)
    gap = random.integers(2)
    X[:, 0] = y * (np.abs(X[:, 0]) + gap)
    shear = np.eye(width)
    shear[1:, 0] = random.integers(-2, 3, width - 1)
    return Case(X @ shear, y, np.linalg.inv(shear)[:, 0] if gap else None)


def random_labels(random: Generator) -> Case:
    """About twice as many rows as features: the edge of separability."""
    width = int(random.integers(1, 16) if random.random() > 0.005 else random.integers(50, 160))
    count = max(2 * width + int(random.integers(-2, 4)), 2)
    return Case(random.standard_normal((count, width)), _labels(random, count))


def duplicated(random: Generator, case: Case) -> Case:
    """Repeat rows, now and then with the opposite label."""
    again = random.integers(len(case.y), size=random.integers(1, len(case.y) + 1))
    X, y = np.vstack([case.X, case.X[again]]), np.append(case.y, case.y[again])
    if random.random() < 0.25:
        y[-1] = -y[-1]
        return Case(X, y)
    return Case(X, y, case.normal)


def collinear(random: Generator, case: Case) -> Case:
    """Add a constant column, a copy of one, and a combination of all."""
    X, y, normal, _ = case
    constant = np.full(len(y), random.choice([0.0, 0.1, 1e6]))
    extra = [constant, X[:, 0], X @ random.integers(-2, 3, X.shape[1])][: random.integers(1, 4)]
    normal = None if normal is None else np.append(normal, np.zeros(len(extra)))
    return Case(np.column_stack([X, *extra]), y, normal)


def uneven(random: Generator, case: Case) -> Case:
    """Feature scales that span up to 1e12."""
    scales = 10 ** (random.uniform(-6, 6, case.X.shape[1]) * random.random() ** 0.5)
    return Case(case.X * scales, case.y, None if case.normal is None else case.normal / scales)


def shifted(random: Generator, case: Case) -> Case:
    """Offsets up to 1e9."""
    offset = random.standard_normal(case.X.shape[1]) * 10 ** random.uniform(0, 9)
    return case._replace(X=case.X + offset)


def rescaled(random: Generator, case: Case) -> Case:
    """Overall scales from 1e-100 to 1e100."""
    return case._replace(X=case.X * 10 ** random.uniform(-100, 100))


def outlying(random: Generator, case: Case) -> Case:
    """Add a row up to 1e37 times as far out as the rest, on its own side of the planted street."""
    X, y, normal, _ = case
    if normal is None:
        return case
    row = X[0] + np.ptp(X, axis=0) * random.standard_normal(len(normal)) * 10 ** random.uniform(
        6, 37
    )
    along = (row - X[0]) * normal
    if abs(along.sum()) < 0.01 * abs(along).sum():
        return case
    return Case(np.vstack([X, row]), np.append(y, np.sign(along.sum())), normal, 1)


BASES: list[Callable[[Generator], Case]] = [street, thin, overlapping, lattice, random_labels]
TWISTS = [duplicated, collinear, uneven, shifted, rescaled]


def generate(random: Generator) -> tuple[str, Case]:
    """One base problem with some twists, and its description."""
    base = BASES[random.integers(len(BASES))]
    names, case = [base.__name__], base(random)
    for twist in TWISTS:
        if random.random() < 0.2:
            names, case = [*names, twist.__name__], twist(random, case)
    return "+".join(names), case
