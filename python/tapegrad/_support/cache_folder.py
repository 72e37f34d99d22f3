"""Where what is slow to make is kept: tokens, and what is known of each GPU."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


def cache_folder() -> "Path":
    from pathlib import Path

    if chosen := os.environ.get("TAPEGRAD_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("tapegrad", appauthor=False, opinion=False) / "tokens"
