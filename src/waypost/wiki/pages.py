"""A page's text, and its file, which is found, read and saved without ever leaving the folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from waypost.store.paths import STATE, Paths, git_tracks, publish_file
from waypost.util.errors import WaypostError, enforce_limit
from waypost.util.files import names_in, read_user_text
from waypost.wiki.mirror import Mirror

_FIELD = r"(?i)\s*(?:[-*+]\s+)?\**(summary|tags|capabilities|updated)\**\s*[:\uff1a]\**(.*)"
_FENCE = r"\s*(?:[-*+]\s+|\d+[.)]\s+)?(`{3,}(?=[^`]*$)|~{3,})(.*)"
VOCABULARY = "_capabilities.md"

_KEPT_LOCAL = b"# Delete this file to commit the wiki.\n*\n"
PAGE_BYTES = 2_000_000
Troubles = dict[str, str]
"""For each path that could not be read, the reason."""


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


def location(paths: Paths, path: str = "") -> str:
    root = paths.lasting_root
    return os.path.join(root, STATE, "wiki", *filter(None, path.split("/")))


def shown(path: str) -> str:
    """A page's path from the workspace's root."""
    return f"{STATE}/wiki/{path}"


def scan(paths: Paths) -> tuple[dict[str, os.stat_result], Troubles]:
    found: dict[str, os.stat_result] = {}
    troubles: Troubles = {}
    if os.path.islink(location(paths)) or _came_linked(paths):
        return found, {"": _linked("").message}
    (mirror := Mirror(paths)).bring_back()
    folders = [""]
    for folder in folders:
        try:
            with os.scandir(location(paths, folder)) as entries:
                for entry in entries:
                    path, is_page = folder + entry.name, entry.name.lower().endswith(".md")
                    if entry.name.startswith("."):
                        continue
                    if not path.isprintable() and (safe := _spelled(path)) != path:
                        troubles[safe] = f"The name of {shown(safe)} is not UTF-8. Rename it."
                    elif entry.is_symlink():
                        troubles[path] = _linked(path).message
                    elif entry.is_dir():
                        folders.append(f"{path}/")
                    elif is_page and entry.is_file():
                        with suppress(FileNotFoundError):
                            found[path] = entry.stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            troubles[folder] = f"{shown(folder)} cannot be read: {error.strerror}."
    mirror.match(found := dict(sorted(found.items())))
    return found, troubles


def read(paths: Paths, path: str) -> Page:
    file = unlinked(paths, path)
    enforce_limit(shown(path), os.path.getsize(file), PAGE_BYTES, "Split the page.")
    try:
        return parse(path, read_user_text(file))
    except WaypostError as error:
        if error.code != "empty_file":
            raise
        return parse(path, "")


def read_all(paths: Paths) -> tuple[list[Page], Troubles]:
    found, troubles = scan(paths)
    pages = []
    for path in found:
        try:
            pages.append(read(paths, path))
        except (WaypostError, OSError) as error:
            troubles[path] = _spelled(str(error))
    return pages, troubles


def save(paths: Paths, path: str, text: str, in_loop: bool = False) -> Page:
    data = f"{text.rstrip()}\n".encode()
    enforce_limit(shown(path), len(data), PAGE_BYTES, "Split the page.")
    file, mirror = unlinked(paths, path), Mirror(paths)
    mirror.bring_back()
    is_first = not names_in(location(paths))  # the sandbox makes the folder, to be able to open it
    os.makedirs(os.path.dirname(file), exist_ok=True)
    if is_first and (paths.origin or in_loop):  # a job leaves nothing in the person's `git status`
        publish_file(paths, location(paths, ".gitignore"), [_KEPT_LOCAL])
    publish_file(paths, file, [data])
    mirror.add(path)
    return parse(path, data.decode())


def unlinked(paths: Paths, path: str) -> str:
    """A page's file. A link that came with a clone could point at any of the user's files."""
    if _came_linked(paths):
        raise _linked("")
    steps = path.split("/")
    for count in range(len(steps) + 1):
        if os.path.islink(location(paths, part := "/".join(steps[:count]))):
            raise _linked(part)
    return location(paths, path)


def _came_linked(paths: Paths) -> bool:
    """Whether the folder above is a link that git brought, and not one that the user made."""
    if not os.path.islink(state := os.path.dirname(location(paths))):
        return False

    return git_tracks(os.path.dirname(state), "wiki")


def _linked(path: str) -> WaypostError:
    message = f"{shown(path)} is a symbolic link, which the wiki does not follow."
    return WaypostError("wiki_link", message, "Put the file or folder itself there.")


def _spelled(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
