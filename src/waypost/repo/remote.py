"""The remote's branch, through which loops exchange code. Nothing else in the loop pushes."""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from waypost.records.plan import JOB_BRANCHES
from waypost.repo.repository import Repository, resolve
from waypost.store.paths import Paths
from waypost.util import git
from waypost.util.errors import usage
from waypost.util.git import GitError
from waypost.util.masking import mask
from waypost.util.text import line, listing

RETRY_SECONDS = 15 * 60.0
_CALL_SECONDS = 15 * 60.0
_TIP = "refs/waypost/trunk"
_SENT = "refs/waypost/unmerged"
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_REFLOG_ACTION": "waypost",  # or a reflog could hold the URL
    "LC_ALL": "C",
}
_CREDENTIALS = re.compile(r"(?<=://)(?<!ssh://)\S*@|(?<=ssh://)[^\s@/:]*:\S*@")
_REFUSALS = (
    "[remote rejected]",
    "Authentication failed",
    "Permission denied",
    "could not read Use",
)
_LOCKED = ("cannot lock ref", "failed to update ref", "incorrect old value")
_REFUSED_TRIES = 3


def without_credentials(text: str) -> str:
    """A token may stand in a URL as the user's name, so that goes too."""
    return _CREDENTIALS.sub("", text)


def resolved(paths: Paths, remote: str) -> str:
    """A relative path is the checkout's, and would lead nowhere from a job's worktree."""
    if not remote.strip() or remote.startswith("-"):
        raise usage("--remote needs a git remote's name, URL or path.", "Such as: --remote origin")
    url = git.ask(paths.root, "config", "--get", f"remote.{remote}.url")
    path = os.path.join(paths.top, url or remote)
    is_usable = url and os.path.isabs(url)
    return os.path.realpath(path) if not is_usable and os.path.isdir(path) else remote


def branch_for(paths: Paths) -> str:
    if not paths.top or not (branch := git.branch(paths.top)):
        fix = "Run it in a clone, with the branch checked out that the machines are to share."
        raise usage("--remote needs a git branch.", fix)
    return branch


