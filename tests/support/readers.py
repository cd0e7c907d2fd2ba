"""Reading generated files without a workspace."""

import tempfile
from pathlib import Path

from hypothesis import strategies as st

from waypost import WaypostError
from waypost.importers.registry import read_plans


def saved(files, name=""):
    """The one plan in these files. Every refusal must say where the fault is, and how to fix it."""
    with tempfile.TemporaryDirectory() as folder:
        for path, data in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(data if isinstance(data, bytes) else data.encode())
        try:
            (plan,), _ = read_plans(str(Path(folder, name)))
        except WaypostError as error:
            assert folder in error.message and error.hint
            raise
        return plan


def read_text(text, name="plan.md"):
    return saved({name: text}, name)


def notes(plan):
    found = (record for record in plan.records.values() if record.KIND == "note")
    return [(note.kind, note.text, note.because, note.void) for note in found]


@st.composite
def damage(draw, text):
    """The text with lines lost, repeated, indented, cut short or given stray markup."""
    lines = text.split("\n")
    strays = ["```", "<!--", "-->", "---", "===", "#", "## ", "- ", "[ ] ", "|", '"', "\t", ": "]
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(lines) - 1))
        old, stray = lines[at], draw(st.sampled_from(strays))
        cut = old[: draw(st.integers(0, len(old)))]
        changes = [[""], [old, old], [cut], [stray + old], [old + stray], [stray, old]]
        lines[at : at + 1] = draw(st.sampled_from(changes))
    return "\n".join(lines)
