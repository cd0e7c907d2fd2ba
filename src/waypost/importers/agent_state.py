"""The audit harness's ``.agent/`` folder, or one of its files on its own.

Until they are stored, records have references for keys, such as ``ref("claim:retry")``.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import get_args
from unicodedata import normalize

from waypost.importers.json_input import JsonObject, parse_json, refuse_conflict
from waypost.importers.model import Item, Plan, Warnings, fold_word, ref
from waypost.importers.source import Folder, ProjectPaths, Reader, Source, require_schema
from waypost.memory import friction, relations, runs
from waypost.plan import steering
from waypost.records.base import Invalidation, Record
from waypost.records.memory import (
    Artifact,
    AuthorStatus,
    Category,
    Claim,
    Friction,
    Note,
    NoteKind,
    Relation,
    Revision,
    Settlement,
    Severity,
    Verb,
)
from waypost.records.runs import Reported, Run
from waypost.util.errors import TEXT_BYTES, WaypostError
from waypost.util.text import clip, digest_of, line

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

_STATUSES: dict[str, AuthorStatus] = {word: word for word in get_args(AuthorStatus)}
_VERBS: dict[str, Verb] = {word: word for word in get_args(Verb)}
_WITHDRAWN = ("broken", "stale", "removed")

_CATEGORIES: dict[str, Category] = {word: word for word in get_args(Category)}
_SEVERITIES: dict[str, Severity] = {word: word for word in get_args(Severity)}

Sections = dict[str, list[str]]

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_BULLET = re.compile(r"(?:[-*+•]|\d{1,3}[.)])(?:\s+|$)")
_RULE = re.compile(r"[-=*_\s]*")
_PLACEHOLDER = re.compile(
    r"(?i)none( recorded)?( yet)?\.?|no durable \w+ recorded yet\.?"
    r"|add (updates|constraints|corrections|the active goal) here\.?|add steering here\..*"
)
_MARKER = re.compile(
    r"(?i)(?:`?mission-harness\.live-archive\.v1`?:|compacted history archived at)"
    r"\s*`?([^`]+?)`?\.?"
)


def _is_agent_state(source: Source) -> bool:
    if not source.is_folder:
        parent = Source(os.path.dirname(os.path.abspath(source.path)))
        is_page = source.name.lower() in _PAGES and parent.name.lower() == ".agent"
        return bool(_standard_name(source)) or (is_page and _is_agent_state(parent))
    # Under another name it takes more: a project with a claims.json is not such a folder.
    folder, is_named = Folder(source.path, Warnings("")), source.name.lower() == ".agent"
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


def _read_agent_state(source: Source) -> list[Plan]:
    path = source.path if source.is_folder else os.path.dirname(source.path) or "."
    project = os.path.abspath(path)
    # One file of a folder does not say what the others have disproved, so all are read.
    if source.is_folder or (
        Source(path).name.lower() == ".agent" and _is_agent_state(Source(path))
    ):
        folder = Folder(path, Warnings(path))
        names = {name: folder.find(name) for name in (*_FILES.values(), *_PAGES)}
        if _is_successor(folder):
            _note_successor(folder, any(names[name] for name in _FILES.values()))
        plan = Plan("audit_harness", source=path, project=os.path.dirname(project))
    else:
        folder = Folder(path, Warnings(source.path), only=source.name)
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
    folder.warnings.add(f"{what}, so what was imported may be out of date")


class _Reader:
    def __init__(self, folder: Folder, names: dict[str, str], plan: Plan) -> None:
        self._folder, self._names, self._plan = folder, names, plan
        self._warnings = folder.warnings
        self._records: dict[str, Record] = {}
        self._runs = Runs(self._records, self._warnings)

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
                self._warnings.add("not part of the format, and not read", name)
        # A page that a crash emptied, or that cannot be read, has withdrawn nothing.
        pages = (page for page in _PAGES if self._names.get(page))
        plan.partial = not all(folder.kept.get(f".agent/{name}") for name in pages)
        plan.records = {key.removeprefix(ref("")): record for key, record in self._records.items()}
        plan.texts, plan.warnings = folder.kept, self._warnings.lines()

    def _read_records(self) -> None:
        project = self._plan.project
        evidence = Evidence(
            self._records, ProjectPaths(project, project, self._warnings), self._warnings
        )
        self._folder.each_row(self._names.get("runs.jsonl", ""), self._runs.read)
        lists = {"claims.json": evidence.read_claims, "artifacts.json": evidence.read_artifacts}
        for standard, read_list in lists.items():
            if not (name := self._names.get(standard, "")):
                continue
            if not (text := self._folder.text(name)):
                self._warnings.add("empty", name)
                continue
            file = JsonObject(parse_json(text, self._folder.full(name)), self._folder.full(name))
            read_list(file)
            self._plan.extra |= {standard: file.rest()} if file.rest() else {}
        frictions = Frictions(self._records, self._warnings)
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
            self._warnings.add(
                "old steering takes no effect, and was only kept as text", line(text)
            )
        return is_directive

    def _read_log(self, name: str, kind: NoteKind, unsaved: list[str]) -> None:
        run, section = "", ""
        for heading, text in _page_entries(
            self._folder.prose(self._names.get(name, "")), wrapped=True
        ):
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


AGENT_STATE = Reader((".agent", "claims.json", "runs.jsonl"), _is_agent_state, _read_agent_state)


class Evidence:
    def __init__(self, records: dict[str, Record], paths: ProjectPaths, warnings: Warnings) -> None:
        self._records = records
        self._paths = paths
        self._warnings = warnings
        self._revisions: dict[str, tuple[Claim, int]] = {}

    def read_claims(self, file: JsonObject) -> None:
        require_schema(file, "claims.v1", "claims.v2")
        histories: dict[str, list[tuple[float, JsonObject]]] = {}
        for entry in _listed(file, "claims"):
            history = histories.setdefault(entry.required("id"), [])
            history.append((entry.number("revision") or len(history) + 1, entry))
        for name, history in histories.items():
            claim = Claim(key=ref(f"claim:{name}"), id=name)
            if [number for number, _ in history] != list(range(1, len(history) + 1)):
                self._warnings.add("revisions are not 1, 2, 3..., and were put in order", name)
            for number, entry in sorted(history, key=lambda pair: pair[0]):
                alias = entry.text("revision_id") or f"{name}:r{number:.0f}"
                claim.revisions.append(self._revision(entry, name))
                if rest := entry.rest():
                    claim.extra[f"r{len(claim.revisions)}"] = rest
                self._revisions[alias] = claim, len(claim.revisions)
            self._records[claim.key] = claim

    def _revision(self, entry: JsonObject, name: str) -> Revision:
        word = fold_word(str(entry.peek("status") or ""))
        if word not in _STATUSES:
            self._warnings.add(
                "unknown claim status, read as proposed", f"{name} ({word or 'none'})"
            )
        checked = entry.text("last_checked_at")
        revision = Revision(
            at=entry.text("timestamp") or checked,
            by="import",
            run=self._run(entry),
            text=entry.required("claim"),
            status=_STATUSES.get(word, "proposed"),
            source_path=self._paths.local(entry.text("source_path")),
            source_kind=entry.text("source_kind"),
            command=entry.text("verification_command"),
            last_checked_at=checked,
            confidence=entry.text("confidence"),
            notes=entry.text("notes"),
            relations=[ref(f"relation:{text}") for text in entry.texts("evidence_relation_ids")],
        )
        entry.take("supersedes_revision_id")
        if word in _STATUSES:
            entry.take("status")
        if not revision.source_path and entry.peek("source_path"):
            entry.put_back("source_path")
        return revision

    def read_artifacts(self, file: JsonObject) -> None:
        require_schema(file, "artifacts.v1")
        entries: dict[str, JsonObject] = {}
        for entry in _listed(file, "artifacts"):
            name, written = entry.required("id"), entry.required("path")
            artifact = Artifact(
                key=ref(f"artifact:{name}"),
                id=name,
                path=self._paths.local(written),
                type=entry.text("kind") or "file",
                description=entry.text("description"),
                command=entry.text("verification_command"),
                run=self._run(entry),
            )
            if not artifact.path:
                artifact.description = f"{written}: {artifact.description}".removesuffix(": ")
            artifact.notes = entry.text("notes")
            artifact.extra = entry.rest()
            if isinstance(earlier := self._records.get(artifact.key), Artifact):
                self._warnings.add("an artifact's id repeats, and its last entry counts", name)
                history = earlier.extra.get("history")
                history = history if isinstance(history, list) else []
                history.append(entries[name].written)
                artifact.extra["history"] = history
            self._records[artifact.key], entries[name] = artifact, entry

    def read_relation(self, entry: JsonObject) -> None:
        require_schema(entry, "evidence_relation.v1")
        name = entry.required("id")
        if ref(f"relation:{name}") in self._records:
            raise entry.fault(f"the id {name} is already in use")
        if (verb := entry.word("relation")) not in _VERBS:
            raise entry.fault(f"there is no relation {verb!r}")
        source, target = self._end(entry.part("source")), self._end(entry.part("target"))
        if source.id == target.id and source.record is target.record:
            raise entry.fault(f"it relates {source.id} to itself")
        relation = Relation(key=ref(f"relation:{name}"), id=name, verb=_VERBS[verb])
        relation.confidence, relation.run = entry.text("confidence"), self._run(entry)
        relation.notes = entry.text("notes")
        relation.extra = entry.rest()
        self._records[relation.key] = relations.between(source, target, relation)

    def _end(self, entry: JsonObject) -> relations.End:
        kind, name = entry.word("type"), entry.required("id")
        if kind == "claim_revision" and name in self._revisions:
            return relations.End(*self._revisions[name])
        if record := self._records.get(ref(f"{kind}:{name}")):
            return relations.End(record)
        raise entry.fault(f"there is no {kind or 'record'} {name}")

    def _run(self, entry: JsonObject) -> str:
        name = entry.text("source_run_id")
        if ref(f"run:{name}") in self._records:
            return ref(f"run:{name}")
        if name:
            entry.put_back("source_run_id")
        return ""

    def settle(self) -> None:
        """The earlier tool only noted relations. Here they take effect, as Waypost's own do."""
        edges = [record for record in self._records.values() if isinstance(record, Relation)]
        # An edge can only be withdrawn by a later one, whose own fate is known by then.
        for edge in reversed(edges):
            if not edge.void and edge.verb in relations.INVALIDATING:
                self._invalidate(edge)
        for edge in edges:
            if not edge.void:
                self._support(edge)
        for claim in self._records.values():
            if isinstance(claim, Claim):
                self._settle_claim(claim)

    def _invalidate(self, edge: Relation) -> None:
        target = self._records[edge.target]
        is_outdated = _has_other_words(target, edge.target_revision)
        is_history = edge.source == edge.target  # one revision in place of another
        if not (target.void or target.KIND == "friction" or is_outdated or is_history):
            _invalidate_record(target, relations.INVALIDATING[edge.verb], edge.notes, edge.source)

    def _support(self, edge: Relation) -> None:
        ends = (relations.End(self._records[key]) for key in (edge.source, edge.target))
        dependent, basis = relations.support(edge, *ends)
        if not dependent or not basis or dependent is basis or basis.key in dependent.rests_on:
            return
        edge.added_basis = True
        dependent.rests_on.append(basis.key)
        revision = edge.source_revision if basis.key == edge.source else edge.target_revision
        if _has_other_words(basis, revision) and not basis.falls:
            basis.falls.append(Invalidation(id="reworded", how="reworded"))

    def _settle_claim(self, claim: Claim) -> None:
        disproofs = [revision for revision in claim.revisions if self._is_disproof(claim, revision)]
        if disproofs:
            # It is the stronger word, and the one that the briefing warns of.
            claim.falls = [cause for cause in claim.falls if cause.how != "refuted"]
            _invalidate_record(claim, "disproved", disproofs[-1].notes)
            if claim.latest.status not in ("disproved", *_WITHDRAWN):
                kind = "asserted again after a disproof, which stands until you add evidence"
                self._warnings.add(kind, claim.id)
        elif claim.latest.status in _WITHDRAWN and not claim.void:
            _invalidate_record(claim, claim.latest.status, claim.latest.notes)

    def _is_disproof(self, claim: Claim, revision: Revision) -> bool:
        edges = [self._records.get(key) for key in revision.relations]
        withdrawn = (
            edges and all(edge and edge.void for edge in edges) and revision is not claim.latest
        )
        return revision.status == "disproved" and not withdrawn


