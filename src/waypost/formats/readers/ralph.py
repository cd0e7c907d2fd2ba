"""Reading Ralph's ``prd.json``: user stories, in a file that is replaced for each piece of work."""

from waypost.formats.doubts import Doubts
from waypost.formats.features.containers import entries_in
from waypost.formats.features.fields import Fields, scalar
from waypost.formats.features.items import read_goal, read_items
from waypost.formats.json_limits import check_sizes
from waypost.formats.plan import Plan
from waypost.formats.source import Source
from waypost.formats.spelling import fold_key
from waypost.util.errors import WaypostError

PLACES = ("prd.json", "ralph/prd.json", ".ralph/prd.json", "scripts/ralph/prd.json")


def recognises(source: Source) -> bool:
    data = source.json_or_none
    names = set(map(fold_key, data)) if isinstance(data, dict) else set()
    return "user_stories" in names or ("stories" in names and "features" not in names)


def read(source: Source) -> list[Plan]:
    data, doubts = source.json, Doubts(source.path)
    assert isinstance(data, dict)
    check_sizes(data, source.path)
    keys = [key for key in data if fold_key(key) in ("user_stories", "stories")]
    entries, extra = entries_in(data, keys, doubts)
    if entries and not any(entry.is_planned() or entry.given("id") for entry in entries):
        message = f"{source.path} is not a Ralph plan: its stories have no id, state or criteria."
        raise WaypostError("not_a_plan", message, 'Give each story "passes": false.')
    items = read_items(entries, doubts, has_known_scale=True)
    goal = read_goal(extra)
    plan = Plan("ralph", goal, items, extra, doubts.warnings(), replaceable=True)
    plan.id = _branch(extra).rpartition("/")[2]
    return [plan]


def _branch(fields: Fields) -> str:
    return next((scalar(fields[key]) for key in fields if fold_key(key) == "branch_name"), "")
