"""Committing accepted changes, and bringing commits onto the branch."""

from collections.abc import Iterable

from waypost.loop.git_files import exclusions
from waypost.loop.git_files.repository import Leave, Repository, Status, split
from waypost.util import git
from waypost.util.git import GitError
from waypost.util.text import fenced


class CommitRefused(GitError):
    """One of the user's hooks objects. Git's own failures have another exit code."""


class Committing(Repository):
    def changes(self) -> dict[str, str]:
        """Each uncommitted name, with a signature of its content."""
        return {self.name(path): self.signature(path) for path in self.status()}

    def commit(self, message: str, leave: Leave) -> str:
        """Commit the changes that are not in ``leave``. Gives the commit, or "" for no change."""
        self.require_usable()
        # Decided once: a hook that reformats the user's file does not make that file ours.
        status = self.status()
        left = self.left_alone(status, leave)
        before = self._signatures(status, left)
        if not before:
            return ""
        try:
            made = self._commit_once(message, status, left)
        except CommitRefused:
            if self._signatures(self.status(), left) == before:
                raise
            made = ""
        # What a hook rewrote is committed too, whether it then refused or not.
        return self._commit_once(message, self.status(), left) or made

    def fast_forward(self, commit: str) -> None:
        self.require_usable()
        # Left alone, git would replace a file that it ignores, such as the user's `.env`.
        options = ("--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore")
        self.attended("merge", *options, commit)

    def in_the_way_of(self, commit: str) -> list[str]:
        """The untracked files that a merge would replace. Git spares only those not ignored."""
        only_new = ("diff", "--name-only", "-z", "--no-renames", "--diff-filter=A")
        added = (
            set(split(self.read(*only_new, f"HEAD...{commit}", "--"))) - self.files("HEAD").keys()
        )
        return sorted(self.name(path) for path in added if self.exists(path))

    def empty_commit(self, parent: str, message: str) -> str:
        return self.branch_commit(self.tree_of(parent), parent, message)

    def _commit_once(self, message: str, status: Status, left: set[bytes]) -> str:
        paths = {path: change for path, change in status.items() if path not in left}
        head = git.head(self.top)
        withheld = exclusions.withheld(self, paths)
        self.policy.note_left_out({self.name(path): why for path, why in withheld.items()})
        if head and any(paths[path].staged for path in withheld):
            staged = self.differences("--cached", head)  # or the person's next commit has them
            self.set_entries({path: staged[path] for path in withheld.keys() & staged})
        if not (paths := {path: paths[path] for path in paths.keys() - withheld}):
            return ""
        # The real index goes first: killed after this, we leave changes that are merely staged.
        self.stage(paths)
        with self.scratch_index(head) as index:
            self.stage(paths, index)
            if self.text("write-tree", env=index) == self.tree_of(head):
                return ""
            options = ("--quiet", "--cleanup=whitespace", "--file=-")
            try:
                self.attended("commit", *options, stdin=message, env=index)
            except GitError as error:
                if error.status != 1:
                    raise
                message = f"A git hook refused the commit.\n{fenced(error.said)}"
                raise CommitRefused("commit_refused", message, error.hint) from None
        return git.head(self.top)

    def _signatures(self, paths: Iterable[bytes], left: set[bytes]) -> dict[bytes, str]:
        return {path: self.signature(path) for path in paths if path not in left}
