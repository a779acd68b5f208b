import numpy as np
import pytest
from sklearn.preprocessing import normalize

from dlstl.errors import InputError
from dlstl.graph.features import centre, unit


def test_unit_rows_at_any_scale():
    rows = unit(np.array([[3, 4], [0, 0], [3e30, 4e30], [3e-30, -4e-30]]))
    assert rows.dtype == np.float32
    np.testing.assert_allclose(rows, [[0.6, 0.8], [0, 0], [0.6, 0.8], [0.6, -0.8]], rtol=1e-6)


def test_each_group_loses_its_own_mean_and_a_small_one_the_common_mean():
    groups = np.random.default_rng(0).permutation([0] * 20 + [5] * 20 + [2] + [-1] * 10)
    features = np.random.default_rng(1).normal(size=(51, 6)) + groups[:, None]
    means = [features[groups == group].mean(0) if group in (0, 5) else features.mean(0) for group in groups]
    np.testing.assert_allclose(centre(features, groups), normalize(features - means), atol=1e-5)


def test_a_few_rows_are_not_centred():
    np.testing.assert_allclose(centre(np.array([[3, 4]])), [[0.6, 0.8]])


def test_equal_rows_centre_to_zero():
    assert not centre(np.full((999, 3), 0.1)).any()


def test_a_nan_row_is_named():
    with pytest.raises(InputError, match="row 1"):
        unit(np.array([[1, 2], [np.nan, 0]]))
