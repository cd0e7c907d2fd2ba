"""Running git. Whatever overwrites or deletes goes through a ``Guard``, and ``run`` refuses it."""

import os
import posixpath
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from waypost.util.errors import WaypostError
from waypost.util.files import native, read_path, read_text
from waypost.util.processes import GIT_REDIRECTS
from waypost.util.text import duration, fenced, line, tail

OWN_REFS = "refs/waypost/"
OLDEST = (2, 29)
"""It brought ``fetch --no-write-fetch-head``."""

# These only read, or add objects.
_HARMLESS = {
    *("cat-file", "check-attr", "check-ignore", "commit-tree", "diff", "diff-index", "diff-tree"),
    *("for-each-ref", "grep", "hash-object", "init", "log", "ls-files", "ls-tree", "merge-base"),
    *("mktree", "rev-list", "rev-parse", "show", "status", "var", "write-tree"),
    *("config --get", "config --get-regexp", "config --list", "merge-file --stdout"),
    *("stash list", "symbolic-ref --quiet", "worktree list"),
}
_GIT = ("git", "--no-optional-locks")
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_LONGEST_CALL = 3_600.0
_BAD_USAGE = 129

Env = Mapping[str, str]


class GitError(WaypostError):
    """Git is missing, or refused."""

    status = 0
    """Git's exit code."""
    said = ""


class TooOld(GitError):
    """Git did not understand, so its failure is no answer."""


