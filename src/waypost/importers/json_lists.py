"""Feature lists, which have no schema since models write them, and Ralph's ``prd.json``."""

from collections import Counter
from collections.abc import Iterator

from waypost.importers.json_fields import (
    Entry,
    Fields,
    prose,
    read_state,
    scalar,
    set_dependencies,
    set_priorities,
    take_optional,
)
from waypost.importers.json_input import check_sizes
from waypost.importers.model import STATUSES, Item, Plan, Warnings, fold_key
from waypost.importers.source import Reader, Source
from waypost.util.errors import WaypostError
from waypost.util.text import is_id, line, listing, slug

_LISTS = ("items", "tests", "test_cases", "tasks", "requirements", "entries")
_GROUPS = ("categories", "groups", "phases", "milestones", "epics", "modules", "sections")
_LIST_NAMES = {"features", "feature_list", "stories", "user_stories", *_LISTS, *_GROUPS}
_SHAPE = 'Write a list like [{"description": "A user can log in", "passes": false}].'

_CHILDREN = ("subtasks", "sub_tasks", "subfeatures", "sub_features", "children", "tasks", "items")


def _is_feature_list(source: Source) -> bool:
    """Any JSON that no other reader knows: with no schema, only reading it can tell."""
    return source.json_or_none is not None


def _read_feature_list(source: Source) -> list[Plan]:
    plan = parse_feature_list(source.json, source.path)
    plan.goal = plan.goal and f"Deliver every feature of {plan.goal}"
    return [plan]


def parse_feature_list(data: object, name: str) -> Plan:
    """The plan in a file's JSON value. ``name`` is what messages call the file."""
    warnings = Warnings(name)
    check_sizes(data, name)
    entries, extra = _find_entries(data, warnings)
    items = read_items(entries, warnings)
    plan = Plan("feature_list", read_goal(extra), items, extra, warnings.lines(), source=name)
    plan.partial = warnings.left_out
    return plan


FEATURE_LIST = Reader(("feature_list.json", "features.json"), _is_feature_list, _read_feature_list)


def _is_ralph(source: Source) -> bool:
    data = source.json_or_none
    names = set(map(fold_key, data)) if isinstance(data, dict) else set()
    return "user_stories" in names or ("stories" in names and "features" not in names)


def _read_ralph(source: Source) -> list[Plan]:
    data, warnings = source.json, Warnings(source.path)
    assert isinstance(data, dict)
    check_sizes(data, source.path)
    keys = [key for key in data if fold_key(key) in ("user_stories", "stories")]
    entries, extra = entries_in(data, keys, warnings)
    if entries and not any(entry.is_planned() or entry.given("id") for entry in entries):
        message = f"{source.path} is not a Ralph plan: its stories have no id, state or criteria."
        raise WaypostError("not_a_plan", message, 'Give each story "passes": false.')
    items = read_items(entries, warnings, has_known_scale=True)
    goal = read_goal(extra)
    plan = Plan("ralph", goal, items, extra, warnings.lines(), replaceable=True)
    plan.id, plan.partial = _branch(extra).rpartition("/")[2], warnings.left_out
    return [plan]


def _branch(fields: Fields) -> str:
    return next((scalar(fields[key]) for key in fields if fold_key(key) == "branch_name"), "")


RALPH = Reader(
    ("prd.json", "ralph/prd.json", ".ralph/prd.json", "scripts/ralph/prd.json"),
    _is_ralph,
    _read_ralph,
)


def _find_entries(data: object, warnings: Warnings) -> tuple[list[Entry], Fields]:
    """The entries in file order, and everything else that the file holds."""
    if isinstance(data, dict) and data.get("type") == "FeatureCollection":
        raise unrelated(warnings.name, "it looks like GeoJSON")
    search = _Search(warnings)
    if isinstance(data, list):
        search.members(data, "", None)
    elif isinstance(data, dict):
        search.document(data)
    else:
        raise unrelated(warnings.name, "it holds a single value")
    return search.entries, search.extra


def entries_in(fields: Fields, keys: list[str], warnings: Warnings) -> tuple[list[Entry], Fields]:
    """Like ``find``, for a format that says under which keys its entries are."""
    search = _Search(warnings)
    search.split(fields, keys, "", None)
    return search.entries, search.extra


def unrelated(name: str, cause: str) -> WaypostError:
    return WaypostError("not_a_plan", f"{name} is not a feature list: {cause}.", _SHAPE)


