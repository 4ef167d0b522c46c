"""Snapshots: JSON and arrays in one atomic, checksummed file."""

from freshrec.snapshot.file import SnapshotError, SnapshotVersionError, read, read_label, write

__all__ = ["SnapshotError", "SnapshotVersionError", "read", "read_label", "write"]
