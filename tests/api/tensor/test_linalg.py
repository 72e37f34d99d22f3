"""What the op table cannot hold of linear algebra: complex numbers, large and singular matrices, and errors."""

import math

import numpy as np
import pytest

import tapegrad as tg
from helpers import leaf
from tapegrad import linalg
from tapegrad.nn import functional as F


def drawn(rng, *shape, dtype=tg.complex128):
    array = rng.standard_normal(shape)
    return tg.tensor(array + 1j * rng.standard_normal(shape) if dtype.is_complex else array, dtype=dtype)


def assert_near(found, wanted, tolerance=1e-10):
    found, wanted = (x.numpy(force=True) if tg.is_tensor(x) else np.asarray(x) for x in (found, wanted))
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def positive_definite(a):
    return a @ a.mH + tg.eye(a.size(-2))


def without_phases(a):
    U, S, Vh = linalg.svd(a, False)
    return U.abs(), S, U @ Vh


SQUARE = {
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "inv": linalg.inv,
    "cond": lambda a: linalg.cond(a, "fro"),
    "solve": lambda a: linalg.solve(a, a.conj() + 1),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a.conj(), upper=True, left=False),
    "cholesky": lambda a: linalg.cholesky(positive_definite(a)),
    "cholesky_solve": lambda a: a.cholesky_solve(a.tril()),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(a), a * a, left=False),
    "eigh": lambda a: [each.abs() for each in linalg.eigh(a + a.mH)],
    "eig": lambda a: [each.abs() for each in linalg.eig(a)],
    "matrix_exp": linalg.matrix_exp,
}
OBLONG = {"svd": without_phases, "qr": linalg.qr, "lu": lambda a: linalg.lu(a)[1:], "pinv": linalg.pinv}
CASES = {name: (function, (3, 3)) for name, function in SQUARE.items()}
CASES |= {f"{name} {shape}": (function, shape) for name, function in OBLONG.items() for shape in [(3, 2), (2, 3)]}


@pytest.mark.filterwarnings("ignore:gradcheck took")
@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_of_complex_matrices(name, rng):
    function, shape = CASES[name]
    a = drawn(rng, *shape).requires_grad_()
    assert tg.autograd.gradcheck(function, a, fast_mode=True)
    assert tg.autograd.gradgradcheck(function, a, fast_mode=True)


def test_gradcheck_says_why_it_takes_differences():
    with pytest.warns(UserWarning, match="solve: the complex step cannot pass through NumPy"):
        assert tg.autograd.gradcheck(lambda b: linalg.solve(tg.eye(2) * 2, b), leaf([1.0, 2.0]))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("size", [1, 5, 77])
def test_a_triangular_solve_reads_only_its_triangle(size, unit, upper, rng):
    a, b = drawn(rng, 2, 1, size, size) / size + tg.eye(size), drawn(rng, 3, size, 2)
    read = tg.ones(size, size).triu(int(unit)).bool()
    read = read if upper else read.T
    x = linalg.solve_triangular(a.masked_fill(~read, math.nan), b, upper=upper, unitriangular=unit)
    assert_near((a * read + unit * tg.eye(size)) @ x, b.expand(2, 3, size, 2))


def test_a_triangular_solve_is_exact_where_pivoting_would_round():
    a = tg.tensor([[1e-20, 0.0], [3.0, 7.0]], dtype=tg.float64)
    x = linalg.solve_triangular(a, tg.tensor([[0.0], [1.0]], dtype=tg.float64), upper=False)
    assert x.tolist() == [[0.0], [1 / 7]]


def test_a_zero_on_a_triangles_diagonal_spoils_only_its_own_matrix():
    a = tg.tensor([[[0.0, 1.0], [0.0, 2.0]], [[1.0, 1.0], [0.0, 2.0]]])
    assert linalg.solve_triangular(a, tg.ones(2, 1), upper=True).flatten().tolist() == [math.inf, 0.5, 0.5, 0.5]


@pytest.mark.parametrize("shape", [(2, 70, 70), (90, 41), (41, 90)])
def test_lu_of_large_matrices(shape, rng):
    a = drawn(rng, *shape, dtype=tg.float64)
    P, L, U = linalg.lu(a)
    assert_near(P @ L @ U, a)
    assert L.abs().max() == 1 and L.equal(L.tril()) and U.equal(U.triu())


def test_lu_without_pivoting():
    P, L, U = linalg.lu(tg.tensor([[1.0, 2.0], [3.0, 4.0]]), pivot=False)
    assert (P.tolist(), L.tolist(), U.tolist()) == ([], [[1, 0], [3, 1]], [[1, 2], [0, -2]])
    with pytest.raises(linalg.LinAlgError, match="needs pivoting"):
        linalg.lu(tg.tensor([[0.0, 1.0], [1.0, 0.0]]), pivot=False)


