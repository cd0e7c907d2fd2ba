"""Clones of one repository that hand Waypost's state to each other through real git."""

import msgspec

from support.project import Project
from waypost.records import PRIVATE_KINDS
from waypost.store.workspace import Workspace


def clone(source: Project, name: str, *options) -> Project:
    other = Project(source.root.parent / name)
    source.git("clone", "-q", *options, source.root, other.root)
    return other


def publish(project: Project) -> str:
    with project.api() as api:
        api.share()
    return project.commit("Share")


def pull(project: Project, source: Project, *options) -> None:
    project.git("pull", "-q", "--no-edit", *(options or ["--no-rebase"]), source.root, "main")


def exchange(first: Project, second: Project) -> None:
    publish(first)
    publish(second)
    pull(first, second)
    pull(second, first)


def shared_files(project: Project) -> list:
    return sorted(project.root.glob(".waypost/shared/*"))


def state(project: Project) -> tuple[set, dict]:
    """The events that can travel, and the records without what only one clone knows of them."""
    store = Workspace.open(str(project.root)).store
    store.refresh()
    events = [event for event in store.log(None)[0] if event.kind not in PRIVATE_KINDS]
    records = {event.record: msgspec.to_builtins(store.lookup(event.record)) for event in events}
    store.close()
    for record in records.values():
        for name in ("outside", "strange"):
            record.pop(name, None)
        record.setdefault("clashes", {})
    return {event.id for event in events}, records
