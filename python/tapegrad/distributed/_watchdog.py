"""A limit on calls to MPI that can be neither polled nor interrupted."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

# A process and not a thread, since mpi4py holds the GIL while MPI starts. It ends with its parent, whose pipe closes.
_PROGRAM = """
import os, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
parent, seconds, message = sys.argv[1:]
def bite():
    time.sleep(float(seconds))
    try:
        sys.stderr.write(message)
        sys.stderr.flush()
        time.sleep(0.2)
    finally:
        os.kill(int(parent), getattr(signal, "SIGKILL", signal.SIGTERM))
threading.Thread(target=bite, daemon=True).start()
sys.stdin.read()
"""


@contextlib.contextmanager
def watchdog(seconds: float, message: str = "") -> Iterator[None]:
    """Prints the message and kills this process, if the block takes longer. The launcher then ends the other ranks."""
    line = f"tapegrad: {message}\n" if message else ""
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM, str(os.getpid()), str(seconds), line]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        try:
            yield
        finally:
            process.kill()