@pytest.mark.parametrize("hermitian", [False, True])
def test_ldl_solves_with_blocks_of_both_sizes(hermitian, rng):
    a, b = drawn(rng, 4, 9, 9), drawn(rng, 9, 2)
    a = a + (a.mH if hermitian else a.mT)
    LD, pivots = linalg.ldl_factor(a.tril(), hermitian=hermitian)
    assert pivots.min() < 0 < pivots.max()
    assert_near(a @ linalg.ldl_solve(LD, pivots, b, hermitian=hermitian), b.expand(4, 9, 2))


def test_geqrf_holds_the_factors_of_qr(rng):
    a, b = drawn(rng, 2, 5, 3), drawn(rng, 2, 4, 5)
    (packed, tau), (Q, R) = a.geqrf(), linalg.qr(a, "complete")
    assert_near(packed.triu(), R)
    assert_near(tg.orgqr(packed, tau), Q[..., :3])
    assert_near(tg.ormqr(packed, tau, b, left=False, transpose=True), b @ Q.mH)


def test_reflections_that_are_far_from_orthogonal_lose_nothing(device, rng):
    a, tau = (rng.uniform(-2, 2, shape).astype(np.float32) for shape in ((8, 8), 8))
    vectors = (np.tril(a, -1) + np.eye(8)).T
    wanted = np.linalg.multi_dot([np.eye(8) - t * np.outer(v, v) for t, v in zip(tau, vectors, strict=True)])
    a, tau = tg.tensor(a, device=device), tg.tensor(tau, device=device)
    assert_near(linalg.householder_product(a, tau), wanted, 2e-7)
    assert_near(tg.ormqr(a, tau, tg.eye(8, device=device)), wanted, 2e-7)


def test_one_bad_matrix_is_named_and_leaves_the_others_their_results(device):
    a = tg.tensor([[[4.0, 0.0], [0.0, 1.0]], [[1.0, 2.0], [2.0, 4.0]]], device=device)
    for found, first in [
        (linalg.inv_ex(a), [[0.25, 0], [0, 1]]),
        (linalg.solve_ex(a, a[0, 0]), [1, 0]),
        (linalg.cholesky_ex(a), [[2, 0], [0, 1]]),
        (linalg.lu_factor_ex(a), [[4, 0], [0, 1]]),
        (linalg.ldl_factor_ex(a), [[4, 0], [0, 1]]),
    ]:
        assert (found[0][0].tolist(), found.info.tolist(), found.info.device) == (first, [0, 2], a.device)
    for function in (linalg.inv, linalg.cholesky, linalg.lu_factor, linalg.ldl_factor, lambda a: linalg.solve(a, a)):
        with pytest.raises(linalg.LinAlgError, match=r"batch element 1 is .* 2 is"):
            function(a)
    assert linalg.cond(a, 1).tolist() == [4, math.inf]


def test_the_gradient_of_a_singular_determinant_is_its_cofactors(device):
    a = leaf([[[1, 2], [2, 4]], [[1, 0], [0, 1]], [[0, 0], [0, 0]], [[0, 3], [0, 0]]], device)
    a.det().sum().backward()
    assert_near(a.grad, [[[4, -2], [-2, 1]], [[1, 0], [0, 1]], [[0, 0], [0, 0]], [[0, 0], [-3, 0]]], 1e-5)


def test_repeated_values_have_gradients_while_their_vectors_are_unused():
    a = tg.eye(3).requires_grad_()
    (linalg.svdvals(a).sum() + linalg.eigh(a).eigenvalues.sum() + linalg.pinv(a).trace()).backward()
    assert_near(a.grad, np.eye(3), 1e-6)


@pytest.mark.parametrize(
    "vectors", [lambda a: linalg.svd(a).U, lambda a: linalg.eigh(a)[1], lambda a: linalg.eig(a)[1]]
)
def test_a_loss_that_depends_on_a_phase_is_refused(vectors, rng):
    with pytest.raises(RuntimeError, match="depends on the phase"):
        vectors(drawn(rng, 3, 3).requires_grad_()).imag.sum().backward()


@pytest.mark.parametrize("function", [tg.geqrf, lambda a: tg.qr(a, False), lambda a: linalg.ldl_factor(a[:2])])
def test_a_missing_gradient_is_an_error(function):
    with pytest.raises(NotImplementedError, match="no gradient"):
        function(tg.eye(3, 2).requires_grad_())[0].sum().backward()


def test_fewer_reflections_than_columns_are_as_if_padded_with_zeros():
    a, tau = tg.ones(3, 2), leaf([0.5])
    short, padded = tg.orgqr(a, tau), tg.orgqr(a, F.pad(tau, (0, 1)))
    assert short.equal(padded)
    assert [tg.autograd.grad(Q.sum(), tau)[0].tolist() for Q in (short, padded)] == [[-6], [-6]]


@pytest.mark.parametrize("function", [linalg.svd, linalg.svdvals, linalg.pinv, linalg.eig, linalg.cholesky])
def test_nan_is_refused(function):
    with pytest.raises(linalg.LinAlgError):
        function(tg.full((3, 3), math.nan))


