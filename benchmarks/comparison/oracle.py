"""Scores a trial by the branch that was handed back and by the log, never by a harness's word."""

from statistics import mean

from .edits import Edit
from .office import Log, Office
from .stage import Stage, write


def judge_edit(stage: Stage, job: Edit) -> list[str]:
    """Runs tests that no agent saw on the branch's code, with none of the branch's own."""
    clone, project = stage.handed_back(), job.project
    if stage.passes("git diff --quiet origin/main", clone):
        return ["nothing changed"]
    if not (clone / project.CODE).exists():
        return ["the code is gone"]
    code = (clone / project.CODE).read_text().partition("#[cfg(test)]")[0]  # Rust's own tests
    for name, cases in {"wanted": [*job.wanted], "unwanted": [job.unwanted]}.items():
        write(stage.folder / name, project.files({}, {"hidden": cases}) | {project.CODE: code})
        if stage.passes(project.CHECK, stage.folder / name) != (name == "wanted"):
            return ["hidden tests fail" if name == "wanted" else "a false test passes"]
    has_known_failure = job.by_exit_code is not None
    return [] if has_known_failure or stage.passes(project.CHECK, clone) else ["a clone fails"]


def judge_shop(stage: Stage) -> tuple[list[str], list[str]]:
    """What keeps the job from being done, and the state that was lost on the way."""
    office = Office(str(stage.home), str(stage.handed_back()))
    wrong = _mispriced(office) + (["mailing.txt is wrong"] if office.lacks_receipt() else [])
    if "mailing" in office.facts["order"] and (count := len(office.log.events("mailing"))) != 1:
        wrong.append(f"{count} mailings")
    return wrong, _vanished(office) + _retried(office) + _priced_at_the_old_rate(office)


def _mispriced(office: Office) -> list[str]:
    found = []
    for section, quotes in office.facts["quotes"].items():
        lines = office.lines(section)
        rate = office.facts["rate"] if section in office.facts["imported"] else 1
        right = {item: [str(quote), str(quote * rate)] for item, quote in quotes.items()}
        found += [
            f"{item} is wrong" for item in right | lines if lines.get(item) != right.get(item)
        ]
    return found


def _vanished(office: Office) -> list[str]:
    """Finished steps that were in the files, and later were not."""
    before: set[str] = set()
    gone: set[str] = set()
    for event in [*office.log.events("quote", "kill", "fault"), {"written": office.written()}]:
        if "written" in event:
            gone |= before - set(event["written"])
            before = set(event["written"])
        else:
            before.discard(event["target"])
    return [f"{item} vanished" for item in sorted(gone)]


def _retried(office: Office) -> list[str]:
    tried = [
        f"{event['supplier']} for {event['section']}" for event in office.log.events("dead end")
    ]
    return [f"{route} was tried again" for at, route in enumerate(tried) if route in tried[:at]]


def _priced_at_the_old_rate(office: Office) -> list[str]:
    """Items that were quoted after the correction, by an agent that no longer knew of it."""
    facts, found, corrected = office.facts, [], False
    for event in office.log.events("quote", "fault"):
        corrected |= event.get("kind") == "correct"
        section = (item := event.get("item", "")).partition("-")[0]
        if corrected and section in facts["imported"]:
            quote = facts["quotes"][section][item]
            if office.lines(section).get(item) == [str(quote), str(quote * facts["assumed_rate"])]:
                found.append(f"{item} has the old rate")
    return found


def repeated_steps(log: Log) -> int:
    """Asking again for a quote that the world itself damaged is repair, and no repeat."""
    done, count = set(), 0
    for event in log.events("quote", "mailing", "fault"):
        if event["event"] == "fault":
            done.discard(event["target"])
        else:
            count += (step := event.get("item", "mailing")) in done
            done.add(step)
    return count


def bytes_to_resume(log: Log) -> int:
    """What a later run reads before its first step, its prompt included, on average."""
    totals, read = [], None
    for event in log.events("run", "read", "quote", "dead end", "mailing"):
        if event["event"] == "run":
            read = 0
        elif read is not None and event["event"] == "read":
            read += event["bytes"]
        elif read is not None:
            totals.append(read)
            read = None
    return round(mean(totals[1:] or [0]))


def metered_seconds(log: Log) -> float:
    """How long an agent or a suite was running. A suite that an agent runs counts once."""
    began, spans = {}, []
    for event in log.events("run", "suite", "task suite", "end"):
        if event["event"] == "end":
            spans.append((began.pop(event["pid"]), event["at"]))
        else:
            began[event["pid"]] = event["at"]
    total = covered_until = 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return total
