"""The `tapegrad` command."""

import errno
import io
import os
import re
import sys
import time
from collections.abc import Sequence

from ... import _core
from ..._support.errors import InputError, MissingExtra
from ..._support.terminal import printable
from ...distributed._world import DistError, joined
from . import as_torch, devices, evaluate, export, inspect, run, sample, train
from .parser import Parser

_COMMANDS = {
    "train": train,
    "sample": sample,
    "eval": evaluate,
    "export": export,
    "inspect": inspect,
    "devices": devices,
    "run": run,
    "as-torch": as_torch,
}
_LEADERS_TURN_SECONDS = 3


def _parser() -> Parser:
    parser = Parser(prog="tapegrad", description="Train small models on the computer you already own.")
    parser.add_argument("--version", action="version", version=f"tapegrad {_core.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(main=module.main, parser=command)
    return parser


def _explanation(error: Exception) -> str | None:
    """The message for a fault of the user's or the machine's. One of our own has none, and keeps its traceback."""
    if isinstance(error, MemoryError):
        return f"{str(error) or 'out of memory'}. Try a smaller --batch-size or --context"
    if isinstance(error, OSError):
        cure = ". The disk is full: free some space" * (error.errno in (errno.ENOSPC, errno.EDQUOT))
        return f"{f'{error.filename}: {error.strerror}' if error.filename else error}{cure}"
    if isinstance(error, RuntimeError) and re.match(r"gpu:\d+ failed", str(error)):
        return f"{error}. Try again, perhaps with --device cpu"
    return str(error) if isinstance(error, InputError | MissingExtra | FloatingPointError | DistError) else None


def _tell(message: str, error: BaseException) -> None:
    """Says why the command is ending. If it is one rank of a job, that ends the others."""
    if (job := joined()) and job.rank:
        # Most faults strike every rank, and once is enough: rank 0 will then have ended the job by now.
        time.sleep(_LEADERS_TURN_SECONDS)
        message = message if message.startswith(f"rank {job.rank} ") else f"rank {job.rank}: {message}"
    print(printable("\n".join([f"tapegrad: {message}", *getattr(error, "__notes__", ())])), file=sys.stderr)
    if job:
        job.abort(130 if isinstance(error, KeyboardInterrupt) else 1)


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if not words or words[0] == "help":
        words = [*words[1:2], "--help"]
    arguments, leftovers = _parser().parse_known_args(words)
    if hasattr(arguments, "data") and not any(word.startswith("-") for word in leftovers):
        # argparse takes files only where the first of them stands.
        arguments.data = [*arguments.data, *leftovers]
    elif leftovers:
        arguments.parser.refuse_leftovers(leftovers)
    if "XDG_RUNTIME_DIR" not in os.environ:
        # With no desktop, Mesa's device-select layer has nothing to choose by, and prints errors.
        os.environ.setdefault("NODEVICE_SELECT", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected on Windows, it would have a code page that lacks most of the world's letters.
        encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace", line_buffering=True)
    try:
        return int(arguments.main(arguments))
    except BrokenPipeError as error:
        # The reader has gone. Python would otherwise complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if hasattr(error, "__notes__"):
            _tell("stopped, since the output was closed", error)
        return 1
    except KeyboardInterrupt as error:
        if hasattr(error, "__notes__"):
            _tell("interrupted", error)
        return 130
    except Exception as error:
        if (message := _explanation(error)) is None:
            raise
        _tell(message, error)
        return 1
