import numpy as np
import pytest
from scipy import optimize, special, stats

from chesslm.fit.clusters import Clusters
from chesslm.fit.curves import fit_ceiling, fit_curve, fit_curves, fit_loss_law
from chesslm.fit.trend import spearman


def test_the_curve_is_the_least_squares_exponential():
    loss = np.linspace(0.45, 0.75, 20)
    level = 0.0314 + 129.85 * np.exp(-12.85 * loss) + np.random.default_rng(0).normal(0, 0.005, 20)
    (offset, scale, decay), _ = optimize.curve_fit(
        lambda x, a, b, c: a + b * np.exp(-c * x), loss, level, p0=(0.03, 130, 13)
    )
    curve = fit_curve(loss, level, may_curve=True)
    assert -curve.growth == pytest.approx(decay, rel=0.01)
    assert curve(loss) == pytest.approx(offset + scale * np.exp(-decay * loss), abs=1e-3)


def test_a_stray_run_at_the_edge_does_not_make_a_spike():
    loss = np.linspace(1.3, 1.9, 8)
    level = np.array([0.14, 0.06, 0.11, 0.09, 0.05, 0.11, 0.06, 0.08])
    assert fit_curve(loss, level, may_curve=True)(1.18) < 0.2


def test_folds_fitted_together_are_each_the_least_squares_of_their_own_points():
    rng = np.random.default_rng(0)
    x, beside = np.append(rng.uniform(1, 2, 9), 9), rng.normal(size=(10, 10))
    y, folds = np.exp(-2 * x) + rng.normal(0, 0.002, 10), ~np.eye(10, dtype=bool)
    for kept, other, curve in zip(
        folds, beside, fit_curves(x, y, folds, True, beside), strict=True
    ):
        (alone,) = fit_curves(x[kept], y[kept], np.ones((1, 9), bool), True, other[None, kept])
        assert curve.growth == alone.growth != 0
        other = other[kept] - other[kept].mean()
        design = np.column_stack([np.ones(9), np.exp(curve.growth * (x[kept] - 1)), other])
        expected = design @ np.linalg.lstsq(design, y[kept])[0]
        assert curve(x[kept]) + curve.weight * other == pytest.approx(expected)


def test_the_loss_law_is_recovered_past_one_diverged_run():
    params, tokens = (
        x.ravel() for x in np.meshgrid(np.geomspace(5e6, 1e9, 6), np.geomspace(2e8, 5e10, 6))
    )
    loss = 0.412 + 120 / params**0.4 + 2e5 / tokens**0.68
    exact = fit_loss_law(params, tokens, loss)
    found = [exact.E, exact.A, exact.B, exact.alpha, exact.beta]
    assert found == pytest.approx([0.412, 120, 2e5, 0.4, 0.68], rel=1e-3)
    spoilt = fit_loss_law(params, tokens, np.where(np.arange(36) == 15, 1.5 * loss, loss))
    assert spoilt(params, tokens) == pytest.approx(loss, abs=0.002)


def test_there_is_no_loss_law_when_tokens_move_in_step_with_size():
    params = np.geomspace(1e5, 1e8, 8)
    assert fit_loss_law(params, 20 * params, 1 + 30 / params**0.3) is None


FLOPS = np.geomspace(1e15, 1e19, 14)


def ceilings(accuracy, trials):
    rng = np.random.default_rng(0)
    found = [fit_ceiling(FLOPS, accuracy + rng.normal(0, 0.004, 14), 0.05) for _ in range(trials)]
    return [each for each in found if each]


def test_a_ceiling_that_was_reached_is_found_and_covered():
    found = ceilings(0.05 + 0.25 * special.expit(2.5 * np.log10(FLOPS / 5e16)), 100)
    assert len(found) >= 95
    assert np.mean([low <= 0.3 <= high for _, low, high in found]) >= 0.88
    assert np.median([high - low for _, low, high in found]) < 0.02


@pytest.mark.parametrize(
    "rise",
    [0.25 * special.expit(2 * np.log10(FLOPS / 2e19)), 0.03 * np.log10(FLOPS / 1e15), 0 * FLOPS],
    ids=["early sigmoid", "straight", "flat"],
)
def test_no_ceiling_is_claimed_for_a_curve_that_has_not_levelled_off(rise):
    assert len(ceilings(0.05 + rise, 40)) <= 2


def test_the_jackknife_of_a_mean_is_students_interval_over_trunk_means():
    values, groups = np.random.default_rng(0).normal(size=20), np.repeat(np.arange(5), 4)
    expected = stats.ttest_1samp(values.reshape(5, 4).mean(axis=1), 0).confidence_interval()
    found = Clusters(groups, groups).estimate(lambda kept: values[kept].mean())
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected))


def test_rank_correlation_matches_scipy_with_ties():
    x, y = np.random.default_rng(0).integers(0, 5, (2, 30)).astype(float)
    assert spearman(x, y) == pytest.approx(stats.spearmanr(x, y).statistic)
    assert spearman(x, 0 * y) is None
