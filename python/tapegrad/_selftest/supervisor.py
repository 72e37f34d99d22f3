"""Runs commands against one deadline, and keeps all that they print in one file, whatever becomes of them.

It loads no driver itself, since a bad one can crash or hang whoever touches it.
"""

import contextlib
import getpass
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .._support.files import write_text
from .._support.terminal import printable

Command: TypeAlias = Sequence[object]

PASSED, EXCUSED, OUT_OF_TIME, NOT_RUN = "passed", "not for this GPU", "out of time", "not run"
# Between Ctrl-C, on which a command may say how far it got, and its end.
_GRACE_SECONDS = 2.0
_MOST_CHARACTERS = 40_000
# Names that identify nobody, and that the report needs as words.
_COMMON_NAMES = {"cpu", "gpu", "localhost", "nano", "python", "root", "tapegrad", "test", "user"}


@dataclass(frozen=True)
class Part:
    """`commands`, given the seconds that the part has, run side by side. It shares the time by its `weight`."""

    title: str
    weight: float
    commands: Callable[[float], Sequence[Command]]
    # Words of a refusal that is no fault.
    excuse: str | None = None


class Ending(NamedTuple):
    """What became of a part."""

    result: str = NOT_RUN
    seconds: float = 0
    output: str = ""


def anonymous(text: str) -> str:
    """The text without this machine's name, its user's, or the folders that may hold either."""
    folders = {sys.prefix: "<python>", tempfile.gettempdir(): "<temporary>", str(Path.cwd()): "<folder>"}
    names = dict.fromkeys((host := socket.gethostname(), host.partition(".")[0]), "<host>")
    # A container's user may have neither a name nor a home.
    with contextlib.suppress(KeyError, OSError, RuntimeError):
        folders[str(Path.home())] = "~"
        names |= dict.fromkeys((Path.home().name, getpass.getuser()), "<user>")
    for folder in sorted(folders, key=len, reverse=True):
        if Path(folder).name:
            text = re.sub(rf"(?<!\w){re.escape(folder)}(?![\w.-])", folders[folder], text)
    for name in sorted(names, key=len, reverse=True):
        if name and name.lower() not in _COMMON_NAMES:
            text = re.sub(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
    return text


def _wait(processes: Sequence[subprocess.Popen[bytes]], until: float) -> None:
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0, until - time.monotonic()))


def _stop(processes: Sequence[subprocess.Popen[bytes]], until: float) -> None:
    """Ends them and their children. One that is stuck in a driver may outlast even this, so none is waited for long."""
    if sys.platform == "win32":
        for process in processes:
            process.kill()
    else:
        for kind in (signal.SIGINT, signal.SIGKILL):
            for process in processes:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, kind)
            _wait(processes, until)
    _wait(processes, time.monotonic() + 0.2)


def _result(status: int | None) -> str:
    if status is None:
        return OUT_OF_TIME
    if status < 0:
        return f"CRASHED ({signal.strsignal(-status)})"
    return f"FAILED (status {status})" if status else PASSED


def _read(log: Path) -> str:
    text, half = log.read_text(encoding="utf-8", errors="replace").strip("\n"), _MOST_CHARACTERS // 2
    text = printable(anonymous(text))
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def _run(part: Part, seconds: float) -> Ending:
    began, grace = time.monotonic(), min(_GRACE_SECONDS, seconds / 10)
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", "PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"}
    with tempfile.TemporaryDirectory(prefix="tapegrad-", ignore_cleanup_errors=True) as folder:
        logs: list[Path] = []
        processes: list[subprocess.Popen[bytes]] = []
        try:
            for command in part.commands(seconds - grace):
                logs.append(Path(folder, f"{len(logs)}.log"))
                with logs[-1].open("wb") as log:
                    processes.append(
                        subprocess.Popen(
                            list(map(str, command)),
                            cwd=folder,
                            env=os.environ | variables,
                            stdin=subprocess.DEVNULL,
                            stdout=log,
                            stderr=log,
                            start_new_session=True,
                        )
                    )
            _wait(processes, began + seconds - grace)
            results = dict.fromkeys(_result(process.poll()) for process in processes)
        finally:
            _stop(processes, time.monotonic() + grace)
        result = ", ".join(each for each in results if each != PASSED) or PASSED
        output = "\n\n".join(map(_read, logs))
        is_excused = part.excuse is not None and part.excuse in " ".join(output.split())
        return Ending(EXCUSED if is_excused else result, time.monotonic() - began, output)


def _text(heading: str, endings: dict[str, Ending]) -> str:
    rows = (f"| {title} | {ending.result} | {ending.seconds:.0f} |" for title, ending in endings.items())
    table = "\n".join(["| Part | Result | Seconds |", "|---|---|---|", *rows])
    outputs = (f"## {title}\n\n```text\n{ending.output}\n```" for title, ending in endings.items() if ending.output)
    return "\n\n".join([f"# {heading}", table, *outputs]) + "\n"


def supervise(heading: str, parts: Sequence[Part], path: Path, seconds: float) -> bool:
    """Whether every part that applies passed. The file is whole after each, and time left over goes to the rest."""
    end, endings = time.monotonic() + seconds, {part.title: Ending() for part in parts}
    write_text(path, _text(heading, endings))
    for number, part in enumerate(parts):
        share = (end - time.monotonic()) * part.weight / sum(each.weight for each in parts[number:])
        if share > 0:
            print(f"{part.title}, within {share:.0f} s: ", end="", flush=True)
            endings[part.title] = _run(part, share)
            write_text(path, _text(heading, endings))
            print(endings[part.title].result, flush=True)
    print(f"The report is in {path}")
    return all(ending.result in (PASSED, EXCUSED) for ending in endings.values())
