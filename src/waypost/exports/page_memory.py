"""The wiki pages that this checkout has backed up or restored.

Deleting a page leaves no event, so only this list tells a page that was deleted from one that was
never here. It is lost with the rest of ``local/``, and then a restore brings back every page.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from waypost.store.paths import Paths
from waypost.util import files
from waypost.util.text import digest_of
from waypost.wiki import folder


def remember(paths: Paths, pages: Iterable[str]) -> None:
    """As digests, since a page's name may be redacted later."""
    known = _known(paths)
    if new := set(map(digest_of, pages)) - known:
        with suppress(OSError):  # a backup can be made of a read-only workspace
            files.replace(_file(paths), ["\n".join(sorted(known | new)).encode()])


def deleted(paths: Paths, pages: Iterable[str]) -> set[str]:
    """Those that were here and are gone. A wiki that is gone as a whole was lost, not tidied."""
    known = _known(paths) if os.path.isdir(folder.location(paths)) else set()
    were_here = (path for path in pages if digest_of(path) in known)
    return {path for path in were_here if not os.path.lexists(folder.location(paths, path))}


def _known(paths: Paths) -> set[str]:
    return set(files.read_text(_file(paths)).split())


def _file(paths: Paths) -> str:
    # Worktrees share the local folder, but each has a wiki of its own.
    return os.path.join(paths.local, f"pages-{digest_of(ascii(folder.location(paths)))[:12]}")
