"""The store of a git clone, into which a pull can bring other people's events at any time."""

import os

from waypost.records.base import WORKSPACE
from waypost.store.local import LocalStore
from waypost.store.paths import git_tracks, signature
from waypost.util.errors import WaypostError


class CloneStore(LocalStore):
    """Most commands find nothing new, so what deals with news is loaded only then."""

    _taking_in = False

    def refresh(self) -> None:
        if self._draft:
            return
        super().refresh()
        self._take_in_shared()
        if self.paths.abandoned and self.count("redaction", WORKSPACE):
            from waypost.store.maintenance import clear_abandoned

            clear_abandoned(self)  # git may have put an older journal back

    def _take_in_shared(self) -> None:
        """With nothing new this costs one ``stat``, and one query if there is such a folder."""
        folder = self.paths.shared
        if self._taking_in or not signature(folder):
            return
        seen = self.ask(lambda index: index.seen(folder, only_notable=True))
        if "" in seen and all(signature(os.path.join(folder, n)) == seen[n].mark for n in seen):
            return
        from waypost.store import sync

        self._taking_in = True
        try:
            with self.lock():
                self.refresh()
                sync.take_in_arrivals(self)
        except WaypostError as error:
            if error.code not in ("not_writable", "disk_full", "outcome_unknown"):
                raise
            self._settle_and(self._catch_up)  # a rewrite that failed has closed the index
            if self.indexer.position.seq <= 1:  # without those files it would look empty
                raise
            if (notice := f"New shared files are not read yet. {error}") not in self.notices:
                self.notices.append(notice)
        finally:
            self._taking_in = False

    def quarantine_tracked_state(self) -> None:
        local = self.paths.local
        is_there = os.path.lexists(local) or os.path.islink(os.path.dirname(local))
        if self._draft or not self.paths.is_exposed or not is_there:
            return
        if git_tracks(self.paths.home, "local"):
            from waypost.store.sync import quarantine

            with self.lock():
                quarantine(self)
