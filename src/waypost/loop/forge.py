"""Issues and pull requests, through the person's own ``gh`` or ``glab``."""

import json
import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from waypost.repo.remote import without_credentials
from waypost.util import git
from waypost.util.errors import WaypostError, usage
from waypost.util.masking import mask
from waypost.util.text import line

_SECONDS = 120
_UNATTENDED = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_TELEMETRY": "false",
    "GLAB_CHECK_UPDATE": "false",
    "GLAB_SEND_TELEMETRY": "false",
    "NO_COLOR": "1",
}


class Issue(Struct):
    """A stranger may have written it."""

    title: str
    body: str
    url: str


class PullRequest(Struct):
    branch: str
    target: str
    title: str
    body: str
    is_draft: bool


class Forge(ABC):
    program = ""

    def __init__(self, top: str, url: str) -> None:
        """``url`` is the repository's, where the program could take it for another."""
        self._top = top
        self._repository = ["--repo", url] if url else []

    @abstractmethod
    def require_login(self) -> None:
        """Also that the repository can be reached."""

    @abstractmethod
    def issue(self, reference: str) -> Issue: ...

    @abstractmethod
    def publish(self, request: PullRequest) -> str:
        """Open it, or bring the one that is open up to date. Returns its URL."""

    def _run(self, *args: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                [self.program, *args],
                cwd=self._top,
                env=os.environ | _UNATTENDED,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise self._failure(args, "it gave no answer") from None
        if done.returncode:
            raise self._failure(args, done.stderr or done.stdout)
        return done.stdout

    def _json(self, *args: str) -> Any:
        answer = self._run(*args, *self._repository)
        try:
            return json.loads(answer)
        except ValueError:
            raise self._failure(args, f"it printed no JSON: {answer}") from None

    def _failure(self, args: tuple[str, ...], said: str) -> WaypostError:
        said = line(mask(without_credentials(said)), 600)
        hint = (
            f"See that you are logged in, and may use this repository: {self.program} auth status"
        )
        return WaypostError("forge_failed", f"{self.program} {' '.join(args[:2])}: {said}", hint)


class GitHub(Forge):
    program = "gh"

    def require_login(self) -> None:
        self._json("pr", "list", "--limit", "1", "--json", "number")

    def issue(self, reference: str) -> Issue:
        found = self._json("issue", "view", reference, "--json", "title,body,url")
        return Issue(found["title"], found["body"], found["url"])

    def publish(self, request: PullRequest) -> str:
        fields = "number,url,isDraft,isCrossRepository"
        listed = self._json("pr", "list", "--head", request.branch, "--json", fields)
        # A fork's branch of the same name is listed too.
        found = next((pull for pull in listed if not pull.get("isCrossRepository")), None)
        if found is None:
            return self._create(request)
        address = urlsplit(found["url"])
        path = f"repos{address.path.rpartition('/pull/')[0]}/pulls/{found['number']}"
        # `pr edit` fails in the releases that some distributions ship.
        update = ("api", "--method", "PATCH", path, "--hostname", address.netloc)
        self._run(*update, "--field", "body=@-", stdin=request.body)
        if found["isDraft"] != request.is_draft:
            undo = ["--undo"] if request.is_draft else []
            self._unless_no_drafts("pr", "ready", str(found["number"]), *undo, *self._repository)
        return str(found["url"])

    def _create(self, request: PullRequest) -> str:
        call = ["pr", "create", "--head", request.branch, f"--title={request.title}"]
        call += ["--body-file", "-", *self._repository]
        call += [f"--base={request.target}"] if request.target else []
        made = (
            self._unless_no_drafts(*call, "--draft", stdin=request.body) if request.is_draft else ""
        )
        return (made or self._run(*call, stdin=request.body)).split()[-1]

    def _unless_no_drafts(self, *args: str, stdin: str = "") -> str:
        """Some plans have no drafts. The body says that the work is unfinished all the same."""
        try:
            return self._run(*args, stdin=stdin)
        except WaypostError as error:
            if "Draft pull requests are not supported" not in error.message:
                raise
            return ""


class GitLab(Forge):
    program = "glab"

    def require_login(self) -> None:
        self._run("api", "user")  # a public project can be listed by anyone
        self._json("mr", "list", "--per-page", "1", "--output", "json")

    def issue(self, reference: str) -> Issue:
        found = self._json("issue", "view", reference, "--output", "json")
        return Issue(found["title"], found["description"] or "", found["web_url"])

    def publish(self, request: PullRequest) -> str:
        listed = self._json("mr", "list", "--source-branch", request.branch, "--output", "json")
        own = (
            merge for merge in listed if merge["source_project_id"] == merge["target_project_id"]
        )
        description = f"--description={request.body}"
        if found := next(own, None):
            state = ["--draft" if request.is_draft else "--ready"]
            state = state if found["draft"] != request.is_draft else []
            self._run("mr", "update", str(found["iid"]), description, *state, *self._repository)
            return str(found["web_url"])
        call = ["mr", "create", "--yes", "--source-branch", request.branch, description]
        call += [f"--title={request.title}", *self._repository]
        call += [f"--target-branch={request.target}"] if request.target else []
        return self._run(*call, *(["--draft"] if request.is_draft else [])).split()[-1]


def choose(top: str, remote: str, issue: str = "") -> Forge:
    """By the address, or else whichever program is installed."""
    url = git.ask(top, "config", "--get", f"remote.{remote}.url") or ""
    is_url = "://" in issue
    if not url and not is_url and not re.search(r"[:/]", remote):
        raise usage(
            f"This repository has no remote called {line(remote)}.", "Add it, or use --remote."
        )
    address = issue if is_url else url or remote
    kinds: list[type[Forge]] = [GitHub, GitLab]
    if "/-/" in address or re.search(r"(?:^|[/@.])gitlab[.-]", address):
        kinds = [GitLab]
    elif re.search(r"(?:^|[/@.])github[.-]", address):
        kinds = [GitHub]
    if not (kind := next((kind for kind in kinds if shutil.which(kind.program)), None)):
        names = " or ".join(kind.program for kind in kinds)
        raise WaypostError("no_forge", f"This needs {names}, on PATH.", "Install it, and log in.")
    remotes = git.ask(top, "config", "--get-regexp", r"^remote\..*\.url$") or ""
    return kind(top, without_credentials(url) if "\n" in remotes and not is_url else "")


def read_issue(top: str, remote: str, reference: str) -> Issue:
    reference = reference.strip().removeprefix("#")
    if not re.fullmatch(r"[0-9]+|https?://\S+", reference):
        raise usage(f"--issue {line(reference)!r} is neither a number nor a URL.")
    return choose(top, remote, reference).issue(reference)
