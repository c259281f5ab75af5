import numpy as np

import tinygrad_edu as tg


def leaf(data, **options):
    return tg.Tensor(data, requires_grad=True, **options)


def gradient(function, data, **options):
    """The gradient of function(x).sum() at x = data, as an array."""
    x = leaf(data, **options)
    function(x).sum().backward()
    return x.grad.numpy()


def close(actual, expected, tolerance=1e-12):
    actual = actual.numpy() if isinstance(actual, tg.Tensor) else np.asarray(actual)
    expected = expected.numpy() if isinstance(expected, tg.Tensor) else np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
