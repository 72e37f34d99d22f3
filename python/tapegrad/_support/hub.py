"""Files from the Hugging Face hub, in the cache that its other clients use too."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

from .errors import InputError, import_extra

_T = TypeVar("_T")
_BUSY = (408, 429, 500, 502, 503, 504)
# Seconds before each new try, unless the hub names a time of its own.
_WAITS, _LONGEST_WAIT = (1, 2, 4, 8, 16), 300
_RANGE_BYTES, _RANGE_SECONDS = 2**21, 60


class Unreachable(InputError):
    """The hub gave no answer, so what the cache holds is the best there is."""


def _response(error: BaseException | None) -> Any:
    """The client wraps some answers in an error about its cache."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


class _Ranges(io.RawIOBase):
    """A file that is fetched a range at a time."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.size, self.fetch, self.position = size, fetch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self.size - self.position)) <= 0:
            return 0
        buffer[:count] = self.fetch(self.position, count)
        self.position += count
        return count


@dataclass(frozen=True)
class Repository:
    name: str
    kind: Literal["model", "dataset"]

    @property
    def _client(self) -> Any:
        return import_extra("huggingface_hub", "hub", f"{self.name} is not here, and fetching it from the hub")

    def _ask(self, request: Callable[[Any], _T], revision: str | None) -> _T:
        client, waits = self._client, iter(_WAITS)
        while True:
            try:
                return request(client)
            except Exception as error:  # The client's errors have no common base: some are its HTTP library's.
                response = _response(error)
                status, wait = getattr(response, "status_code", None), next(waits, None)
                if status not in _BUSY or wait is None:
                    raise self._failure(error, status, revision) from None
            asked = response.headers.get("Retry-After", "")
            time.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait)

    def _failure(self, error: Exception, status: int | None, revision: str | None) -> InputError:
        name = f"{self.name}@{revision}" if revision else self.name
        if status in (401, 403, 404):
            cure = "Check the name. If it is gated or private, accept its terms and run `hf auth login`"
            return InputError(f"{name} is not here, and the hub answered {status} for it. {cure}")
        cause = f"it answered {status}" if status else str(error).strip().partition("\n")[0]
        return Unreachable(f"{name} is not here, and could not be fetched from the hub: {cause}")

    def info(self, revision: str | None) -> Any:
        return self._ask(lambda hub: hub.repo_info(self.name, repo_type=self.kind, revision=revision), revision)

    def files(self, revision: str) -> list[str]:
        """All of them, which the hub gives a page at a time."""
        names: list[str] = self._ask(
            lambda hub: hub.list_repo_files(self.name, repo_type=self.kind, revision=revision), revision
        )
        return names

    def download(self, file: str, revision: str | None) -> Path:
        """It lies under a folder that is named for the commit."""
        place = {"repo_type": self.kind, "revision": revision}
        return Path(self._ask(lambda hub: hub.hf_hub_download(self.name, file, **place), revision))

    def stream(self, file: str, commit: str) -> IO[bytes]:
        """For reading a small part of a large file. Nothing of it goes into the cache."""
        url = self._client.hf_hub_url(self.name, file, repo_type=self.kind, revision=commit)

        def fetch(first: int, count: int) -> bytes:
            def request(hub: Any) -> bytes:
                headers = hub.utils.build_hf_headers() | {"Range": f"bytes={first}-{first + count - 1}"}
                response = hub.utils.get_session().get(url, headers=headers, timeout=_RANGE_SECONDS)
                hub.utils.hf_raise_for_status(response)
                if len(response.content) != count:
                    raise OSError(f"it sent {len(response.content):,} bytes of {file}, where {count:,} were asked for")
                return bytes(response.content)

            return self._ask(request, commit)

        size = self._ask(lambda hub: hub.get_hf_file_metadata(url).size, commit)
        return io.BufferedReader(_Ranges(size, fetch), _RANGE_BYTES)

    def cached_files(self, revision: str | None) -> list[str]:
        """Those of that revision that the cache has."""
        constants = self._client.constants
        folder = Path(constants.HF_HUB_CACHE, "--".join([f"{self.kind}s", *self.name.split("/")]), "snapshots")
        names = {"/".join(path.relative_to(folder).parts[1:]) for path in folder.glob("*/**/*")}
        return [name for name in sorted(names) if name and self.cached(name, revision)]

    def cached(self, file: str, revision: str | None) -> Path | None:
        try:
            found = self._client.try_to_load_from_cache(self.name, file, repo_type=self.kind, revision=revision)
        except ValueError:
            return None
        return Path(found) if isinstance(found, str) else None
