import math
import random

import pytest
import scipy

from nofluke.stats.special import betainc, stdtrit, t_tail

DEGREES = [1, 1.5, 2, 3, 4.7, 9, 29, 199, 5000, 1e6]


def test_betainc_agrees_with_scipy_from_tiny_shapes_to_millions():
    draw = random.Random(0)
    for _ in range(3000):
        a, b = (10 ** draw.uniform(-3, 6.5) for _ in range(2))
        centre = a / (a + b)
        near = draw.gauss(centre, 3 * math.sqrt(centre * (1 - centre) / (a + b + 1)))
        for x in (min(max(near, 0), 1), draw.random(), 10 ** draw.uniform(-30, 0)):
            expected = scipy.special.betainc(a, b, x)
            assert betainc(a, b, x) == pytest.approx(expected, rel=1e-8, abs=1e-200), (a, b, x)


@pytest.mark.parametrize("df", DEGREES)
def test_students_t_agrees_with_scipy(df):
    for p in (1e-40, 1e-12, 1e-4, 0.025, 0.3, 0.499, 0.5, 0.6, 0.975, 1 - 1e-9):
        assert stdtrit(df, p) == pytest.approx(scipy.special.stdtrit(df, p), rel=1e-8, abs=1e-12)
    for t in (-math.inf, -30, -2, -1e-5, 0, 0.5, 1.96, 6, 25, math.inf):
        assert t_tail(df, t) == pytest.approx(scipy.special.stdtr(df, -t), rel=1e-8)


def test_the_ends_of_students_t():
    assert (stdtrit(3, 0), stdtrit(3, 1)) == (-math.inf, math.inf)
