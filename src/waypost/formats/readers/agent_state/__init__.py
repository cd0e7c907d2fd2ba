"""The audit harness's ``.agent/`` folder, or one of its files on its own."""

import os
import re
from unicodedata import normalize

from waypost.formats.doubts import Doubts
from waypost.formats.entries import Entry
from waypost.formats.paths import Paths
from waypost.formats.plan import Item, Plan, ref
from waypost.formats.readers.agent_state.evidence import Evidence
from waypost.formats.readers.agent_state.logs import Frictions, Runs
from waypost.formats.readers.agent_state.pages import Live, Sections, entries
from waypost.formats.source import Source
from waypost.formats.state_folder import Folder
from waypost.formats.strict_json import parse_json
from waypost.plan import steering
from waypost.records.base import Record
from waypost.records.memory import Note, NoteKind
from waypost.records.runs import Reported
from waypost.util.errors import TEXT_BYTES, WaypostError
from waypost.util.text import clip, digest_of, line

PLACES = (".agent", "claims.json", "runs.jsonl")

_FILES = {
    "agent_run": "runs.jsonl",
    "claims": "claims.json",
    "artifacts": "artifacts.json",
    "friction": "friction.jsonl",
    "evidence_relation": "evidence_relations.jsonl",
}
_SCHEMA = re.compile(rf'(?i)"schema[_ -]?version"\s*:\s*"\s*({"|".join(_FILES)})\.v\d')
_PAGES = ("live.md", "decisions.md", "known_failures.md")
_REPORTED = {
    "commands run": "commands",
    "tests verification": "tests",
    "failures blockers": "failures",
    "claims touched": "claims",
    "artifacts produced": "artifacts",
    "next actions": "next_actions",
}
_MAIL = ("user updates", "interrupts corrections")
_MARKED_OLD = re.compile(r"(?is)~~.*~~|\W*(superseded|retracted|retired|obsolete)\s*[]):*].*")


def recognises(source: Source) -> bool:
    if not source.is_folder:
        parent = Source(os.path.dirname(os.path.abspath(source.path)))
        is_page = source.name.lower() in _PAGES and parent.name.lower() == ".agent"
        return bool(_standard_name(source)) or (is_page and recognises(parent))
    # Under another name it takes more: a project with a claims.json is not such a folder.
    folder, is_named = Folder(source.path, Doubts("")), source.name.lower() == ".agent"
    if is_named and _is_successor(folder):
        return True
    names = [folder.find(name) for name in _FILES.values()]
    has_live = bool(re.search(r"(?im)^##\s+agent status", folder.prose(folder.find("live.md"))))
    if not (is_named or has_live):
        return False
    return (is_named and has_live) or any(_SCHEMA.search(folder.prose(name)) for name in names)


def _standard_name(file: Source) -> str:
    """What the harness calls a file like this one."""
    if file.text.lstrip().startswith("{") and (schema := _SCHEMA.search(file.text)):
        return _FILES[schema[1].lower()]
    name, value = file.name.lower(), file.json_or_none
    # A namesake is taken too, so that its refusal can say what is wrong with it.
    has_claims = isinstance(value, dict) and "claims" in value
    return name if name == "runs.jsonl" or (name == "claims.json" and has_claims) else ""


def _is_successor(folder: Folder) -> bool:
    companions = ("retrieval.jsonl", "policy.json", "checkpoint.json", "views")
    return bool(folder.find("ledger.jsonl")) and any(map(folder.find, companions))


def read(source: Source) -> list[Plan]:
    path = source.path if source.is_folder else os.path.dirname(source.path) or "."
    project = os.path.abspath(path)
    # One file of a folder does not say what the others have disproved, so all are read.
    if source.is_folder or (Source(path).name.lower() == ".agent" and recognises(Source(path))):
        folder = Folder(path, Doubts(path))
        names = {name: folder.find(name) for name in (*_FILES.values(), *_PAGES)}
        if _is_successor(folder):
            _note_successor(folder, any(names[name] for name in _FILES.values()))
        plan = Plan("audit_harness", source=path, project=os.path.dirname(project))
    else:
        folder = Folder(path, Doubts(source.path), only=source.name)
        names = {_standard_name(source): source.name}
        plan = Plan("audit_harness", project=project)
        plan.home = "mission" if "runs.jsonl" in names else "beside"
    _Reader(folder, names, plan).read()
    return [plan]


def _note_successor(folder: Folder, has_earlier_files: bool) -> None:
    what = "ledger.jsonl is from the harness's later, hash-chained format, which is not read"
    if not has_earlier_files:
        hint = "Waypost reads the earlier one, which has claims.json and runs.jsonl."
        raise WaypostError("other_format", f"{folder.path}: {what}.", hint)
    folder.doubts.add(f"{what}, so what was imported may be out of date")


