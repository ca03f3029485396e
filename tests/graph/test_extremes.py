import numpy as np


def test_a_maximum_over_both_infinities_is_no_nan(model_of):
    model = model_of(lambda g, x: g.max(x @ np.float32([[1, -1]]), [1]))
    [got] = model.run({"x": np.float32([[np.inf], [np.nan], [-2]])})
    np.testing.assert_array_equal(got, [np.inf, np.nan, 2])