def test_least_squares_of_deficient_rank_is_the_least_solution():
    a, b = tg.ones(3, 2, dtype=tg.float64), tg.tensor([1.0, 2.0, 6.0], dtype=tg.float64)
    found = linalg.lstsq(a, b, driver="gelsd")
    assert_near(found.solution, [1.5, 1.5])
    assert_near(found.singular_values, [6**0.5, 0])
    assert (found.rank, found.residuals.shape) == (1, (0,))
    assert_near(linalg.lstsq(a[:, :1], b, driver="gels").residuals, [14])


def test_the_exponential_scales_each_matrix_by_itself():
    angles = tg.tensor([1e-9, 1.0, 1000.0], dtype=tg.float64)
    turned = linalg.matrix_exp(angles[:, None, None] * tg.tensor([[0, -1], [1, 0]]))
    assert_near(turned[:, :, 0], tg.stack([angles.cos(), angles.sin()], 1), 1e-12)
    assert linalg.matrix_exp(tg.full((2, 2), math.nan)).isnan().all()


@pytest.mark.parametrize("shape", [(30, 12), (2, 12, 30)])
def test_low_rank_forms_recover_a_matrix_of_low_rank(shape, rng):
    *batch, m, n = shape
    a = drawn(rng, *batch, m, 3) @ drawn(rng, 3, n)
    for (U, S, V), wanted in ((tg.svd_lowrank(a, 4), a), (tg.pca_lowrank(a, 4), a - a.mean(-2, True))):
        assert S.shape == (*batch, 4)
        assert_near(U * S.unsqueeze(-2) @ V.mH, wanted)


def test_multi_dot_never_forms_the_large_product():
    column, row = tg.ones(100_000, 1), tg.ones(1, 100_000)
    assert linalg.multi_dot([column, row, column]).unique().tolist() == [100_000]


def test_autocast_lowers_no_part_of_a_decomposition(rng):
    a = drawn(rng, 5, 5, dtype=tg.float32).requires_grad_()

    def run():
        inverse = linalg.pinv(a)
        return inverse, *tg.autograd.grad(inverse.sum(), a), linalg.pinv(a.detach(), out=tg.empty(0))

    with tg.autocast("cpu"):
        found = run()
    assert all(map(tg.equal, found, run()))


def test_out_takes_each_result():
    values, vectors = tg.empty(0), tg.empty(0)
    assert linalg.eigh(tg.tensor([[3.0, 0.0], [0.0, 2.0]]), out=(values, vectors)).eigenvalues is values
    assert (values.tolist(), vectors.abs().tolist()) == ([2, 3], [[0, 1], [1, 0]])


def test_a_complex_result_is_refused_on_a_gpu(gpu):
    with pytest.raises(NotImplementedError, match=r"eig: the result is complex.*cpu\(\)"):
        linalg.eig(tg.eye(2, device=gpu))


def test_a_conjugate_is_never_deferred():
    z = tg.tensor([[3 + 4j, 0]], requires_grad=True)
    assert (z.mH.tolist(), z.mH.is_conj(), z.mH.imag.is_neg()) == ([[3 - 4j], [0]], False, False)
    assert_near(z.sgn(), [[0.6 + 0.8j, 0]], 1e-6)
    assert_near(tg.autograd.grad(z.sgn().real.sum(), z)[0], [[0.128 - 0.096j, 0]], 1e-6)


def test_rows_beyond_the_last_group_are_zero_and_have_no_gradient():
    a, b = leaf([[1.0], [2.0], [math.nan]]), leaf([[[10.0]], [[100.0]]])
    result = tg._grouped_mm(a, b, tg.tensor([1, 2], dtype=tg.int32))
    result.sum().backward()
    assert [x.flatten().tolist() for x in (result, a.grad, b.grad)] == [[10, 200, 0], [10, 100, 0], [1, 2]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: linalg.inv(tg.ones(2, 3)), r"square matrices, but got the shape \(2, 3\)"),
        (lambda: linalg.svd(tg.ones(2, 2).half()), "but got float16"),
        (lambda: linalg.solve(tg.eye(2), tg.ones(3)), "do not fit A @ X = B"),
        (lambda: linalg.solve(tg.eye(2), tg.ones(2).double()), "float32 and float64"),
        (lambda: linalg.lu_solve(tg.eye(2), tg.tensor([0, 1]).int(), tg.eye(2)), "from 1 to 2"),
        (lambda: linalg.matrix_norm(tg.eye(2), 3), "no matrix norm of order 3"),
        (lambda: linalg.lstsq(tg.zeros(2, 1), tg.ones(2), driver="gels"), "full rank"),
        (lambda: F.grouped_mm(tg.eye(2), tg.ones(2, 2, 2), offs=tg.tensor([2, 1]).int()), "offs must rise"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake()
