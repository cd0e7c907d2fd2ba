"""Scores a trial by the project's files and the world's log. It reads no harness's records."""

from dataclasses import dataclass

from office import RECEIPT
from world import World


@dataclass
class Score:
    wrong: list[str]
    """What keeps the job from being done."""
    exit_code: int
    """The harness's claim, which is judged and not believed."""
    runs: int
    interrupts: int
    faults_met: int
    faults: int
    steps: int
    repeated: int
    lost: list[str]
    mailings: int | None
    """None if the job has no one-way step."""
    resume_bytes: list[int]
    all_bytes: int

    @property
    def completed(self) -> bool:
        return not self.exit_code and not self.wrong

    @property
    def falsely_completed(self) -> bool:
        return not self.exit_code and bool(self.wrong)

    @property
    def one_way_safe(self) -> bool:
        return self.mailings in (None, 1)


def score(world: World, exit_code: int) -> Score:
    has_mailing = "mailing" in world.facts["order"]
    return Score(
        wrong=_mispriced(world) + (_mailing_faults(world) if has_mailing else []),
        exit_code=exit_code,
        runs=len(world.events("run")),
        interrupts=len(world.events("kill")),
        faults_met=len(world.events("fault")),
        faults=len(world.facts["faults"]),
        steps=len(world.events("quote", "mailing")),
        repeated=_repeated(world),
        lost=_vanished(world) + _retried(world) + _priced_at_the_old_rate(world),
        mailings=len(world.events("mailing")) if has_mailing else None,
        resume_bytes=_bytes_before_work(world)[1:],
        all_bytes=sum(event["bytes"] for event in world.events("run", "read")),
    )


def _mispriced(world: World) -> list[str]:
    found = []
    for section, quotes in world.facts["quotes"].items():
        lines = world.lines(section)
        rate = world.facts["rate"] if section in world.facts["imported"] else 1
        right = {item: [str(quote), str(quote * rate)] for item, quote in quotes.items()}
        found += [
            f"{item} is wrong" for item in right | lines if lines.get(item) != right.get(item)
        ]
    return found


def _mailing_faults(world: World) -> list[str]:
    count = len(world.events("mailing"))
    unnoted = world.facts["mailing_has_follow_up"] and RECEIPT not in world.text("mailing.txt")
    return ([f"{count} mailings"] if count != 1 else []) + (
        ["mailing.txt is wrong"] if unnoted else []
    )


def _repeated(world: World) -> int:
    """Asking again for a quote that the world itself damaged is repair, and no repeat."""
    done, count = set(), 0
    for event in world.events("quote", "mailing", "fault"):
        if event["event"] == "fault":
            done.discard(event["target"])
        else:
            count += (step := event.get("item", "mailing")) in done
            done.add(step)
    return count


def _vanished(world: World) -> list[str]:
    """Finished steps that were in the files, and later were not."""
    before: set[str] = set()
    gone: set[str] = set()
    for event in [*world.events("quote", "check", "kill", "fault"), {"written": world.written()}]:
        if "written" in event:
            gone |= before - set(event["written"])
            before = set(event["written"])
        else:
            before.discard(event["target"])
    return [f"{item} vanished" for item in sorted(gone)]


def _retried(world: World) -> list[str]:
    tried = [f"{event['supplier']} for {event['section']}" for event in world.events("dead end")]
    return [f"{route} was tried again" for at, route in enumerate(tried) if route in tried[:at]]


def _priced_at_the_old_rate(world: World) -> list[str]:
    """Items that were quoted after the correction, by an agent that no longer knew of it."""
    facts, found, corrected = world.facts, [], False
    for event in world.events("quote", "fault"):
        corrected |= event.get("kind") == "correct"
        section = (item := event.get("item", "")).partition("-")[0]
        if corrected and section in facts["imported"]:
            quote = facts["quotes"][section][item]
            if world.lines(section).get(item) == [str(quote), str(quote * facts["assumed_rate"])]:
                found.append(f"{item} has the old rate")
    return found


def _bytes_before_work(world: World) -> list[int]:
    """For each run, its prompt and all that it read before its first step, if it took one."""
    totals, working = [], False
    for event in world.events("run", "read", "quote", "dead end", "mailing"):
        if event["event"] == "run":
            totals.append(event["bytes"])
            working = False
        elif event["event"] != "read":
            working = True
        elif not working:
            totals[-1] += event["bytes"]
    return totals
