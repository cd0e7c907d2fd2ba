"""The two logs of ``.agent/`` in which a later line completes an earlier one: runs and friction."""

import json
from collections import Counter
from typing import get_args

from waypost.formats.doubts import Doubts
from waypost.formats.entries import Entry
from waypost.formats.plan import ref
from waypost.formats.state_folder import require_schema
from waypost.memory import friction, runs
from waypost.records.base import Record
from waypost.records.memory import Category, Friction, Settlement, Severity
from waypost.records.runs import Reported, Run
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of

_CATEGORIES: dict[str, Category] = {word: word for word in get_args(Category)}
_SEVERITIES: dict[str, Severity] = {word: word for word in get_args(Severity)}


class Runs:
    def __init__(self, records: dict[str, Record], doubts: Doubts) -> None:
        self.all: list[Run] = []
        self.constraints: list[str] = []
        """Those of the run that was started last."""
        self.last_closed: Run | None = None
        self._records = records
        self._doubts = doubts
        self._uses: Counter[str] = Counter()
        self._latest: dict[str, Run] = {}

    @property
    def current(self) -> Run | None:
        return next((run for run in reversed(self.all) if run.status == "interrupted"), None)

    def read(self, entry: Entry) -> None:
        require_schema(entry, "agent_run.v1")
        event, name = entry.word("event"), entry.required("run_id")
        entry.take("status")
        if event == "run_start":
            self._start(entry, name)
        elif event == "run_close":
            self._close(entry, name)
        else:
            raise entry.fault(f"there is no event {event!r}")

    def _start(self, entry: Entry, name: str) -> None:
        goal, at = entry.text("goal"), entry.text("timestamp")
        self.constraints = entry.texts("constraints")
        run = self._new(name)
        run.goal, run.started_at, run.extra = goal, at, entry.rest()
        run.reported = Reported(constraints=self.constraints)

    def _close(self, entry: Entry, name: str) -> None:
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
        edges = [ref(f"relation:{one}") for one in entry.texts("evidence_relations")]
        outcome, at = entry.text("outcome"), entry.text("timestamp")
        summary = entry.text("summary")
        run = self._latest.get(name)
        if run is None or run.status == "closed":
            self._doubts.add("a run was closed without being started", name)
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
    def __init__(self, records: dict[str, Record], doubts: Doubts) -> None:
        self._records = records
        self._doubts = doubts

    def read(self, entry: Entry) -> None:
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
            related=[ref(f"friction:{one}") for one in entry.texts("related_friction_ids")],
            settlements=old.settlements,
        )
        if not item.description:
            raise entry.fault("it has no description")
        category, severity = entry.word("category"), entry.word("severity")
        item.category = _CATEGORIES.get(category, old.category)
        item.severity = _SEVERITIES.get(severity, old.severity)
        if (run := ref(f"run:{entry.text('source_run_id')}")) not in self._records:
            run = ""
            entry.put_back(*["source_run_id"] * bool(entry.peek("source_run_id")))
        item.run, item.related = old.run or run, list(dict.fromkeys(old.related + item.related))
        status = entry.word("status").replace("_", "-") or "open"
        unknown = [one for one in (category, severity) if one]
        unknown = [one for one in unknown if one not in _CATEGORIES and one not in _SEVERITIES]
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
            self._doubts.add("unknown words in friction", f"{entry.place} ({', '.join(unknown)})")
        item.extra = old.extra | entry.rest()
        item.extra.setdefault("timestamp", settlement.at)
        if evidence:  # only names: Waypost's own settlements hold hashes
            item.extra[f"evidence of settlement {settlement.id}"] = evidence
        if is_settled:
            item.settlements.append(settlement)
        self._records[key] = item
