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


def remember(place: Paths, paths: Iterable[str]) -> None:
    """As digests, since a page's name may be redacted later."""
    known = _known(place)
    if new := set(map(digest_of, paths)) - known:
        with suppress(OSError):  # a backup can be made of a read-only workspace
            files.replace(_file(place), ["\n".join(sorted(known | new)).encode()])


def deleted(place: Paths, paths: Iterable[str]) -> set[str]:
    """Those that were here and are gone. A wiki that is gone as a whole was lost, not tidied."""
    known = _known(place) if os.path.isdir(folder.location(place)) else set()
    were_here = (path for path in paths if digest_of(path) in known)
    return {path for path in were_here if not os.path.lexists(folder.location(place, path))}


def _known(place: Paths) -> set[str]:
    return set(files.read_text(_file(place)).split())


def _file(place: Paths) -> str:
    # Worktrees share the local folder, but each has a wiki of its own.
    return os.path.join(place.local, f"pages-{digest_of(ascii(folder.location(place)))[:12]}")