class _Reader:
    def __init__(self, folder: Folder, names: dict[str, str], plan: Plan) -> None:
        self._folder, self._names, self._plan = folder, names, plan
        self._doubts = folder.doubts
        self._records: dict[str, Record] = {}
        self._runs = Runs(self._records, self._doubts)

    def read(self) -> None:
        folder, plan = self._folder, self._plan
        self._read_records()
        live = Live(folder).sections(self._names.get("live.md", ""))
        self._read_position(live)
        self._read_mail(live)
        self._read_log("decisions.md", "decision", live.get("decisions made this run", []))
        self._read_log("known_failures.md", "dead-end", [])
        structured = {self._names.get(name) for name in _FILES.values()}
        for name in folder.files():
            if name.lower().endswith((".md", ".txt")) and name not in structured:
                folder.kept[f".agent/{name.lower()}"] = folder.prose(name)
            elif name not in structured and not name.lower().startswith("mission_index."):
                self._doubts.add("not part of the format, and not read", name)
        # A page that a crash emptied, or that cannot be read, has withdrawn nothing.
        pages = (page for page in _PAGES if self._names.get(page))
        plan.partial = not all(folder.kept.get(f".agent/{name}") for name in pages)
        plan.records = {key.removeprefix(ref("")): one for key, one in self._records.items()}
        plan.texts, plan.warnings = folder.kept, self._doubts.warnings()

    def _read_records(self) -> None:
        project = self._plan.project
        evidence = Evidence(self._records, Paths(project, project, self._doubts), self._doubts)
        self._folder.each_row(self._names.get("runs.jsonl", ""), self._runs.read)
        lists = {"claims.json": evidence.read_claims, "artifacts.json": evidence.read_artifacts}
        for standard, read_list in lists.items():
            if not (name := self._names.get(standard, "")):
                continue
            if not (text := self._folder.text(name)):
                self._doubts.add("empty", name)
                continue
            file = Entry(parse_json(text, self._folder.full(name)), self._folder.full(name))
            read_list(file)
            self._plan.extra |= {standard: file.rest()} if file.rest() else {}
        frictions = Frictions(self._records, self._doubts)
        self._folder.each_row(self._names.get("friction.jsonl", ""), frictions.read)
        relations = self._names.get("evidence_relations.jsonl", "")
        self._folder.each_row(relations, evidence.read_relation)
        evidence.settle()

    def _read_position(self, live: Sections) -> None:
        """The goal, the constraints and what comes next: from live.md, else from the runs."""
        runs, plan = self._runs, self._plan
        goals = (run.goal for run in reversed(runs.all) if run.goal)
        plan.goal = "\n".join(live.get("current goal", [])) or next(goals, "")
        plan.goal = plan.goal or f"Carry on the work in {os.path.basename(plan.project)}"
        for text in live.get("constraints", []) if live else runs.constraints:
            self._note("constraint", text)
        closed = runs.last_closed.reported if runs.last_closed else None
        ahead = live.get("next actions") or (closed.next_actions if closed else [])
        for text in dict.fromkeys(ahead):
            if not self._is_directive(text):
                title, _, details = text.partition("\n")
                box = re.match(r"\[([ xX])\]\s+", title)
                title = title[box.end() :] if box else title
                item = Item(f"next:{title}", title=title, details=details)
                item.state = "done" if box and box[1] != " " else "open"
                plan.items.append(item)
        plan.items = list({item.identity: item for item in plan.items}.values())
        # A run that is still open has its account only in live.md.
        run = runs.current
        if run and (run is runs.all[-1] or f"Run ID: {run.id}" in live.get("agent status", [])):
            said = run.reported or Reported()
            for title, field in _REPORTED.items():
                texts = live.get(title, [])
                setattr(said, field, [text for text in texts if not self._is_directive(text)])
            run.reported = said
            if observed := live.get("friction observed"):
                run.extra["friction_observed"] = observed

    def _read_mail(self, live: Sections) -> None:
        for text in (text for title in _MAIL for text in live.get(title, [])):
            self._note("finding", text, "It was among the user's updates in the imported live.md.")
        for text in live.get("agent questions", []):
            self._note("question", text)

    def _is_directive(self, text: str) -> bool:
        if is_directive := bool(steering.parse(text).directive):
            self._doubts.add("old steering takes no effect, and was only kept as text", line(text))
        return is_directive

    def _read_log(self, name: str, kind: NoteKind, unsaved: list[str]) -> None:
        run, section = "", ""
        for heading, text in entries(self._folder.prose(self._names.get(name, "")), wrapped=True):
            run, section = run if heading == section else "", heading
            if found := re.fullmatch(r"(?i)run id:\s*`?(.*?)`?", text):
                run = found[1]
            else:
                origin = {"heading": heading} | ({"run_id": run} if run else {})
                self._note(kind, text).extra.update(origin)
        for text in unsaved:
            self._note(kind, text)

    def _note(self, kind: NoteKind, text: str, because: str = "") -> Note:
        """The note with these words. It lasts only as long as the files hold them."""
        identity = f"{kind}:{digest_of(*normalize('NFC', text).split())}"
        note = Note(kind=kind, text=clip(text, TEXT_BYTES), because=because)
        note.extra = {"format": self._plan.format}
        if kind in ("finding", "constraint") and self._is_directive(text):
            return note
        if old := _MARKED_OLD.fullmatch(text):
            note.void = "retracted" if (old[1] or "").lower() == "retracted" else "superseded"
        self._plan.fleeting.append(identity)
        self._records[ref(identity)] = note
        return note