class Remote:
    """Any thread may fetch and push. Only the holder of the checkout may ``sync``."""

    def __init__(
        self, repo: Repository, remote: str, say: Callable[[str], None], give_up: Callable[[], bool]
    ) -> None:
        self.branch = repo.guard.branch or branch_for(Paths(repo.root))
        self.name = line(mask(without_credentials(remote)), 300)
        # Jobs run side by side in one clone.
        self._tip = f"{_TIP}-of/{self.branch}" if self.branch.startswith(JOB_BRANCHES) else _TIP
        self._repo = repo
        self._top = repo.top
        self._remote = remote
        self._say = say
        self._give_up = give_up
        self._turn = threading.RLock()
        """A fetch and a push would both write the remote-tracking branch."""
        self._was_reached = False
        self._pushed = self._synced = ""

    def fetch(self) -> str:
        """The branch's latest commit; nothing if the remote has no such branch yet."""
        with self._turn:
            known = resolve(self._top, self._tip) if self._was_reached else ""
            tip = self._fetch(f"refs/heads/{self.branch}", self._tip)
            if known and not self.holds(tip, known):
                git.set_ref(self._top, self._tip, known)  # so that no other worker goes on
                raise GitError(
                    "remote_rewritten",
                    f"The history of {self.branch} at {self.name} was rewritten.",
                    "Bring this clone's branch in line with it, and run the loop again.",
                )
            return tip

    def sync(self) -> None:
        """Make the checkout's branch and the remote's the same commit."""
        self._repo.require_usable()
        self._exchange_commits()
        self._synced = git.head(self._top)

    def is_in_step(self) -> bool:
        """Whether neither has moved since then."""
        return self.fetch() == git.head(self._top) == self._synced

    def _exchange_commits(self) -> None:
        while (tip := self.fetch()) != (head := git.head(self._top)):
            if tip and (not head or self.holds(tip, head)):
                self._repo.fast_forward(tip)
                return
            if tip and not self.holds(head, tip):
                self._merge(tip)
            if self.push(head := git.head(self._top), tip):
                self._say(f"  Pushed {head[:8]} to {self.name}.")
                return

    def push(self, commit: str, onto: str) -> bool:
        """Never forced. False if another machine has moved the branch on from ``onto``."""
        target = f"{commit}:refs/heads/{self.branch}"
        if won := self._persist(lambda: self._push_once(target, commit, onto)):
            self._pushed = commit
        return won

    def bar(self, commit: str, message: str) -> bool:
        """See to it that a push of ``commit`` that is still on its way fails. False if too late."""
        while not self.holds(tip := self.fetch(), commit):
            if not tip or self.push(self._repo.empty_commit(tip, message), tip):
                return True
        return False

    def send(self, commit: str) -> None:
        """One try, as the loop is ending. The ref is named after it, so it overwrites nothing."""
        self._send(f"{commit}:{_SENT}/{commit}")

    def receive(self, commit: str, local: str) -> str:
        return self._fetch(f"{_SENT}/{commit}", local)

    def withdraw(self, commit: str) -> None:
        """Delete what ``send`` left, once later work has replaced it. One try: it does no harm."""
        with suppress(GitError):
            self._send(f":{_SENT}/{commit}")

    def has_seen(self, commit: str) -> bool:
        """Whether the branch had this commit when last heard from."""
        return commit == self._pushed or self.holds(self._tip, commit)

    def holds(self, tip: str, commit: str) -> bool:
        return git.is_ancestor(self._top, commit, tip)

    def _merge(self, tip: str) -> None:
        repo = self._repo
        is_related = git.ask(self._top, "merge-base", "HEAD", tip)  # else the merge says so
        if is_related and (mine := repo.in_the_way_of(tip)):
            message = f"The remote's {self.branch} would overwrite {listing(mine)}."
            raise GitError("remote_conflict", message, "Move that away, and run the loop again.")
        message = f"Merge the remote's {self.branch}"
        options = ("--quiet", "--no-autostash", "--ff", "--no-edit", "--message", message)
        try:
            repo.attended("merge", *options, tip)
        except GitError as error:
            if resolve(self._top, "MERGE_HEAD") == tip:  # and not one that a person has begun
                repo.change("merge", "--abort")
            if not error.status:
                raise
            raise GitError(
                "remote_conflict",
                f"The commits in {self._top} do not merge with the remote's: "
                f"{line(error.said, 600)}",
                f"They are kept. Merge them there, and run the loop again: git merge {self._tip}",
            ) from None

    def _fetch(self, source: str, target: str) -> str:
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")

        def once() -> bool:
            try:
                self._git("fetch", *options, "--", self._remote, f"+{source}:{target}")
            except GitError as error:
                if "couldn't find remote ref" not in error.said:
                    raise
                return False
            return True

        return resolve(self._top, target) if self._persist(once) else ""

    def _push_once(self, target: str, commit: str, onto: str) -> bool:
        try:
            self._send(target)
        except GitError as error:
            # The answer may have been lost, so the remote is asked what happened.
            if self.holds(tip := self.fetch(), commit):
                return True
            if tip != onto:
                return False
            # Git has reached the remote if it exits with 1: a hook, there or here, has refused.
            if error.status == 1 and not any(words in error.said for words in _LOCKED):
                error.code = "remote_refused"
            raise
        return True

    def _send(self, target: str) -> None:
        self._git("push", "--quiet", "--no-follow-tags", "--", self._remote, target)

    def _persist(self, call: Callable[[], bool]) -> bool:
        """A remote that has answered before is waited for. Any other is probably misnamed."""
        began, tries = time.monotonic(), 0
        while True:
            try:
                answer = call()
            except GitError as error:
                tries += 1
                refused = any(words in error.said for words in _REFUSALS)
                if (
                    error.code != "remote_failed"
                    or not self._was_reached
                    or (refused and tries >= _REFUSED_TRIES)
                    or time.monotonic() - began >= RETRY_SECONDS
                ):
                    raise
                if tries == 1:
                    self._say(f"Waiting for the remote. {line(error.message, 400)}")
                until = time.monotonic() + min(30, 0.25 * 2**tries)
                while time.monotonic() < until:
                    if self._give_up():
                        raise
                    time.sleep(0.1)
            else:
                self._was_reached = True
                return answer

    def _git(self, *args: str) -> None:
        try:
            with self._turn:
                guard, policy = git.Guard(self._top), self._repo.policy
                if args[0] == "push":  # which runs the person's hook
                    seconds = min(_CALL_SECONDS, policy.hook_seconds())
                    self._repo.with_hooks(guard, args, seconds, _UNATTENDED)
                else:
                    guard.run(*args, env=_UNATTENDED, timeout=_CALL_SECONDS)
        except GitError as error:
            if error.code == "git_timed_out":
                raise
            said = mask(without_credentials(error.said or error.message))
            failure = GitError(
                "remote_failed",
                f"git {args[0]} failed with the remote {self.name}: {said}",
                "No work is lost. Make sure that git can fetch and push there with no prompt.",
            )
            failure.status, failure.said = error.status, said
            raise failure from None
