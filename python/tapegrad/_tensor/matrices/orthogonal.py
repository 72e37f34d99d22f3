"""The QR decomposition, and products of Householder reflections."""

from functools import partial

import numpy as np

from ... import _core
from .. import modes
from ..dispatch import functional
from ..ops.through_numpy import Array, computed, recorded
from ..tensor import Tensor
from .common import Out, check, check_dtypes, check_system, diagonal_of, identity, is_recorded, no_gradient, product
from .results import QR, Geqrf
from .triangular import solve_triangular


def _qr_rule(saved: list[Tensor], grads: list[Tensor | None], needs: list[bool]) -> list[Tensor]:
    Q, R = saved
    grad_Q, grad_R = (_core.zeros_like(x) if grad is None else grad for x, grad in zip(saved, grads, strict=True))
    k, n = R._shape[-2:]
    # R's columns beyond the leading square are Q.mH times A's.
    if n > k:
        grad_Q = grad_Q + Q @ (R[..., k:] @ grad_R[..., k:].mH)
    inner = grad_R[..., :k] @ R[..., :k].mH - Q.mH @ grad_Q
    inner = inner.triu(1) + inner.triu(1).mH + diagonal_of(inner).real.diag_embed()
    grad = solve_triangular(R[..., :k].mH, grad_Q + Q @ inner, upper=False, left=False)
    return [_core.cat([grad, Q @ grad_R[..., k:]], -1) if n > k else grad]


@functional(complex=True, autocast="float32")
def qr(A: Tensor, mode: str = "reduced", *, out: Out = None) -> QR:
    """The factors of A = Q @ R. Q is as narrow as it can be, or square if `mode` is "complete", or empty if "r".

    The gradient needs A's leading columns to be independent.
    """
    check("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f'linalg.qr: mode must be "reduced", "complete" or "r", but is {mode!r}')
    *batch, m, n = A._shape
    k = m if mode == "complete" else min(m, n)
    forms = ((*batch, m, k), A.dtype), ((*batch, k, n), A.dtype)
    if mode == "r":
        R = qr(A).R if is_recorded(A) else computed("qr", partial(np.linalg.qr, mode="r"), [A], forms[1])[0]
        return QR(A.new_empty(0), R)
    results = computed("qr", partial(np.linalg.qr, mode=mode), [A], *forms)
    rule = no_gradient('linalg.qr: a tall matrix has no gradient with mode="complete"') if k > n else _qr_rule
    return QR(*recorded("qr", [A], results, results, rule))


def geqrf(A: Tensor) -> Geqrf:
    def compute(a: Array) -> tuple[Array, Array]:
        transposed, tau = np.linalg.qr(a, "raw")
        return transposed.swapaxes(-2, -1), tau

    check("geqrf", A)
    results = computed("geqrf", compute, [A], (A._shape, A.dtype), ((*A._shape[:-2], min(A._shape[-2:])), A.dtype))
    return Geqrf(*recorded("geqrf", [A], results, [], no_gradient("geqrf has no gradient: use linalg.qr")))


def _in_double(name: str, x: Tensor, device: _core.device) -> Tensor:
    """Terms cancel where the reflections are far from orthogonal. Solving would leave a GPU anyway."""
    if x.device != device:
        raise RuntimeError(f"{name}: expected one device, but got {device}, {x.device}")
    return (x.cpu() if modes.kind_of(device) == "gpu" else x).to(_core.promote_types(x.dtype, _core.float64))


def _reflections(name: str, A: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
    """V and W, in double precision and never on a GPU, for which the product of the reflections is I - V @ W."""
    check(name, A)
    check_dtypes(name, A, tau)
    if tau.ndim != A.ndim - 1 or tau._shape[:-1] != A._shape[:-2] or tau.size(-1) > min(A._shape[-2:]):
        raise RuntimeError(f"{name}: expected at most one tau for each reflector of {A._shape}, but got {tau._shape}")
    A, tau = _in_double(name, A, A.device), _in_double(name, tau, A.device)
    k = tau.size(-1)
    V = A[..., :k].tril(-1) + identity(A, A.size(-2), k)
    scaled = tau.unsqueeze(-1) * V.mH
    return V, solve_triangular(product(scaled, V), scaled, upper=True, unitriangular=True)


@functional(complex=True, autocast="float32")
def householder_product(A: Tensor, tau: Tensor, *, out: Out = None) -> Tensor:
    """The first columns of the product of the reflections whose vectors lie below A's diagonal, as `geqrf` gives."""
    V, W = _reflections("linalg.householder_product", A, tau)
    m, n = A._shape[-2:]
    if m < n:
        raise RuntimeError(f"linalg.householder_product: expected no more columns than rows, but got {A._shape}")
    return (identity(V, m, n) - product(V, W[..., :n])).to(A.device, A.dtype)


def ormqr(A: Tensor, tau: Tensor, B: Tensor, left: bool, adjoint: bool) -> Tensor:
    check_system("ormqr", A, B, left, square=False)
    V, W = _reflections("ormqr", A, tau)
    V, W = (W.mH, V.mH) if adjoint else (V, W)
    wide = _in_double("ormqr", B, A.device)
    return (wide - (product(V, product(W, wide)) if left else product(wide, V, W))).to(B.device, B.dtype)
