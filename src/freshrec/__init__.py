"""freshrec: a streaming recommender."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freshrec.recommender import Recommender

__all__ = ["Recommender"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the reader and `--help` never load numba.
    if name == "Recommender":
        from freshrec.recommender import Recommender

        return Recommender
    raise AttributeError(f"module 'freshrec' has no attribute {name!r}")
