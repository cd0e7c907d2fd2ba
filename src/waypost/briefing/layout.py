"""Fitting sections into a budget of bytes, and accounting for whatever does not fit."""

from msgspec import Struct

from waypost.util.text import clip, size

NEXT_ACTION, GOAL, ESSENTIAL, IMPORTANT, RELEVANT, BACKGROUND = range(6)
"""The tiers of items, in the order in which they are given room."""
CUT = " […cut]"
_SMALLEST_CUT = 80


class Item(Struct):
    text: str
    tier: int
    """Lower tiers are fitted first. Within one, sections take turns, each in its own order."""
    most: int = 600
    """The bytes that it may take before everything else has had its turn."""


class Section(Struct):
    title: str
    items: list[Item]
    more: str
    """The command that shows it all."""
    unlisted: int = 0
    """How many further items exist that were not even fetched."""
    vital: bool = False
    """Rather cut than left out."""


def fit(header: str, sections: list[Section], budget: int) -> str:
    sections = [section for section in sections if section.items or section.unlisted]
    whole = [{n: item.text for n, item in enumerate(section.items)} for section in sections]
    if size(text := _render(header, sections, whole)) <= budget:
        return text
    # Room for the account of what is left out is found by trying: it depends on what that is.
    room = budget
    while room > 0:
        text = _render(header, sections, _choose(header, sections, room), terse=budget < 1_500)
        if size(text) <= budget:
            return text
        room -= max(size(text) - budget, 16)
    return clip(text, budget, CUT)


def _choose(header: str, sections: list[Section], room: int) -> list[dict[int, str]]:
    chosen: list[dict[int, str]] = [{} for _ in sections]
    room -= size(header) + 1
    queue = sorted(
        (item.tier, number, place)
        for place, section in enumerate(sections)
        for number, item in enumerate(section.items)
    )
    for _, number, place in queue:
        section, item = sections[place], sections[place].items[number]
        heading = 0 if chosen[place] else size(section.title) + 5
        text = clip(item.text, item.most, CUT)
        if section.vital and not chosen[place] and room - heading > _SMALLEST_CUT:
            text = clip(text, room - heading - 1, CUT)
        if (cost := heading + size(text) + 1) <= room:
            chosen[place][number] = text
            room -= cost
    for _, number, place in queue:  # what is left over restores what was cut
        if text := chosen[place].get(number, ""):
            longer = clip(sections[place].items[number].text, size(text) + max(room, 0), CUT)
            chosen[place][number] = longer
            room -= size(longer) - size(text)
    return chosen


def _render(
    header: str, sections: list[Section], chosen: list[dict[int, str]], terse: bool = False
) -> str:
    lines, left_out = [header], []
    for section, texts in zip(sections, chosen, strict=True):
        if texts:
            lines += ["", f"## {section.title}", *(texts[number] for number in sorted(texts))]
        missing = len(section.items) + section.unlisted - len(texts)
        cut = sum(text != section.items[number].text for number, text in texts.items())
        if missing or cut:
            counts = [f"{missing:,} left out"] * bool(missing) + [f"{cut} cut"] * bool(cut)
            left_out.append((section, f"- {section.title}: {', '.join(counts)}; {section.more}"))
    if left_out:
        named = [text for section, text in left_out if section.vital or not terse]
        rest = ["- More: waypost resume --budget 8000"] * (len(named) < len(left_out))
        lines += ["", "## Left out", *named, *rest]
    return "\n".join(lines)
