"""Made-up plans for any reader, the ways in which people save them, and damage to them."""

import codecs
from dataclasses import dataclass

from hypothesis import strategies as st

from waypost.importers.registry import read_plans
from waypost.util.errors import WaypostError


@dataclass
class Work:
    """What a generated file says about one entry. It refers only to earlier ones, by number."""

    number: int
    title: str
    done: bool
    after: list[int]


_WORDS = st.sampled_from(["Fix", "the", "log-in", "页面", "café", '"quoted"', "a\\b", "🚀", "[x]"])


@st.composite
def works(draw, most=6):
    return [
        Work(
            number,
            " ".join([f"Step {number}", *draw(st.lists(_WORDS, max_size=3))]),
            draw(st.booleans()),
            sorted(draw(st.sets(st.integers(1, number - 1), max_size=2))) if number > 1 else [],
        )
        for number in range(1, draw(st.integers(1, most)) + 1)
    ]


SAVINGS = {
    "plain": str.encode,
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, no BOM": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n") + "\n\n").encode(),
}
savings = st.sampled_from(list(SAVINGS.values()))

_JUNK = [b"", b"\0", b"\xff", b'"', b"{", b"]", b",", b"\n", b"null", b"7", b"\n<<<<<<< HEAD\n"]


@st.composite
def damaged(draw, data):
    """The bytes cut short, or with a stretch replaced, or a line lost or doubled."""
    at = draw(st.integers(0, len(data)))
    rows = data.splitlines(keepends=True)
    row = draw(st.integers(0, len(rows)))
    return draw(
        st.sampled_from(
            [
                data[:at],
                data[:at] + draw(st.sampled_from(_JUNK)) + data[at + draw(st.integers(0, 9)) :],
                b"".join(rows[:row] + rows[row + 1 :]),
                b"".join(rows[: row + 1] + rows[row:]),
            ]
        )
    )


@st.composite
def reshaped(draw, value):
    """The JSON value with one of its parts left out, or replaced by one of another type."""
    if isinstance(value, dict | list) and value and draw(st.integers(0, 9)):
        copy = value.copy()
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        if draw(st.integers(0, 5)):
            copy[key] = draw(reshaped(value[key]))
        else:
            del copy[key]
        return copy
    return draw(st.sampled_from([None, True, 1, 2.5, "", "?", [], {}, [[1]], [None], {"id": []}]))


def read_or_refuse(path):
    """Sound plans, or None after a refusal that names the file and says what to do."""
    try:
        plans, _ = read_plans(str(path))
    except WaypostError as error:
        assert path.name in error.message and error.hint, error.message
        return None
    for plan in plans:
        identities = {item.identity for item in plan.items}
        assert len(identities) == len(plan.items)
        for item in plan.items:
            assert item.title and item.identity
            assert {*item.after, item.parent} - {""} <= identities - {item.identity}
    return plans
