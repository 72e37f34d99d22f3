"""Commands to show, which the user can paste into a shell."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def quoted_for_windows(word: str) -> str:
    """`list2cmdline` quotes only spaces, while cmd and PowerShell also act on `&`, `;`, brackets and more."""
    if re.fullmatch(r"[\w\\/:.~-]+", word):
        return word
    return subprocess.list2cmdline([f" {word}"]).replace(" ", "", 1)


def quoted(*words: object) -> str:
    return " ".join(map(quoted_for_windows if os.name == "nt" else shlex.quote, map(str, words)))


def command_line(*words: object) -> str:
    """A tapegrad command that works as it stands, even where this environment is not activated."""
    on_path = shutil.which("tapegrad") and Path(sys.argv[0]).stem == "tapegrad"
    return quoted(*(["tapegrad"] if on_path else [sys.executable, "-m", "tapegrad"]), *words)
