"""Checkpoints, and the work on the files that no record accounts for yet."""

from collections.abc import Callable

from waypost.checks.fingerprint import PastTree, Tree, differences, recall_tree, remember_tree
from waypost.records.runs import Checkpoint, Receipt
from waypost.store.workspace import Workspace
from waypost.util.text import digest_of


def add(
    ws: Workspace, checkpoint: Checkpoint, also: Callable[[], None] | None = None
) -> Checkpoint:
    """What ``also`` changes is part of the same write."""
    tree = Tree(ws.paths)
    checkpoint.commit = tree.commit
    with ws.transaction():
        verified = ws.store.last(Receipt, "receipt:passed-in", checkpoint.mission)
        checkpoint.verified = verified.key if verified else ""
        ws.store.add(checkpoint)
        if also:
            also()
    if checkpoint.summary:
        account_for_files(ws, tree)
    return checkpoint


def account_for_files(ws: Workspace, tree: Tree) -> None:
    """Someone has just said what the files' present state is about."""
    remember_tree(ws, _name(ws), tree)


def has_account(ws: Workspace) -> bool:
    return recall_tree(ws, _name(ws)) is not None


def unrecorded_files(ws: Workspace) -> list[str]:
    """What differs in content from the last account; with none, what is uncommitted."""
    tree = Tree(ws.paths)
    then = recall_tree(ws, _name(ws))
    if then is None and not ws.paths.top:
        return []
    return differences((then or PastTree(tree.commit)).files(ws), tree.files)


def _name(ws: Workspace) -> str:
    return f"accounted-{digest_of(ws.root)}"
