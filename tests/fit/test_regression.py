"""Effects and their intervals, against the textbook tests that they contain as special cases."""

import numpy as np
import pytest
from scipy import stats

from chesslm.fit.estimates import ends
from chesslm.fit.regression import Regression


def test_clustering_by_pair_gives_the_paired_t_interval():
    y, pairs = np.random.default_rng(0).normal(size=10), np.tile(np.arange(5), 2)
    columns = [np.repeat([1, 0], 5), *(pairs == pair for pair in range(5))]
    found = Regression(columns, y).effect([1], [pairs]).interval()
    assert ends(found) == pytest.approx(stats.ttest_rel(y[:5], y[5:]).confidence_interval())


def test_unequal_groups_get_welchs_standard_error():
    y = np.random.default_rng(0).normal(size=11) * np.repeat([5, 1], [3, 8])
    effect = Regression([np.repeat([1, 0], [3, 8])], y).effect([1], [np.arange(11)])
    ((error, freedom),) = effect.errors
    welch = stats.ttest_ind(y[:3], y[3:], equal_var=False)
    assert effect.value / error == pytest.approx(welch.statistic)
    # Satterthwaite's degrees of freedom, for groups of 3 and 8 with equal variances.
    assert freedom == pytest.approx((1 / 3 + 1 / 8) ** 2 / (1 / 3**2 / 2 + 1 / 8**2 / 7))


def test_the_pooled_interval_is_students():
    y = np.random.default_rng(0).normal(size=8)
    found = Regression([np.repeat([1, 0], 4)], y).pooled_effect([1]).interval()
    assert ends(found) == pytest.approx(stats.ttest_ind(y[:4], y[4:]).confidence_interval())


def test_an_effect_that_rests_on_one_cluster_has_no_interval():
    y, trunks = np.random.default_rng(0).normal(size=20), np.repeat(np.arange(5), 4)
    found = Regression([trunks == 0], y).effect([1], [trunks]).interval()
    assert found["value"] == pytest.approx(y[:4].mean() - y[4:].mean())
    assert ends(found) is None


def test_confounded_columns_give_no_effect():
    x = np.repeat([1.0, 0.0], 4)
    assert Regression([x, 2 * x], np.arange(8.0)).effect([1], [np.arange(8)]) is None
