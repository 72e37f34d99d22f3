"""Enough of `torch.utils.tensorboard` for a script that logs scalars."""

import os
import socket
import struct
import time
from pathlib import Path
from typing import Self, SupportsFloat

from ._ops.arguments import refuse


class SummaryWriter:
    """Writes scalars to an event file that TensorBoard reads."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        refuse("SummaryWriter", purge_step=purge_step)
        host = socket.gethostname()
        self.log_dir = os.fspath(log_dir or Path("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{host}{comment}"))
        self._path = Path(self.log_dir, f"events.out.tfevents.{int(time.time())}.{host}.{os.getpid()}{filename_suffix}")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._append(_field(3, b"brain.Event:2"), None)

    def add_scalar(
        self, tag: str, scalar_value: SupportsFloat, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        value = _field(1, tag.encode()) + b"\x15" + struct.pack("<f", float(scalar_value))
        self._append(b"\x10" + _varint(int(global_step or 0) % 2**64) + _field(5, _field(1, value)), walltime)

    def get_logdir(self) -> str:
        return self.log_dir

    def flush(self) -> None:
        """Each event is written as it comes."""

    close = flush

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _append(self, fields: bytes, walltime: float | None) -> None:
        """One record: an Event in protocol-buffer form, after its length, each with a checksum."""
        event = b"\x09" + struct.pack("<d", time.time() if walltime is None else walltime) + fields
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + _masked_crc32c(length) + event + _masked_crc32c(event))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _masked_crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
