"""The sparse matrices of JAX and PyTorch: one runs as its dense arrays, and the others are refused."""

import numpy as np
import pytest
import scipy.sparse as sp

import meshdsl as md
from tests.harness import TIME_LIMIT, fast_links

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
DENSE, X = np.tri(5, 4, dtype=np.float32), np.arange(4, dtype=np.float32)


def test_jax_takes_its_own_matrices_and_not_scipys():
    from jax.experimental.sparse import BCOO

    matrix = sp.csr_array(DENSE)
    with pytest.raises(md.Error, match=r"BCOO\.from_scipy_sparse"):
        md.from_jax(lambda A, x: A @ x, matrix, X)
    own = BCOO.from_scipy_sparse(matrix)
    plan = md.plan(md.from_jax(lambda A, x: A @ x, own, X), fast_links(2).mesh(x=2))
    np.testing.assert_array_equal(plan.run(own, X, timeout=TIME_LIMIT), DENSE @ X)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
def test_a_sparse_tensor_is_refused(layout):
    matrix = torch.tensor(DENSE).to_sparse(layout=getattr(torch, layout))
    with pytest.raises(md.Error, match=r'"A" is sparse.*to_dense\(\)'):
        md.from_torch(lambda A, x: A @ x, matrix, torch.tensor(X))
