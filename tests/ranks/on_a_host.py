"""`tapegrad train`, which leaves its process's number and its errors in files, since a cut link would lose them.

PAUSE and STOP name a place, such as "step 7" or "validation 6". There rank 1 makes the file `paused` and waits until
it is gone, or sends itself SIGTERM.
"""

import os
import signal
import sys
import time
from pathlib import Path

from tapegrad._run import cli
from tapegrad._run.train.process_group import process_group
from tapegrad._run.train.trainer import Trainer


def reach(place):
    if process_group().rank != 1:
        return
    if os.environ.get("STOP") == place:
        signal.raise_signal(signal.SIGTERM)
    if os.environ.get("PAUSE") == place:
        Path("paused").touch()
        while Path("paused").exists():
            time.sleep(0.02)


def take_step(trainer, original=Trainer._take_step):
    reach(f"step {trainer.step + 1}")
    return original(trainer)


def validate(trainer, *arguments, original=Trainer._validate):
    reach(f"validation {trainer.step}")
    return original(trainer, *arguments)


Trainer._take_step, Trainer._validate = take_step, validate
# The closing sample would take longer than the run.
cli.report.write_sample = lambda *arguments: None
Path("process").write_text(str(os.getpid()))
os.dup2(os.open("errors", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
sys.exit(cli.main(["train", *sys.argv[1:]]))
