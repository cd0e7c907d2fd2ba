"""Files as evidence: they must exist, and are known by their content."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping

from waypost.checks.fingerprint import folder_manifest
from waypost.records.base import Record
from waypost.records.memory import Content
from waypost.util import files
from waypost.util.errors import WaypostError

_LARGE_FILE = 1_000_000


def from_root(root: str, path: str) -> str:
    """A path typed from the current folder or from the root, as it is kept: from the root."""
    here = os.path.abspath(path)
    inside = os.path.join(os.getcwd(), "").startswith(os.path.join(root, ""))
    full = here if inside and os.path.exists(here) else os.path.join(root, path)
    relative = os.path.relpath(full, root).replace(os.sep, "/")
    return full if relative.startswith("../") else relative


def may_read(root: str, path: str, holder: Record) -> bool:
    """A path in another clone's record must not lead to the user's other files."""
    return not holder.outside or files.is_within(root, path)


def collect(root: str, paths: Iterable[str]) -> dict[str, str]:
    evidence = {}
    for path in (from_root(root, typed) for typed in paths):
        if not (content := _hash(os.path.join(root, path))):
            raise WaypostError(
                "evidence_missing",
                f"The evidence {path} is not a file that can be read.",
                "Name a file that exists; for a folder, name the files in it.",
            )
        evidence[path] = content
    return evidence


def altered(root: str, evidence: Mapping[str, str]) -> list[str]:
    return [path for path, known in evidence.items() if _hash(os.path.join(root, path)) != known]


def _hash(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def content_of(path: str, known: Content | None = None) -> Content | None:
    """None if there is nothing to read. A pipe or device is never opened, since it could hang."""
    try:
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode):
            rows = sorted(map(" ".join, folder_manifest(path, rules=[]).items()))
            return Content(hash=_tagged(hashlib.sha256("\0".join(rows).encode())), size=len(rows))
        if not stat.S_ISREG(info.st_mode):
            return None
        is_large = info.st_size > _LARGE_FILE
        stamp = f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}" if is_large else ""
        if stamp and known and known.stamp == stamp:
            return known
        with open(path, "rb") as file:
            content = _tagged(hashlib.file_digest(file, "sha256"))
    except OSError:
        return None
    return Content(hash=content, size=info.st_size, stamp=stamp)


def _tagged(digest: "hashlib._Hash") -> str:
    return f"sha256:{digest.hexdigest()}"


def change(root: str, path: str, known: Content | None) -> str:
    """``missing``, ``changed``, or nothing if the path still holds what it did."""
    now = content_of(os.path.join(root, path), known) if path else None
    return "missing" if now is None else "" if known and now.hash == known.hash else "changed"
