"""`cache`."""

from dataclasses import dataclass
from pathlib import Path

from tiletune.common.errors import StorageError
from tiletune.execution.artifact_cache import ArtifactCache


@dataclass(frozen=True, kw_only=True)
class CacheSummary:
    folder: Path
    entries: int
    bytes: int
    limit_bytes: int


def cache(*, clear: bool = False) -> CacheSummary:
    """What the cache of built artifacts holds, after emptying it if asked."""
    artifacts = ArtifactCache()
    try:
        if clear:
            artifacts.trim(0)
        sizes = [size for _, size in artifacts.entries()]
    except OSError as error:
        raise StorageError(
            f"Cannot use the cache in {artifacts.folder}: {error.strerror}."
        ) from None
    return CacheSummary(
        folder=artifacts.folder,
        entries=len(sizes),
        bytes=sum(sizes),
        limit_bytes=artifacts.limit_bytes,
    )
