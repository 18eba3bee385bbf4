import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.linalg import polar
from scipy.optimize import linear_sum_assignment

from gpusep.dsp import linalg
from gpusep.dsp.assignment import best_order
from gpusep.dsp.outer import BinProducts, FrameProducts, weighted_gram
from gpusep.runtime import chunks
from gpusep.runtime.iterate import until_settled

pytestmark = pytest.mark.filterwarnings("error")
sizes = pytest.mark.parametrize("size", [1, 2, 3, 5])


def complex_noise(*shape):
    return torch.randn(shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))


def by_bin(A):
    return A.movedim(-1, -3).numpy()


@sizes
def test_small_matrices_match_numpy(size):
    A = complex_noise(2, size, size, 7)
    R = linalg.matmul(A, linalg.adjoint(A))
    a, r, V = by_bin(A), by_bin(R), by_bin(linalg.inverse_cholesky(R))
    np.testing.assert_allclose(r, a @ a.conj().mT, atol=1e-12)
    np.testing.assert_allclose(by_bin(linalg.inverse(A)), np.linalg.inv(a), atol=1e-9)
    np.testing.assert_allclose(by_bin(linalg.inverse_positive(R)), np.linalg.inv(r), atol=1e-7)
    np.testing.assert_allclose(V, np.linalg.inv(np.linalg.cholesky(r)), atol=1e-8)
    np.testing.assert_allclose(linalg.log_abs_det(A), np.linalg.slogdet(a)[1], atol=1e-10)
    np.testing.assert_allclose(by_bin(linalg.nearest_unitary(A))[0], [polar(m)[0] for m in a[0]], atol=1e-4)


@sizes
def test_a_singular_matrix_has_a_finite_inverse(size):
    assert linalg.inverse(torch.zeros(size, size, 3, dtype=torch.complex64)).isfinite().all()


def test_inversion_pivots():
    A = torch.eye(4, dtype=torch.complex64)[[2, 0, 3, 1], :, None] + 1e-9 * complex_noise(4, 4, 1).cfloat()
    torch.testing.assert_close(linalg.inverse(A), linalg.adjoint(A))
    torch.testing.assert_close(linalg.log_abs_det(A), torch.zeros(1))


def test_a_weighted_gram_matrix_matches_its_definition():
    A, weight = complex_noise(2, 5, 9), complex_noise(2, 1, 9).abs()
    torch.testing.assert_close(weighted_gram(A, weight), (A * weight) @ A.mH)


def test_large_systems_are_solved_after_the_number_of_threads_was_set():
    program = (
        "import torch; from gpusep.dsp.linalg import solve; torch.set_num_threads(2); "
        "A, b = torch.randn(4, 200, 200).double(), torch.randn(4, 200).double(); "
        "torch.testing.assert_close((A @ solve(A, b)[..., None])[..., 0], b)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@sizes
def test_packed_products_give_powers_and_covariances(size):
    X, W = complex_noise(2, size, 5, 9), complex_noise(2, size, size, 5)
    P = torch.einsum("bnmf,bmft->bnft", W, X).abs().square()
    weighted = torch.einsum("bnft,bift,bjft->bnijf", P.cdouble(), X, X.conj()) / 9
    shared = torch.einsum("bnt,bift,bjft->bnijf", P.sum(2).cdouble(), X, X.conj()) / 9
    torch.testing.assert_close(BinProducts.of(X).power(W), P)
    torch.testing.assert_close(BinProducts.of(X).covariance(P), weighted)
    torch.testing.assert_close(FrameProducts.of(X).power(W), P.sum(2))
    torch.testing.assert_close(FrameProducts.of(X).covariance(P.sum(2)), shared)


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_best_order_matches_the_hungarian_method(size):
    score = complex_noise(6, size, size).real
    assert best_order(score).tolist() == [linear_sum_assignment(s, maximize=True)[1].tolist() for s in score]


def test_chunks_give_the_whole_in_the_same_memory_order():
    x = complex_noise(7, 3, 4)
    whole, sums = chunks.in_chunks(
        lambda part: (part.mT * 2, part.sum(1)), x, largest=chunks.CACHE_BYTES // 8
    )
    assert torch.equal(whole, x.mT * 2) and torch.equal(sums, x.sum(1))
    assert whole.mT.is_contiguous()


def test_each_problem_stops_by_itself():
    def count_up(state, data):
        return (state[0] + 1,), state[0] + 1 >= data[0]

    limits = torch.tensor([3.0, 1, 50, 7, 2, 9])
    (counts,) = until_settled(count_up, (torch.zeros(6),), (limits,), iterations=10)
    assert counts.tolist() == [3, 1, 10, 7, 2, 9]
