"""What receipts tell of a command without running it, and what has changed since it passed."""

from collections.abc import Sequence
from typing import Literal

from waypost.checks.fingerprint import (
    Manifest,
    PastTree,
    Tree,
    committed_files,
    differences,
    fingerprint_of,
    recall_tree,
    select,
)
from waypost.records.plan import Regression
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import digest_of

Proof = Literal["verified", "stale", "failing", "reviewed", "unverified"]

_PASSES_CONSIDERED = 20
_COMMITS_CONSIDERED = 5
_FILES_NAMED = 20


def latest(ws: Workspace, command: str) -> Receipt | None:
    return ws.store.last(Receipt, "receipt:for", digest_of(command))


def on_content(ws: Workspace, command: str, fingerprint: str) -> Receipt | None:
    return ws.store.last(Receipt, "receipt:on", digest_of(command, fingerprint))


def last_for(ws: Workspace, tree: Tree, command: str, mission: str) -> Receipt | None:
    """Jobs share their commands, and another's receipt counts only if it is of the same files."""
    if not (last := latest(ws, command)):
        return None
    return on_content(ws, command, tree.fingerprint()) or (
        last if last.mission == mission else None
    )


def proof_of(ws: Workspace, tree: Tree, command: str, paths: Sequence[str] = ()) -> Proof:
    return proofs_of(ws, tree, [(command, paths)])[0]


def proofs_of(
    ws: Workspace, tree: Tree, checks: Sequence[tuple[str, Sequence[str]]]
) -> list[Proof]:
    """Of each command with its paths. A receipt on the present content decides, else the last."""
    names = [digest_of(command) for command, _ in checks]
    last = ws.store.last_keys("receipt:for", names)
    contents = [
        digest_of(command, tree.fingerprint(paths)) if name in last else ""
        for name, (command, paths) in zip(names, checks, strict=True)
    ]
    current = ws.store.last_keys("receipt:on", contents)
    keys = [current.get(on) or last.get(name, "") for name, on in zip(names, contents, strict=True)]
    failed = ws.store.last_keys("receipt:failed", keys)

    def proof(key: str, content: str) -> Proof:
        if not key:
            return "unverified"
        return "failing" if key in failed else "verified" if content in current else "stale"

    return list(map(proof, keys, contents))


def find_regression(ws: Workspace, tree: Tree, command: str) -> Regression | None:
    """None if the command has never passed in this branch's history."""
    passes = ws.store.linked(
        Receipt, "receipt:passed", digest_of(command), _PASSES_CONSIDERED, last=True
    )
    for receipt in passes:
        uncommitted = (recall_tree(ws, receipt.log) or PastTree()).uncommitted
        commit = _commit_holding(ws, receipt, uncommitted)
        if commit or receipt.branch == tree.branch:
            # Without a note of what was uncommitted, the commit that holds it is all there is.
            base = receipt.commit if uncommitted else commit or receipt.commit
            then = select(PastTree(base, uncommitted).files(ws), receipt.paths)
            names = differences(then, tree.covered(receipt.paths))
            return Regression(
                last_good_commit=commit or receipt.commit,
                uncommitted=not commit,
                files=names[:_FILES_NAMED],
                file_count=len(names),
            )
    return None


def _commit_holding(ws: Workspace, receipt: Receipt, uncommitted: Manifest) -> str:
    """The commit of this branch with the content that passed. Often it was made just after."""
    if not ws.paths.top or (receipt.commit and not git.is_ancestor(ws.root, receipt.commit)):
        return ""
    span = ["--ancestry-path", f"{receipt.commit}..HEAD"] if receipt.commit else ["HEAD"]
    later = (git.ask(ws.root, "rev-list", "--reverse", *span) or "").split()
    for commit in filter(None, [receipt.commit, *later[:_COMMITS_CONSIDERED]]):
        files = committed_files(ws, commit)
        # An empty note is not believed: `git clean` may have removed it.
        holds = uncommitted and all(
            files.get(path, "") == digest for path, digest in uncommitted.items()
        )
        if holds or fingerprint_of(select(files, receipt.paths)) == receipt.fingerprint:
            return commit
    return ""
