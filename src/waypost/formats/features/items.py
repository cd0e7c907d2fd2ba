"""Turning the entries of a list with no schema into items, and its other fields into a goal."""

from collections import Counter

from waypost.formats.doubts import Doubts
from waypost.formats.features.containers import unrelated
from waypost.formats.features.fields import Entry, Fields, prose, scalar
from waypost.formats.features.order import set_dependencies, set_priorities
from waypost.formats.features.states import read_state
from waypost.formats.plan import Item
from waypost.formats.spelling import fold_key
from waypost.util.errors import WaypostError
from waypost.util.text import is_id, line, listing, slug

_CHILDREN = ("subtasks", "sub_tasks", "subfeatures", "sub_features", "children", "tasks", "items")


def read_items(entries: list[Entry], doubts: Doubts, has_known_scale: bool = False) -> list[Item]:
    ids = [_source_id(entry, doubts) for entry in entries]
    items = [_item(entry, doubts) for entry in entries]
    _refuse_catalogue(items, entries, doubts.name)
    _set_identities(items, ids, doubts)
    _set_aliases(items, ids)
    set_priorities(items, entries, doubts, has_known_scale)
    set_dependencies(items, entries, ids, doubts)
    return items


def _source_id(entry: Entry, doubts: Doubts) -> str:
    entry.refuse_twins(doubts.name)
    source = entry.take_text("id")
    if not source and entry.given("id"):
        doubts.add("ids that are neither text nor a number were ignored", entry.place)
    return source


def _item(entry: Entry, doubts: Doubts) -> Item:
    title, details = _texts(entry, doubts.name)
    state, blocked = read_state(entry, doubts)
    accept = [text for value in entry.take_all("accept") for text in criteria(value)]
    for key, value in entry.rest.items():
        if value and isinstance(value, (dict, list)) and fold_key(key) in _CHILDREN:
            doubts.add("nested work was only kept as data", f"{entry.place}.{key}")
    if entry.group and "category" in entry.group.rest:
        entry.rest.setdefault("category", entry.group.rest["category"])
    # Sharing ``rest`` lets the later passes take the fields that they understand.
    return Item("", "", title, details, accept, [], None, state, blocked, entry.rest)


def _texts(entry: Entry, name: str) -> tuple[str, str]:
    title = entry.take_text("title")
    details = [entry.rest.pop(key) for key, _ in entry.given("details")]
    parts = [text for value in details if (text := "\n".join(criteria(value))) and text != title]
    if not title and not parts:
        raise WaypostError(
            "bad_entry" if entry.is_planned() else "not_a_plan",
            f"{name}, {line(entry.place)} has no text under title, name or description. "
            f"Its fields are: {listing(list(entry.rest)) or 'none'}.",
            "Give it one, or check that this file is a feature list.",
        )
    return title_and_details(title, parts)


def title_and_details(title: str, parts: list[str]) -> tuple[str, str]:
    """A title is one line. Failing a title, the first line of the details is taken."""
    first, _, rest = (title or parts.pop(0)).partition("\n")
    return " ".join(first.split()), "\n\n".join(filter(None, [rest.strip(), *parts]))


def criteria(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [{key: child} for key, child in value.items()]
    return list(filter(None, map(prose, value if isinstance(value, list) else [value])))


def _refuse_catalogue(items: list[Item], entries: list[Entry], name: str) -> None:
    """A model's input columns go by the same file name: identifiers, with nothing to be done."""
    identifiers = all(item.title.isascii() and " " not in item.title for item in items)
    if items and identifiers and not any(entry.is_planned() for entry in entries):
        names = listing([item.title for item in items], 3)
        raise unrelated(name, f"it lists names ({names}) with no state, steps or priority")


def _set_identities(items: list[Item], ids: list[str], doubts: Doubts) -> None:
    counts = Counter(ids)
    taken = set(ids)
    seen: Counter[str] = Counter()
    for item, source in zip(items, ids, strict=True):
        if source and counts[source] == 1:
            item.identity = source
        else:
            # Position alone would swap two entries with one id when the file is reordered.
            stem = f"{source} {item.title}".strip()
            item.identity = _numbered(f"{stem}#", seen, taken)
    for source, count in counts.items():
        if source and count > 1:
            doubts.add("entries with a repeated id were told apart by title", source)


def _set_aliases(items: list[Item], ids: list[str]) -> None:
    taken = set(ids)
    given: set[str] = set()
    seen: Counter[str] = Counter()
    for item, source in zip(items, ids, strict=True):
        alias = source if is_id(source) else slug(source)
        # An id that is valid as written keeps its name, wherever in the file it is.
        if alias and (alias in given or (alias != source and alias in taken)):
            stem = f"{slug(alias)}-"
            seen.setdefault(stem, 1)
            alias = _numbered(stem, seen, taken)
        item.id = alias
        given.add(alias)
        taken.add(alias)


def _numbered(stem: str, seen: Counter[str], taken: set[str]) -> str:
    while True:
        seen[stem] += 1
        if (name := f"{stem}{seen[stem]}") not in taken:
            taken.add(name)
            return name


def read_goal(extra: Fields) -> str:
    texts: dict[str, str] = {}
    for path, value in extra.items():
        folder, _, key = path.rpartition(".")
        if fold_key(folder) in ("", "project"):
            texts[fold_key(key)] = scalar(value)
        if isinstance(value, dict) and fold_key(path) in ("project", "metadata", "meta"):
            texts = {fold_key(key): scalar(value[key]) for key in value} | texts
    names = ("project", "project_name", "app_name", "name", "title")
    aims = ("goal", "objective", "description", "project_description", "overview")
    parts = [next(filter(None, map(texts.get, keys)), "") for keys in (names, aims)]
    return ": ".join(filter(None, dict.fromkeys(parts)))