def _listed(file: JsonObject, name: str) -> list[JsonObject]:
    if not isinstance(file.peek(name), list):
        raise file.fault(f"it has no list called {name}")
    return list(file.parts(name))


def _has_other_words(record: Record, revision: int) -> bool:
    """Whether the revision that is meant says something else than the claim does now."""
    if not isinstance(record, Claim) or not revision:
        return False
    return record.revisions[revision - 1].text != record.latest.text


def _invalidate_record(record: Record, how: str, because: str, by: str = "") -> None:
    record.falls.append(Invalidation(id=digest_of(how, by)[:12], how=how, because=because, by=by))
    record.void = how


class Runs:
    def __init__(self, records: dict[str, Record], warnings: Warnings) -> None:
        self.all: list[Run] = []
        self.constraints: list[str] = []
        """Those of the run that was started last."""
        self.last_closed: Run | None = None
        self._records = records
        self._warnings = warnings
        self._uses: Counter[str] = Counter()
        self._latest: dict[str, Run] = {}

    @property
    def current(self) -> Run | None:
        return next((run for run in reversed(self.all) if run.status == "interrupted"), None)

    def read(self, entry: JsonObject) -> None:
        require_schema(entry, "agent_run.v1")
        event, name = entry.word("event"), entry.required("run_id")
        entry.take("status")
        if event == "run_start":
            self._start(entry, name)
        elif event == "run_close":
            self._close(entry, name)
        else:
            raise entry.fault(f"there is no event {event!r}")

    def _start(self, entry: JsonObject, name: str) -> None:
        goal, at = entry.text("goal"), entry.text("timestamp")
        self.constraints = entry.texts("constraints")
        run = self._new(name)
        run.goal, run.started_at, run.extra = goal, at, entry.rest()
        run.reported = Reported(constraints=self.constraints)

    def _close(self, entry: JsonObject, name: str) -> None:
        said = Reported(
            commands=entry.texts("commands_run"),
            tests=entry.texts("tests_run"),
            files_changed=entry.texts("files_changed"),
            failures=entry.texts("failures"),
            claims=entry.texts("claims_touched"),
            artifacts=entry.texts("artifacts_produced"),
            next_actions=entry.texts("next_actions"),
            no_verification_reason=entry.text("no_verification_reason"),
        )
        edges = [ref(f"relation:{text}") for text in entry.texts("evidence_relations")]
        outcome, at = entry.text("outcome"), entry.text("timestamp")
        summary = entry.text("summary")
        run = self._latest.get(name)
        if run is None or run.status == "closed":
            self._warnings.add("a run was closed without being started", name)
            run = self._new(name)
        said.constraints = run.reported.constraints if run.reported else []
        run.status, run.outcome, run.closed_at = "closed", outcome, at
        run.started_at, run.reported, run.relations = run.started_at or at, said, edges
        run.summary, run.extra = summary, run.extra | entry.rest()
        self.last_closed = run

    def _new(self, name: str) -> Run:
        """Nobody is at work in an imported run, so one that never closed was interrupted."""
        self._uses[name] += 1
        alias = name if self._uses[name] == 1 else f"{name}.{self._uses[name]}"
        key = ref(f"run:{name}") if alias == name else ref(f"run {self._uses[name]}:{name}")
        run = Run(key=key, id=alias, actor="import", status="interrupted")
        run.outcome = runs.NEVER_CLOSED
        self._records[key] = self._latest[name] = run
        self.all.append(run)
        return run


