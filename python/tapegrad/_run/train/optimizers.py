"""The optimizer that a run's settings describe."""

from typing import Any

from ... import nn, optim
from ..._language.models import LanguageModel
from ..._language.models.families import Family
from ..._language.models.layers import Embedding
from ..._support.errors import InputError
from ..._tensor import Tensor
from ...optim._muon_with_adamw import MuonWithAdamW
from .settings import Settings

# By the method of Polar Express (Amsel and others, arXiv 2505.16932): each quintic is the nearest to 1 over the range
# that the one before leaves, widened by 0.2%. They bring singular values from 0.004 to 1 within 0.13 of 1.
ITERATIONS = (
    (8.3247, -24.4517, 18.0429),
    (3.9712, -2.9487, 0.5588),
    (3.3252, -2.4843, 0.5064),
    (2.3098, -1.6724, 0.4168),
)


def _roles(model: nn.Module) -> dict[Tensor, str]:
    """What each trained parameter is. The head is a language model's own, or else the last linear layer."""
    modules = [*model.modules()]
    layers = [each._head.layer for each in modules if isinstance(each, LanguageModel)]
    heads = [layer if isinstance(layer, Tensor) else getattr(layer, "weight", None) for layer in layers]
    linear = [each.weight for each in modules if isinstance(each, nn.Linear)]
    embeddings = [each.weight for each in modules if isinstance(each, nn.Embedding | Embedding)]
    # A tied head counts as an embedding.
    matrices: dict[Any, str] = dict.fromkeys(heads or linear[-1:], "head") | dict.fromkeys(embeddings, "embedding")
    return {
        each: matrices.get(each, "hidden") if each.ndim == 2 else "vector" if each.ndim < 2 else "other"
        for each in model.parameters()
        if each.requires_grad
    }


def optimizer_for(model: nn.Module, settings: Settings) -> optim.Optimizer:
    """Over what needs a gradient."""
    roles = _roles(model)
    if not roles:
        raise InputError("the model has no parameter that requires a gradient, so there is nothing to train")
    ratios = {
        "embedding": settings.embedding_lr_ratio,
        "head": settings.head_lr_ratio,
        "vector": settings.vector_lr_ratio,
    }
    for kind, ratio in ratios.items():
        if ratio != 1 and kind not in roles.values():
            raise InputError(f"{kind}_lr_ratio is {ratio:g}, but the model trains no {kind} of its own: set it to 1")
    # Parameters that are treated alike share a group.
    alike: dict[tuple[bool, bool, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if role := roles.get(parameter):
            by_muon = settings.optimizer == "muon" and role == "hidden"
            portable = model._portable_name(name) if isinstance(model, Family) else name
            is_exempt = portable.startswith(("positions.", "norm."))
            decay = parameter.ndim >= 2 if settings.decayed == "matrices" else not is_exempt
            alike.setdefault((by_muon, decay, ratios.get(role, 1.0)), []).append(parameter)
    muon = {
        **{"momentum": settings.momentum, "nesterov": True, "eps": 1e-7, "adjust_lr_fn": "match_rms_adamw"},
        **{"ns_coefficients": ITERATIONS, "ns_steps": len(ITERATIONS)},
    }
    groups: list[dict[str, Any]] = [
        # Weights shrink at one pace, whatever their group's rate.
        {"params": params, "lr": settings.lr * ratio, "weight_decay": settings.weight_decay * decay / ratio}
        | (muon if by_muon else {})
        for (by_muon, decay, ratio), params in sorted(alike.items(), key=lambda item: item[0], reverse=True)
    ]
    betas = (settings.beta1, settings.beta2)
    if settings.optimizer == "adamw":
        return optim.AdamW(groups, lr=settings.lr, betas=betas)
    if "hidden" not in roles.values():
        raise InputError("Muon steps the matrices of hidden layers, and this model trains none: use adamw")
    return MuonWithAdamW(groups, betas)
