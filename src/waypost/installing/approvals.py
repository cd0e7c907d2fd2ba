"""The approvals without which a host ignores what is installed."""

import os
from collections.abc import Iterator
from os.path import dirname, join, realpath

from waypost.installing import advice, codex_review
from waypost.installing.config import Config, read
from waypost.installing.layout import Scope
from waypost.installing.problem import Problem
from waypost.store.paths import Paths


def problems(host: str, scopes: list[Scope], paths: Paths) -> Iterator[Problem]:
    top = paths.top or paths.root
    if host == "claude":
        yield from _claude_switch(top)
    elif host == "gemini" and not _gemini_trusts(top):
        yield Problem("untrusted", host, f"{top} is not a trusted folder.", advice.TRUST_GEMINI)
    elif host == "codex":
        if any(scope.project for scope in scopes) and not _codex_trusts(top):
            cause = "The project is not trusted, so its settings are ignored."
            yield Problem("untrusted", host, cause, f"{advice.TRUST_CODEX} {advice.REVIEW_CODEX}")
        else:
            yield from codex_review.problems(top)


def _users(host: str, name: str) -> Config:
    path = join(Scope().folder(host), name)
    return Config(path, read(path))


def _claude_switch(top: str) -> Iterator[Problem]:
    folder = Scope(top).folder("claude")
    paths = [join(folder, "settings.local.json"), join(folder, "settings.json")]
    for path in [*paths, join(Scope().folder("claude"), "settings.json")]:
        if (off := Config(path, read(path)).get(("disableAllHooks",))) is not None:
            if off:
                fix = "Remove disableAllHooks from it."
                yield Problem("disabled", "claude", f"{path} turns all hooks off.", fix)
            return


def _codex_trusts(top: str) -> bool:
    projects = _users("codex", "config.toml").get(("projects",), dict) or {}
    levels = {
        realpath(path): entry.get("trust_level")
        for path, entry in projects.items()
        if isinstance(entry, dict)
    }
    # A linked worktree has the trust of its main checkout.
    return (levels.get(top) or levels.get(Paths(top).home)) == "trusted"


def _gemini_trusts(top: str) -> bool:
    asks = _users("gemini", "settings.json").get(("security", "folderTrust", "enabled"))
    if asks is False or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return True
    rules = _users("gemini", "trustedFolders.json").get((), dict)
    for path in sorted(rules, key=len, reverse=True):
        folder = dirname(realpath(path)) if rules[path] == "TRUST_PARENT" else realpath(path)
        if join(top, "").startswith(join(folder, "")):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