class Frictions:
    def __init__(self, records: dict[str, Record], warnings: Warnings) -> None:
        self._records = records
        self._warnings = warnings

    def read(self, entry: JsonObject) -> None:
        """The last line about an item is its state, and each line after its first a settlement."""
        require_schema(entry, "friction.v1", "")
        name = entry.text("id")
        key = ref(f"friction:{name or digest_of(json.dumps(entry.written, sort_keys=True))}")
        known = self._records.get(key)
        old = known if isinstance(known, Friction) else Friction()
        item = Friction(
            key=key,
            id=name,
            description=entry.text("description") or old.description,
            impact=entry.text("impact") or old.impact,
            proposed_harness_need=entry.text("proposed_harness_need") or old.proposed_harness_need,
            root_cause_id=entry.text("root_cause_id"),
            release_disposition=entry.word("release_disposition").replace("_", "-"),
            verification_command=entry.text("verification_command") or old.verification_command,
            related=[ref(f"friction:{text}") for text in entry.texts("related_friction_ids")],
            settlements=old.settlements,
        )
        if not item.description:
            raise entry.fault("it has no description")
        category, severity = entry.word("category"), entry.word("severity")
        item.category = _CATEGORIES.get(category, old.category)
        item.severity = _SEVERITIES.get(severity, old.severity)
        if (run := ref(f"run:{entry.text('source_run_id')}")) not in self._records:
            run = ""
            if entry.peek("source_run_id"):
                entry.put_back("source_run_id")
        item.run, item.related = old.run or run, list(dict.fromkeys(old.related + item.related))
        status = entry.word("status").replace("_", "-") or "open"
        unknown = [word for word in (category, severity) if word]
        unknown = [word for word in unknown if word not in _CATEGORIES and word not in _SEVERITIES]
        try:
            item.status = friction.known_status(status)
        except WaypostError:
            # A mistyped word must not lift what held up a release.
            item.status = old.status if old.blocking else "open"
            item.release_disposition = item.release_disposition or old.release_disposition
            unknown.append(status)
        settlement = Settlement(
            id=str(len(old.settlements) + 1),
            at=entry.text("timestamp"),
            by="import",
            run=run,
            previous_status=entry.text("previous_status") or old.status,
            status=item.status,
            root_cause_id=item.root_cause_id,
            release_disposition=item.release_disposition,
            verification_command=item.verification_command,
            rationale=entry.text("settlement_rationale"),
            next_action=entry.text("next_action"),
        )
        evidence, is_settled = entry.texts("settlement_evidence"), entry.text("event") or known
        item.notes = "\n".join(filter(None, dict.fromkeys([old.notes, entry.text("notes")])))
        if unknown:
            entry.put_back("status", "category", "severity")
            self._warnings.add("unknown words in friction", f"{entry.place} ({', '.join(unknown)})")
        item.extra = old.extra | entry.rest()
        item.extra.setdefault("timestamp", settlement.at)
        if evidence:  # only names: Waypost's own settlements hold hashes
            item.extra[f"evidence of settlement {settlement.id}"] = evidence
        if is_settled:
            item.settlements.append(settlement)
        self._records[key] = item


