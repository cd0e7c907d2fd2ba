"""A page, and how its text is read: a heading, a list of fields, and a body."""

import re
from collections.abc import Iterator

from msgspec import Struct

_FIELD = r"(?i)\s*(?:[-*+]\s+)?\**(summary|tags|capabilities|updated)\**\s*[:\uff1a]\**(.*)"
_FENCE = r"\s*(?:[-*+]\s+|\d+[.)]\s+)?(`{3,}(?=[^`]*$)|~{3,})(.*)"
VOCABULARY = "_capabilities.md"


class Page(Struct):
    path: str
    """Inside the wiki, with forward slashes."""
    text: str
    title: str
    fields: dict[str, str]

    @property
    def id(self) -> str:
        return self.path[:-3]

    @property
    def category(self) -> str:
        return self.path.partition("/")[0] if "/" in self.path else ""

    @property
    def summary(self) -> str:
        return self.fields.get("summary", "")

    @property
    def is_special(self) -> bool:
        """About the wiki itself, like the vocabulary."""
        return self.path.rpartition("/")[2].startswith("_")

    @property
    def is_retired(self) -> bool:
        marked = "[retired]" in f"{self.title} {self.summary}".lower()
        return marked or "retired" in self.values("tags")

    @property
    def domains(self) -> set[str]:
        return {tag[7:].strip() for tag in self.values("tags") if tag.startswith("domain:")} - {""}

    def values(self, name: str) -> list[str]:
        listed = self.fields.get(name, "").lower().replace("\uff0c", ",").split(",")
        return list(filter(None, (value.strip(" \t[]`\"'") for value in listed)))

    def links(self) -> list[str]:
        """The targets of ``[[target#section|label]]``. In code, those brackets are no link."""
        prose = re.sub(r"`[^`\n]+`", "", "\n".join(_unfenced(self.text)))
        found = re.findall(r"\[\[([^\[\]\n]+)\]\]", prose)
        return list(filter(None, (re.split(r"\\?[|#]", link)[0].strip() for link in found)))

    def body(self) -> list[str]:
        rows = self.text.split("\n")
        return rows[_head(rows) :]


def parse(path: str, text: str) -> Page:
    rows = list(_unfenced(text))
    head = _head(text.split("\n"))
    fields: dict[str, str] = {}
    for number, row in enumerate(rows):
        is_code = number >= head and row.startswith(("    ", "\t"))
        if not is_code and (field := re.match(_FIELD, row)):
            fields.setdefault(field[1].lower(), field[2].strip())
    headings = (row.strip()[2:].strip() for row in rows[:40] if row.lstrip().startswith("# "))
    return Page(path, text, next(headings, "") or path.rpartition("/")[2][:-3], fields)


def _unfenced(text: str) -> Iterator[str]:
    """The rows outside code fences. A fence that is never closed runs to the end."""
    fence = ""
    for row in text.split("\n"):
        mark = re.match(_FENCE, row)
        if fence:
            if mark and mark[1].startswith(fence) and not mark[2].strip():
                fence = ""
        elif mark:
            fence = mark[1]
        else:
            yield row


def with_fields(text: str, fields: dict[str, str]) -> str:
    """The same text with these fields set, and all else as its author left it."""
    rows = text.split("\n")
    for name, value in fields.items():
        matches = (re.match(_FIELD, row) for row in rows[: _head(rows)])
        places = {field[1].lower(): (n, field) for n, field in enumerate(matches) if field}
        if name in places:
            number, field = places[name]
            rows[number] = f"{rows[number][: field.start(2)]} {value}"
        elif places:
            rows.insert(max(number for number, _ in places.values()) + 1, f"- {name}: {value}")
        elif rows[0].startswith("# "):
            rows[1:1] = ["", f"- {name}: {value}"]
        else:
            rows[:0] = [f"- {name}: {value}", ""]
    return "\n".join(rows)


def slug(title: str) -> str:
    """A file name that is safe everywhere. Letters of any script are kept."""
    from unicodedata import normalize

    name = "-".join(re.findall(r"[^\W_]+", normalize("NFKC", title).lower()))
    name = name.encode()[:120].decode(errors="ignore").strip("-") or "page"
    return f"{name}-page" if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name) else name


def one_line(text: str) -> str:
    return " ".join(text.split())


def _head(rows: list[str]) -> int:
    """How many rows the title and the fields take."""
    titled = False
    for number, row in enumerate(rows):
        if row.startswith("# ") and not titled:
            titled = True
        elif row.strip() not in ("", "---") and not re.match(_FIELD, row):
            return number
    return len(rows)
