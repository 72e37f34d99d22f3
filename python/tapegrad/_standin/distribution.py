"""The package `torch`, as pip, `importlib.metadata` and a new Python process see it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._torch import VERSION

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

# A folder for `sys.path`, with `torch.py` and its metadata.
SITE = Path(__file__).parent / "site"
METADATA = f"torch-{VERSION}.dist-info"


def is_stand_in(distribution: "Distribution") -> bool:
    """Whether a distribution called torch is that of some version of tapegrad."""
    return str(distribution.version).endswith("+tapegrad")


class Metadata:
    """A finder for `sys.meta_path`, which gives our metadata before that of a real PyTorch."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        return None

    def find_distributions(self, context: "DistributionFinder.Context | None" = None) -> Iterator["Distribution"]:
        from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder

        context = context or DistributionFinder.Context()
        # A search of given folders asks what is really in them.
        if "path" in vars(context) or (context.name or "torch").lower() != "torch":
            return
        first = next(iter(MetadataPathFinder.find_distributions(DistributionFinder.Context(name="torch"))), None)
        if first is None or not is_stand_in(first):
            yield Distribution.at(SITE / METADATA)


def show_to_subprocesses() -> None:
    """Unlike a `sitecustomize`, this hides nobody else's, and costs nothing in a program that never imports torch."""
    others = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([str(SITE), *(folder for folder in others if folder != str(SITE))])