def _page_entries(text: str, wrapped: bool = False) -> Iterator[tuple[str, str]]:
    """Each entry with its heading. With ``wrapped``, one runs on to the next bullet or gap."""
    found: list[tuple[str, list[str]]] = []
    heading, is_open, in_code = "", False, False
    for row in re.sub(r"(?s)<!--(?:(?!<!--).)*?-->", "", text).split("\n"):
        plain, is_fence = row.strip(), row.lstrip().startswith(("```", "~~~"))
        is_fence = is_fence and plain.count("```") < 2
        if in_code or is_fence:
            if not (found and found[-1][0] == heading):
                found.append((heading, []))
            found[-1][1].append(row.rstrip())
            in_code ^= is_fence
        elif title := _HEADING.match(row):
            # A person's own subheadings belong to the section above them.
            heading = title[2].strip("#*_: \t") if len(title[1]) < 3 or not heading else heading
            is_open = False
        elif _RULE.fullmatch(plain):
            is_open = False
        elif is_open and wrapped and (row[0].isspace() or not _BULLET.match(plain)):
            found[-1][1].append(plain)
        else:
            bullet = _BULLET.match(plain)
            plain = plain[bullet.end() :] if bullet else plain
            if is_open := bool(plain) and not _PLACEHOLDER.fullmatch(plain.strip("_*")):
                found.append((heading, [plain]))
    return ((heading, "\n".join(rows)) for heading, rows in found)


