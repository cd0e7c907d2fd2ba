"""Finding the features in a file, however they are wrapped and grouped."""

from collections.abc import Iterator

from waypost.formats.doubts import Doubts
from waypost.formats.features.fields import Entry, Fields, prose, scalar
from waypost.formats.spelling import fold_key
from waypost.formats.vocabulary import STATUSES
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing

_LISTS = ("items", "tests", "test_cases", "tasks", "requirements", "entries")
_GROUPS = ("categories", "groups", "phases", "milestones", "epics", "modules", "sections")
_LIST_NAMES = {"features", "feature_list", "stories", "user_stories", *_LISTS, *_GROUPS}
_SHAPE = 'Write a list like [{"description": "A user can log in", "passes": false}].'


def find(data: object, doubts: Doubts) -> tuple[list[Entry], Fields]:
    """The entries in file order, and everything else that the file holds."""
    if isinstance(data, dict) and data.get("type") == "FeatureCollection":
        raise unrelated(doubts.name, "it looks like GeoJSON")
    search = _Search(doubts)
    if isinstance(data, list):
        search.members(data, "", None)
    elif isinstance(data, dict):
        search.document(data)
    else:
        raise unrelated(doubts.name, "it holds a single value")
    return search.entries, search.extra


def entries_in(fields: Fields, keys: list[str], doubts: Doubts) -> tuple[list[Entry], Fields]:
    """Like ``find``, for a format that says under which keys its entries are."""
    search = _Search(doubts)
    search.split(fields, keys, "", None)
    return search.entries, search.extra


def unrelated(name: str, cause: str) -> WaypostError:
    return WaypostError("not_a_plan", f"{name} is not a feature list: {cause}.", _SHAPE)


class _Search:
    def __init__(self, doubts: Doubts) -> None:
        self.doubts = doubts
        self.entries: list[Entry] = []
        self.extra: Fields = {}

    def document(self, fields: Fields) -> None:
        keys = _list_keys(fields) or [key for key in fields if _holds_work(fields[key])]
        if not keys:
            found = f"only {listing(list(fields))}" if fields else "nor anything else"
            raise unrelated(self.doubts.name, f"it has no list of features, {found}")
        self.split(fields, keys, "", None)

    def split(self, fields: Fields, keys: list[str], path: str, group: Entry | None) -> None:
        """Read what is under the given keys, and keep the other fields as they are."""
        wanted = set(keys)
        for key, value in fields.items():
            place = f"{path}.{key}" if path else key
            if key not in wanted:
                self.extra[place] = value
                if _holds_work(value):
                    self.doubts.add("these look like work too, but were only kept as data", place)
            elif isinstance(value, list):
                self.members(value, place, _named_group(key, place, group))
            elif isinstance(value, dict):
                self.keyed(key, value, place, group)
            else:
                raise unrelated(self.doubts.name, f"{line(place)} is not a list")

    def members(self, values: list[object], path: str, group: Entry | None) -> None:
        for index, value in enumerate(values):
            place = f"{path}[{index}]"
            if value is None or value == {}:
                self.doubts.add("empty entries were skipped", place)
            elif isinstance(value, list):
                self.members(value, place, group)
            elif not isinstance(value, dict):
                cause = f"{line(place)} is the bare value {line(prose(value), 60)!r}, not an object"
                if any(Entry(one, "").is_planned() for one in _objects(values)):
                    hint = "Remove it, or give it a description."
                    raise WaypostError("bad_entry", f"{self.doubts.name}, {cause}.", hint)
                raise unrelated(self.doubts.name, cause)
            elif keys := _member_keys(value):
                self.split(value, keys, place, self.heading(value, place, "", group))
            else:
                self.entries.append(Entry(value, place, group))

    def keyed(self, key: str, fields: Fields, place: str, group: Entry | None) -> None:
        """An object under a key: a group, one feature under its id, or a table of either."""
        entry = Entry(fields, place, group)
        if keys := _member_keys(fields):
            self.split(fields, keys, place, self.heading(fields, place, key, group))
        elif _is_feature(entry) and not _is_list_name(key):
            meaning = "id" if entry.is_named() else "title"
            labelled = fields if entry.given(meaning) else {**fields, meaning: key}
            self.entries.append(Entry(labelled, place, group))
        else:
            keys = [name for name in fields if isinstance(fields[name], (dict, list))]
            if fields and (not keys or (_is_feature(entry) and not _holds_work(fields))):
                raise unrelated(self.doubts.name, f"{line(place)} holds no list of features")
            self.split(fields, keys, place, _named_group(key, place, group))

    def heading(self, fields: Fields, place: str, key: str, outer: Entry | None) -> Entry | None:
        entry = Entry(fields, place)
        if entry.given("after") or entry.given("priority"):
            self.doubts.add("a group's priority and dependencies were not applied", place)
        category = [fields[name] for name in fields if fold_key(name) == "category"]
        labels = [*category, *(value for _, value in entry.given("title") + entry.given("id"))]
        label = next(filter(None, map(scalar, labels)), key)
        group = _named_group(label, place, outer)
        states = dict(entry.given("status") + entry.given("passes"))
        return Entry({**(group.rest if group else {}), **states}, place) if states else group


