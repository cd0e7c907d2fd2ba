"""Telling the lines that were just typed from those that an old editor buffer brings back."""

from collections import Counter

from waypost.plan.steering import parse
from waypost.records.workspace import Mailbox
from waypost.util.text import digest_of


def sift(box: Mailbox, rows: list[str], mark: str, archived: bool) -> tuple[list[str], int]:
    """The new rows, and how many old ones came back. Notes all of them in the mailbox.

    A row is known by its text and by how often that occurs above it, so a repeat is new.
    """
    copy = mark or box.copy
    # A file that has lost its template could descend from any copy.
    known = {one.partition(":")[2] for one in box.seen if not mark or one.startswith(f"{mark}:")}
    names, contexts = _names(rows)
    present = set(names if archived else box.present)
    if box.marked and not (mark or archived) and len(rows) == 1 and parse(rows[0]).directive:
        present = set()  # `echo PAUSE > live.md` replaces the file, whatever that held
    fresh = [at for at, name in enumerate(names) if name not in known]
    back = [at for at, name in enumerate(names) if name in known and name not in present]
    if back and copy == box.copy and not present.intersection(names[back[0] :]):
        # They are at the end, where people type. An old buffer has each in its old place. So
        # has a directive that was erased and typed again, which is likelier if it comes alone.
        lone = len(back) == 1 and bool(parse(rows[back[0]]).directive)
        if lone or contexts[back[0]] not in known:
            fresh, back = sorted(fresh + back), []
    noted = set(box.seen)
    wanted = dict.fromkeys(f"{copy}:{one}" for one in (*names, *contexts))
    box.seen = [*box.seen, *(one for one in wanted if one not in noted)]
    if not archived:
        box.copy, box.marked, box.present = copy, bool(mark), names
    return [rows[at] for at in fresh], len(back)


def _names(rows: list[str]) -> tuple[list[str], list[str]]:
    """For each row, a digest of it, and one of it together with the row above."""
    counts: Counter[str] = Counter()
    names, contexts, above = [], [], ""
    for row in (" ".join(row.split()) for row in rows):
        counts[row] += 1
        names.append(digest_of(f"{counts[row]} {row}")[:12])
        contexts.append(digest_of(f"after {above}\n{row}")[:12])
        above = row
    return names, contexts