class _Search:
    def __init__(self, warnings: Warnings) -> None:
        self.warnings = warnings
        self.entries: list[Entry] = []
        self.extra: Fields = {}

    def document(self, fields: Fields) -> None:
        keys = _list_keys(fields) or [key for key in fields if _holds_work(fields[key])]
        if not keys:
            found = f"only {listing(list(fields))}" if fields else "nor anything else"
            raise unrelated(self.warnings.name, f"it has no list of features, {found}")
        self.split(fields, keys, "", None)

    def split(self, fields: Fields, keys: list[str], path: str, group: Entry | None) -> None:
        """Read what is under the given keys, and keep the other fields as they are."""
        wanted = set(keys)
        for key, value in fields.items():
            place = f"{path}.{key}" if path else key
            if key not in wanted:
                self.extra[place] = value
                if _holds_work(value):
                    self.warnings.add("these look like work too, but were only kept as data", place)
            elif isinstance(value, list):
                self.members(value, place, _named_group(key, place, group))
            elif isinstance(value, dict):
                self.keyed(key, value, place, group)
            else:
                raise unrelated(self.warnings.name, f"{line(place)} is not a list")

    def members(self, values: list[object], path: str, group: Entry | None) -> None:
        for index, value in enumerate(values):
            place = f"{path}[{index}]"
            if value is None or value == {}:
                self.warnings.add("empty entries were skipped", place)
            elif isinstance(value, list):
                self.members(value, place, group)
            elif not isinstance(value, dict):
                cause = f"{line(place)} is the bare value {line(prose(value), 60)!r}, not an object"
                if not any(Entry(fields, "").is_planned() for fields in _objects(values)):
                    raise unrelated(self.warnings.name, cause)
                self.warnings.leave_out(cause)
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
                raise unrelated(self.warnings.name, f"{line(place)} holds no list of features")
            self.split(fields, keys, place, _named_group(key, place, group))

    def heading(self, fields: Fields, place: str, key: str, outer: Entry | None) -> Entry | None:
        entry = Entry(fields, place)
        if entry.given("after") or entry.given("priority"):
            self.warnings.add("a group's priority and dependencies were not applied", place)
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


def read_items(
    entries: list[Entry], warnings: Warnings, has_known_scale: bool = False
) -> list[Item]:
    fault = "bad_entry" if any(entry.is_planned() for entry in entries) else "not_a_plan"

    def read(entry: Entry) -> tuple[Entry, str, Item]:
        return entry, _source_id(entry, warnings), _item(entry, warnings, fault)

    rows = warnings.each(list(_with_parts(entries)), read, "bad_entry")
    entries, ids, items = [r[0] for r in rows], [r[1] for r in rows], [r[2] for r in rows]
    _number_parts(entries, ids)
    _refuse_catalogue(items, entries, warnings.name)
    _set_identities(items, ids, warnings)
    _set_aliases(items, ids)
    item_of = dict(zip(entries, items, strict=True))
    for entry, item in item_of.items():
        if entry.parent:
            item.parent = item_of[entry.parent].identity
            if item_of[entry.parent].state == "dropped" and item.state != "done":
                item.state = "dropped"
    set_priorities(items, entries, warnings, has_known_scale)
    set_dependencies(items, entries, ids, warnings)
    return items


def _with_parts(entries: list[Entry]) -> Iterator[Entry]:
    """Each entry, and then the work that is nested in it."""
    for entry in entries:
        yield entry
        for key in [key for key in entry.rest if fold_key(key) in _CHILDREN]:
            values = entry.rest[key]
            if not (isinstance(values, list) and values and entry.is_named()):
                continue
            # A part with no state of its own has that of the whole.
            whole = Entry(entry.rest, entry.place, entry.group)
            parts = [
                Entry(value, f"{entry.place}.{key}[{index}]", whole)
                for index, value in enumerate(values)
                if isinstance(value, dict)
            ]
            if len(parts) == len(values) and all(part.is_named() for part in parts):
                del entry.rest[key]
                for part in parts:
                    part.parent = entry
                yield from _with_parts(parts)


def _number_parts(entries: list[Entry], ids: list[str]) -> None:
    """Parts are often numbered anew in each entry, so part 2 of 7 is ``7.2``."""
    uses, id_of = Counter(ids), dict(zip(entries, ids, strict=True))
    for index, entry in enumerate(entries):
        own = ids[index]
        if entry.parent and id_of[entry.parent] and own and (own.isdigit() or uses[own] > 1):
            ids[index] = id_of[entry] = f"{id_of[entry.parent]}.{own}"


def _source_id(entry: Entry, warnings: Warnings) -> str:
    entry.refuse_twins(warnings.name)
    source = entry.take_text("id")
    if not source and entry.given("id"):
        warnings.add("ids that are neither text nor a number were ignored", entry.place)
    return source


def _item(entry: Entry, warnings: Warnings, fault: str) -> Item:
    title, details = _texts(entry, warnings.name, fault)
    state, blocked = read_state(entry, warnings)
    accept = [text for value in entry.take_all("accept") for text in criteria(value)]
    for key, value in entry.rest.items():
        if value and isinstance(value, (dict, list)) and fold_key(key) in _CHILDREN:
            warnings.add("nested work was only kept as data", f"{entry.place}.{key}")
    if entry.group and "category" in entry.group.rest:
        entry.rest.setdefault("category", entry.group.rest["category"])
    # Sharing ``rest`` lets the later passes take the fields that they understand.
    item = Item("", "", title, details, accept, [], None, state, blocked, entry.rest)
    item.optional = take_optional(entry)
    return item


def _texts(entry: Entry, name: str, fault: str) -> tuple[str, str]:
    title = entry.take_text("title")
    details = [entry.rest.pop(key) for key, _ in entry.given("details")]
    parts = [text for value in details if (text := "\n".join(criteria(value))) and text != title]
    if not title and not parts:
        raise WaypostError(
            fault,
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


def _set_identities(items: list[Item], ids: list[str], warnings: Warnings) -> None:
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
            warnings.add("entries with a repeated id were told apart by title", source)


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