def _named_group(label: str, place: str, outer: Entry | None) -> Entry | None:
    """What a group passes on: its name, and its state if it is named like ``completed``."""
    name = fold_key(label)
    if not name or name in _LIST_NAMES:
        return outer
    fields = {**(outer.rest if outer else {}), "category": label}
    if (word := name.removesuffix("_features")) in STATUSES:
        fields["status"] = word
    return Entry(fields, place)


def _is_list_name(key: str) -> bool:
    return fold_key(key) in _LIST_NAMES


def _list_keys(fields: Fields) -> list[str]:
    """The keys of a whole file under which its features are."""
    names = {key: fold_key(key) for key in fields}
    keys = [
        key
        for key, name in names.items()
        if name in ("features", "feature_list")
        or (name.endswith("_features") and _holds_work(fields[key]))
    ]
    if keys:
        return keys
    usual = [key for key, name in names.items() if name in (*_LISTS, *_GROUPS)]
    if any(map(_holds_work, fields.values())):
        return []
    return [key for key in usual if fields[key] == [] or any(_objects(fields[key]))]


def _member_keys(fields: Fields) -> list[str]:
    """The keys under which a group has its members. A feature has none."""
    keys = []
    for key, value in fields.items():
        if _is_list_name(key) and (value == [] or any(_objects(value))):
            if fold_key(key) == "features":
                if value or not Entry(fields, "").given("passes"):
                    keys.append(key)
            # A feature may list its own tests or tasks, and is then still the unit of work.
            elif value and not Entry(fields, "").is_planned():
                keys += [key] if _holds_work(value) else []
    return keys


def _objects(value: object) -> Iterator[Fields]:
    """The objects directly in a list, or in an object and its lists."""
    if isinstance(value, list):
        yield from (child for child in value if isinstance(child, dict))
    elif isinstance(value, dict):
        for child in value.values():
            yield from [child] if isinstance(child, dict) else _objects(child)


def _is_feature(entry: Entry) -> bool:
    states = entry.given("passes") + entry.given("status")
    return entry.is_named() or any(not isinstance(value, (dict, list)) for _, value in states)


def _holds_work(value: object) -> bool:
    if isinstance(value, dict):
        entry = Entry(value, "")
        # Counters and legends use the same words, but have no title or no state of their own.
        stated = entry.given("passes") or ("details" in entry.keys and entry.given("status"))
        return bool(entry.is_named() and stated) or any(map(_holds_work, value.values()))
    entries = (Entry(fields, "") for fields in _objects(value))
    return any(
        (entry.is_named() and entry.is_planned()) or _member_keys(entry.rest) for entry in entries
    )
