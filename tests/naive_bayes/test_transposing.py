import numpy as np
import pytest
import scipy.sparse

from mlnb.naive_bayes.table import transpose


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_transposing_agrees_with_scipy(threads):
    matrix = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.8, (9000, 100)).astype(np.float32))
    table = transpose(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, 1, 100, threads)
    expected = matrix.tocsc()
    assert np.array_equal(table.offsets, expected.indptr)
    assert np.array_equal(table.columns(), expected.indices)
    assert np.array_equal(table.amounts(), expected.data)