def require_recent() -> None:
    """It costs a process, so everyday commands ask only once git has rejected an option."""
    try:
        done = subprocess.run(["git", "--version"], input=b"", capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return  # a command that needs git says so
    found = re.search(r"git version ((\d+)\.(\d+)\S*)", decode(done.stdout))
    if found and (int(found[2]), int(found[3])) < OLDEST:
        raise TooOld(
            "git_too_old",
            f"git {found[1]} is too old. Waypost needs git {OLDEST[0]}.{OLDEST[1]} or later.",
            "Install a later git, and put it first on PATH.",
        )


def run(cwd: str, *args: str, stdin: bytes = b"", env: Env | None = None) -> bytes:
    name, first = _command(args)
    in_scratch_index = name in ("read-tree", "update-index") and "GIT_INDEX_FILE" in (env or {})
    assert in_scratch_index or {name, f"{name} {first}"} & _HARMLESS, f"git {name} needs a Guard"
    return _execute(cwd, args, stdin, env)


def ask(cwd: str, *args: str) -> str | None:
    """Git's answer, or None where it says no."""
    try:
        return decode(run(cwd, *args)).rstrip("\n")
    except TooOld:
        raise
    except GitError:
        return None


class Guard:
    """Runs a command only where git's top level and branch are the ones intended.

    ``branch`` is empty for a detached HEAD, and None where the command does not depend on it.
    """

    def __init__(self, top: str, branch: str | None = None, env: Env | None = None) -> None:
        self.top = top
        self.branch = branch
        self._env = env or {}

    def confirm(self) -> None:
        self.confirm_top()
        self.confirm_branch()

    def confirm_top(self) -> None:
        found = os.fsdecode(
            run(self.top, "rev-parse", "--show-toplevel", env=self._env)
        ).removesuffix("\n")
        if not (os.path.isdir(found) and os.path.samefile(found, self.top)):
            raise GitError(
                "wrong_tree",
                f"In {self.top}, git would work on the files in {found}, so nothing was changed.",
                "See that its .git is intact, and that `git config core.worktree` names no other "
                "folder.",
            )

    def confirm_branch(self) -> None:
        if self.branch is None or (found := branch(self.top)) == self.branch:
            return
        now, wanted = (line(name) or "a detached HEAD" for name in (found, self.branch))
        raise GitError(
            "branch_changed",
            f"{self.top} has moved from {wanted} to {now}, where the loop commits nothing.",
            f"Go back, and run the loop again: git switch {line(self.branch) or '--detach'}",
        )

    def run(
        self, *args: str, stdin: bytes = b"", env: Env | None = None, timeout: float = _LONGEST_CALL
    ) -> bytes:
        """The person's hooks do not run."""
        self.confirm()
        return _execute(self.top, args, stdin, {**self._env, **(env or {})}, timeout)

    def run_attended(
        self,
        *args: str,
        seconds: float,
        heartbeat: Callable[[], None] | None = None,
        stdin: str | None = None,
        env: Env | None = None,
    ) -> str:
        """For a command that calls the person's hooks or signer, which may do anything.

        A watchdog limits its time and output, and ends all that it started when the loop ends.
        """
        from waypost.util import shell

        self.confirm()
        # Git's own housekeeping could be ended halfway, along with what a hook left behind.
        command = [*_GIT, "-c", "gc.auto=0", "-c", "maintenance.auto=false", *args]
        job = shell.Command(command, self.top, seconds, os.devnull, _environment(env), stdin)
        result = shell.run_and_linger(job, heartbeat)
        said = tail(result.output.strip(), 1_500)
        if result.timed_out:
            raise GitError(
                "git_timed_out",
                f"git {_command(args)[0]} was stopped after {duration(seconds)}, as a hook or the "
                f"signing program had not ended.\n{fenced(said) if said else ''}".strip(),
                "The work is kept. Make it end with no prompt, or raise --run-timeout.",
            )
        if result.exit_code:
            raise _failure(self.top, args, result.exit_code, said)
        return result.output


def set_ref(top: str, ref: str, commit: str) -> None:
    assert ref.startswith(OWN_REFS)
    Guard(top).run("update-ref", "--no-deref", ref, commit)


def delete_ref(top: str, ref: str) -> None:
    assert ref.startswith(OWN_REFS)
    with suppress(GitError):  # one that stays does no harm
        Guard(top).run("update-ref", "--no-deref", "-d", ref)


class _Git(subprocess.Popen[bytes]):
    def wait(self, timeout: float | None = None) -> int:
        """Git has closed its pipes by now. With a timeout, Python would poll for its end."""
        return super().wait()


def _execute(
    cwd: str, args: Sequence[str], stdin: bytes, env: Env | None, timeout: float = _LONGEST_CALL
) -> bytes:
    pipe = subprocess.PIPE
    hooks = () if args[0] == "rev-parse" else _NO_HOOKS  # which may be asked where they are
    try:
        child = _Git(
            [*_GIT, *hooks, *map(native, args)],
            cwd=cwd,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=_environment(env),
            start_new_session=True,  # killed along with us, git would leave its lock files behind
        )
    except FileNotFoundError:
        if not os.path.isdir(cwd):
            raise GitError("git_failed", f"{cwd} has been deleted.", "Try again.") from None
        raise GitError(
            "git_missing", f"{cwd} is in a git repository, but git is not on PATH.", "Install git."
        ) from None
    with child:
        try:
            output, errors = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            message = f"git {_command(args)[0]} gave no answer."
            raise GitError("git_failed", message, "Try again.") from None
        finally:
            if child.returncode is None:
                _terminate(child)
    if child.returncode:
        said = tail(decode(output[-500:] + errors).strip(), 1_500)
        raise _failure(cwd, args, child.returncode, said)
    return output


def _terminate(child: "subprocess.Popen[bytes]") -> None:
    """With its filters and helpers, and gently, so that it removes its lock files."""
    with suppress(OSError):
        if sys.platform == "win32":
            child.terminate()
        else:
            os.killpg(child.pid, signal.SIGTERM)


def _environment(extra: Env | None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in GIT_REDIRECTS}
    return {**inherited, **(extra or {})}


def _failure(cwd: str, args: Sequence[str], status: int, said: str) -> GitError:
    # In any language, git answers an unknown option with its usage, or by quoting the option.
    if status == _BAD_USAGE or any(re.match(r"--\w", arg) and arg in said for arg in args):
        require_recent()
    message = f"git {_command(args)[0]} failed in {cwd}: {said}"
    error = GitError("git_failed", message, "Fix that and try again.")
    error.status, error.said = status, said
    return error


def _command(args: Sequence[str]) -> tuple[str, str]:
    """Its name and its first argument, after git's own options."""
    if args[0].startswith("-"):
        return _command(args[2:] if args[0] == "-c" else args[1:])
    return args[0], "".join(args[1:2])


def decode(data: bytes) -> str:
    """Text that can be stored and shown, even if a file's name is not UTF-8."""
    return data.decode(errors="backslashreplace")


def relative(path: bytes, folder: bytes) -> bytes:
    """A path from the top of the repository, as seen from a folder in it."""
    if not folder:
        return path
    seen = posixpath.relpath(b"/" + path, b"/" + folder)
    return seen + b"/" if path.endswith(b"/") else seen


def head(cwd: str) -> str:
    known = _read_head(cwd)
    return known[0] if known else ask(cwd, "rev-parse", "--quiet", "--verify", "HEAD") or ""


def branch(cwd: str) -> str:
    if known := _read_head(cwd):
        return known[1]
    return (ask(cwd, "symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")


def _read_head(top: str) -> tuple[str, str] | None:
    """The commit and branch from git's own files, where they are plain. The loop asks often."""
    folder = os.path.join(top, ".git")
    if (pointer := read_path(folder)).startswith("gitdir:"):
        folder = os.path.join(top, pointer.removeprefix("gitdir:").strip())
    commit, name = read_path(os.path.join(folder, "HEAD")).strip(), ""
    if commit.startswith("ref: refs/heads/"):
        name = commit.removeprefix("ref: refs/heads/")
        common = os.path.join(folder, read_path(os.path.join(folder, "commondir")).strip())
        commit = read_text(os.path.join(common, "refs", "heads", name)).strip()
    is_commit = len(commit) in (40, 64) and not commit.strip("0123456789abcdef")
    return (commit, decode(os.fsencode(name))) if is_commit else None


def is_ancestor(cwd: str, commit: str, of: str = "HEAD") -> bool:
    return ask(cwd, "merge-base", "--is-ancestor", "--end-of-options", commit, of) is not None