def _sections(text: str) -> Sections:
    sections: Sections = {}
    for heading, entry in _page_entries(text):
        sections.setdefault(" ".join(re.findall(r"\w+", heading.lower())), []).append(entry)
    return sections


class Live:
    """Reads live.md, with each archive marker replaced by what it stands for."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        archive = folder.find("archive")
        self._archives = {name.lower(): name for name in folder.names(archive) if archive}
        self._read: dict[str, Sections] = {}

    def sections(self, name: str) -> Sections:
        text = self._folder.text(name)
        refuse_conflict(self._folder.full(name), text)
        return {title: self._expanded(title, rows) for title, rows in _sections(text).items()}

    def _expanded(self, title: str, rows: list[str]) -> list[str]:
        pending, seen, expanded = rows[::-1], set(), []
        while pending:
            if not (marker := _MARKER.fullmatch(row := pending.pop())):
                expanded.append(row)
                continue
            # Only ever a choice among the files that are there, never a path to follow.
            wanted = marker[1].replace("\\", "/").lower().removeprefix("./").removeprefix(".agent/")
            if not (name := self._archives.get(wanted)):
                self._folder.warnings.add("live.md names what is not in archive/", marker[1])
            elif name in seen:
                self._folder.warnings.add("an archive is named twice, and read once", name)
            else:
                seen.add(name)
                if name not in self._read:
                    self._read[name] = _sections(self._folder.prose(name))
                pending += reversed(self._read[name].get(title, []))
        return list(dict.fromkeys(expanded))
