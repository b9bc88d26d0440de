"""Each smooth data term, compiled and plain, against its formula in high precision."""

import mpmath as mp
import numpy as np
import pytest

import thalweg as tw
from tests.support.glm_checks import DATA_TERMS, POWER, conjugate, datafit_of, draw, half_deviance
from thalweg._backends.dispatch import space_of

CODES = pytest.mark.parametrize("code", ["auto", "array_api"])
CASES = [
    *(("logistic", -1.0, z) for z in (800, 40, 1, 0, -1e-9, -2, -40, -600)),
    *(("binomial", y, z) for y in (0.0, 1e-9, 0.25, 1.0) for z in (-40, -1.0986, 0.3, 30)),
    *((f, y, z) for f in ("poisson", "tweedie") for y in (0.0, 3.0) for z in (-50, 1.0986, 9)),
    *((f, 1e12, z) for f in ("poisson", "gamma", "tweedie") for z in (0, 27.631, 27.5, 40)),
    ("gamma", 1e-200, 0),
]


def exact(family, y, z):
    a, b = 1 - mp.mpf(POWER), 2 - mp.mpf(POWER)
    entropy = sum(v * mp.log(v) for v in (y, 1 - y) if 0 < v < 1)
    return {
        "logistic": lambda: mp.log1p(mp.exp(-y * z)),
        "binomial": lambda: mp.log1p(mp.exp(z)) - y * z + entropy,
        "poisson": lambda: (y * mp.log(y) if y else 0) - y * z - y + mp.exp(z),
        "gamma": lambda: z - mp.log(y) + y * mp.exp(-z) - 1,
        "tweedie": lambda: y**b / (a * b) - y * mp.exp(a * z) / a + mp.exp(b * z) / b,
    }[family]()


@CODES
def test_values_and_derivatives_keep_their_digits(level, code):
    for family, y, z in CASES:
        datafit = datafit_of(family, np.array([y, 1.0]), np.array([3.0, 0]))
        with tw.use_backend(code), np.errstate(all="ignore"):
            rows = datafit.evaluate(np.array([0, 1e300]), np.array([2.0, 5]), z / 2)
        with mp.workdps(400):
            d, slope, h = (3 * v for v in mp.diffs(lambda t: exact(family, mp.mpf(y), t), z, 2))  # noqa: B023
        expected = np.array([d, -slope, h, -2 * slope, 4 * h], float)
        # log(y) is rounded, which moves z by a few eps.
        slack = 2e-14 * np.array([abs(slope), h, h, 2 * h, 4 * h], float) * (family != "logistic")
        error = np.abs(datafit.unit * np.array(rows[3:]) - expected)
        assert (error <= 1e-13 * np.abs(expected) + slack).all(), (family, y, z)


@CODES
@pytest.mark.parametrize("family", DATA_TERMS)
@pytest.mark.parametrize("scale", [0, 0.5, 0.999, 1])
def test_the_gap_is_the_conjugates(level, rng, code, family, scale):
    z, s = rng.normal(size=(2, 300)) * 2
    y, s = draw(family, rng, z / 2), np.abs(s)
    datafit = datafit_of(family, y, s)
    with tw.use_backend(code), np.errstate(all="ignore"):
        u = datafit.at(z).residual
        found = datafit.unit * datafit.fenchel_gap(z, u, scale)
    family, y = ("binomial", (y + 1) / 2) if family == "logistic" else (family, y)
    v = scale * u * datafit.unit / s
    true = s @ (half_deviance(family, y, z)[0] + conjugate(family, y, v) + v * z)
    slack = true * (1 - scale) * (family == "tweedie")  # a bound, which is tight near the residual
    assert true - 1e-10 <= found <= true + slack + 1e-10


@pytest.mark.not_on_dask("only a fit opens its arrays")
@pytest.mark.parametrize("family", DATA_TERMS)
def test_every_backend_matches_the_plain_formulas(backend, rng, family):
    n = 9001  # several tasks, and a last block that is not full
    start, direction = rng.normal(size=(2, n)) * 3
    y, s = draw(family, rng, start / 3), rng.integers(0, 3, n).astype(float)
    plain = datafit_of(family, y, s)
    with np.errstate(all="ignore"):
        d, r, h = (s * part for part in plain.terms(start + 0.7 * direction))
        gap = np.sum(s * plain.gaps(start + 0.7 * direction, 0.9 * r / s), where=s > 0)
        y, s, start, direction = map(backend.array, (y, s, start, direction))
        datafit = datafit_of(family, y, s, space_of(y))
        rows = datafit.evaluate(start, direction, 0.7)
        assert datafit.fenchel_gap(rows.z, rows.residual, 0.9) == pytest.approx(gap, rel=1e-10)
    np.testing.assert_allclose(backend.numpy(rows.residual), r, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(backend.numpy(rows.curvature), h, rtol=1e-12)
    np.testing.assert_allclose(rows[3:6], [d.sum(), r.sum(), h.sum()], rtol=1e-11)


@pytest.mark.parametrize("family", DATA_TERMS)
def test_any_vector_can_be_made_feasible(rng, family):
    z, u = rng.normal(size=(2, 200)) * 3
    datafit = datafit_of(family, draw(family, rng, z / 3))
    u = datafit.feasible(u, datafit.at(z), u, zero_sum=True)
    assert abs(u.sum()) < 1e-13 * np.abs(u).sum()
    assert 0 < datafit.fenchel_gap(z, u) < 1e6


@pytest.mark.not_on_dask("only a fit opens its arrays")
@pytest.mark.parametrize("family", DATA_TERMS)
def test_a_predicted_residual_is_clipped_and_measured(backend, rng, family):
    z, before, move = rng.normal(size=(3, 4500))
    y, s, model = draw(family, rng, z), rng.integers(3, size=4500) * 1.0, rng.random(4500)
    plain = datafit_of(family, y, s)
    rows = plain.at(z)
    before = s * before / 10 + rows.residual
    expected = plain.clip(before - model * (move - 0.3), rows.residual, rows.curvature, before)
    y, s, *vectors = map(backend.array, (y, s, *rows[:3], before, model, move))
    with np.errstate(all="ignore"):  # as in a solve
        u, *sums = datafit_of(family, y, s, space_of(y)).predict(*vectors, 0.3)
        gap = plain.fenchel_gap(z, expected)
    np.testing.assert_allclose(space_of(y).to_host(u), expected, atol=1e-14)
    np.testing.assert_allclose(sums, [gap, expected.sum(), np.abs(expected).sum()], rtol=1e-9)


@pytest.mark.parametrize("family", DATA_TERMS)
def test_the_gap_of_a_short_step_in_the_intercept(rng, family):
    """The solver takes it from this formula, without a pass."""
    z, t = rng.normal(size=200), 1e-3
    datafit = datafit_of(family, draw(family, rng, z))
    rows = datafit.at(z)
    gap = datafit.fenchel_gap(z, rows.residual - t * rows.curvature)
    assert gap == pytest.approx(rows.total_curvature * t**2 / 2, abs=rows.total_curvature * t**3)
