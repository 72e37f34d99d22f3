"""A loader's worker processes, as their parent sees them."""

import contextlib
import os
import pickle
import signal
import time
import weakref
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ._worker import STOP, Job, Reply, run

_GRACE_SECONDS = 0.5


class _Parcel:
    """Takes a job out of a spawned process's arguments, to follow by pipe; the process finds None in its place.

    Locks and shared values can be pickled only along with those arguments. But multiprocessing waits for ever if they
    are large and the child dies before it has read them, as it does when a script has no `__main__` guard.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self.pickled: Any = None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        self.pickled = ForkingPickler.dumps(self._job)
        return type(None), ()


class _Worker:
    def __init__(self, context: Any, job: Job, worker_id: int, count: int, seed: int) -> None:
        self.id = worker_id
        their_requests, self._requests = context.Pipe(duplex=False)
        self.replies, their_replies = context.Pipe(duplex=False)
        self._parcel = None if context.get_start_method() == "fork" else _Parcel(job)
        arguments = (self._parcel or job, worker_id, count, seed, their_requests, their_replies)
        self.process = context.Process(target=run, args=arguments, daemon=True)
        # With these ends closed here before the next fork, the worker's death breaks both pipes.
        with their_requests, their_replies:
            self.process.start()

    def deliver_job(self) -> None:
        if self._parcel is not None:
            self.send(self._parcel.pickled)
            self._parcel = None

    def send(self, message: Any) -> None:
        # A death is reported when the reply is awaited.
        with contextlib.suppress(OSError):
            self._requests.send_bytes(message)

    def death(self) -> RuntimeError:
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode
        cause = f"exit code {code}" if code is None or code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
        return RuntimeError(
            f"DataLoader worker {self.id} (pid {self.process.pid}) exited unexpectedly with {cause}. "
            "With num_workers=0 the cause may be easier to see"
        )

    def end(self, deadline: float) -> None:
        self.process.join(max(deadline - time.monotonic(), 0))
        self.process.kill()
        self.process.join()
        self._requests.close()
        self.replies.close()


def _end_all(workers: list[_Worker], owner: int) -> None:
    # A forked child has a copy of its parent's pools, and may collect it.
    if os.getpid() == owner:
        for worker in workers:
            worker.send(STOP)
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in workers:
            worker.end(deadline)


class WorkerPool:
    """Deals an epoch's requests out in turn, and collects the replies. The workers end when it is dropped."""

    def __init__(self, context: Any, job: Job, count: int, seed: int, timeout: float, in_order: bool) -> None:
        self._timeout, self._in_order = timeout, in_order
        self._workers: list[_Worker] = []
        self._epoch = 0
        self._requests: Iterator[Any] = iter(())
        # Who owes each reply that has not been read, oldest first.
        self._owing: deque[_Worker] = deque()
        self._finalizer = weakref.finalize(self, _end_all, self._workers, os.getpid())
        with self._closing_on_error():
            for worker_id in range(count):
                self._workers.append(_Worker(context, job, worker_id, count, seed + worker_id))
            for worker in self._workers:
                worker.deliver_job()

    @property
    def is_open(self) -> bool:
        return self._finalizer.alive

    def close(self) -> None:
        self._finalizer()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """An interrupted read or write leaves half a message in a pipe, after which nothing there makes sense."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def begin(self, requests: Iterator[Any], prefetch: int) -> None:
        """Starts an epoch, and drops whatever the last one left unread."""
        with self._closing_on_error():
            while self._owing:
                self._receive()
            self._epoch, self._requests = self._epoch + 1, requests
            for worker in self._workers * prefetch:
                self._ask(worker)

    def next_batch(self) -> Any:
        """Raises StopIteration at the epoch's end, and what a worker raised in the place of that batch."""
        while self._owing:
            if not self.is_open:
                raise RuntimeError("this DataLoader iterator's workers ended at an earlier error: make a new iterator")
            with self._closing_on_error():
                worker, message = self._receive()
                kind, content = pickle.loads(message)
                if kind is Reply.EXHAUSTED:
                    continue
                self._ask(worker)
            if kind is Reply.FAILURE:
                raise content.rebuilt()
            return content
        raise StopIteration

    def _ask(self, worker: _Worker) -> None:
        """Gives the worker the next request, if there is one."""
        for request in self._requests:
            worker.send(ForkingPickler.dumps((self._epoch, request)))
            self._owing.append(worker)
            break

    def _receive(self) -> tuple[_Worker, bytes]:
        awaited = [self._owing[0]] if self._in_order else list(dict.fromkeys(self._owing))
        signs = [worker.replies for worker in awaited] + [worker.process.sentinel for worker in self._workers]
        ready = wait(signs, self._timeout or None)
        for worker in awaited:
            if worker.replies in ready:
                try:
                    message = worker.replies.recv_bytes()
                except (EOFError, OSError):
                    raise worker.death() from None
                self._owing.remove(worker)
                return worker, message
        for worker in self._workers:
            if worker.process.sentinel in ready:
                raise worker.death()
        raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds, waiting for worker {awaited[0].id}")
