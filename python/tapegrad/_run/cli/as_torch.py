"""Make `torch` mean tapegrad in this virtual environment."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's flags."""
    parser.add_argument("--undo", action="store_true", help="remove what this command made")


def main(arguments: argparse.Namespace) -> int:
    """Installs or removes the stand-in, and returns the status."""
    from ..._standin import environment
    from ..._torch import VERSION

    if arguments.undo:
        print(f"`torch` {'no longer means' if environment.uninstall() else 'did not mean'} tapegrad in {sys.prefix}")
        return 0
    holds_pip = environment.install()
    print(f"`torch` now means tapegrad in {sys.prefix}. To undo that: tapegrad as-torch --undo")
    if holds_pip:
        print(f"pip will keep it. With uv, name it each time: uv pip install torch=={VERSION} PACKAGE...")
    else:
        print("pip's settings are your own, and stay. So that no package brings a newer torch, name it each time:")
        print(f"pip install torch=={VERSION} PACKAGE...")
    return 0
