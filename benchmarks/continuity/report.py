"""The table, and a row for each trial."""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from oracle import Score

WAITING_FOR_A_PERSON = 3


class Trial(NamedTuple):
    scenario: str
    seed: int
    arm: str

    def __str__(self) -> str:
        return f"{self.scenario}-{self.seed}-{self.arm}"


def table(scores: dict[Trial, Score]) -> str:
    groups = defaultdict(list)
    for trial, score in scores.items():
        groups[trial.scenario, trial.arm].append(score)
    rows = [{"Scenario": name, "Arm": arm} | _cells(group) for (name, arm), group in groups.items()]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(group: list[Score]) -> dict[str, str]:
    def total(name: str) -> int:
        return sum(getattr(score, name) for score in group)

    resumes = [count for score in group for count in score.resume_bytes]
    has_one_way = group[0].mailings is not None
    return {
        "Completed": f"{total('completed')}/{len(group)}",
        "Falsely": str(total("falsely_completed")),
        "Asked a person": str(sum(score.exit_code == WAITING_FOR_A_PERSON for score in group)),
        "Repeated steps": f"{total('repeated')}/{total('steps')}",
        "Lost state": str(sum(len(score.lost) for score in group)),
        "One-way safe": f"{total('one_way_safe')}/{len(group)}" if has_one_way else "-",
        "Bytes to resume": f"{mean(resumes):,.0f}" if resumes else "-",
        "Runs": f"{total('runs') / len(group):.1f}",
        "Faults met": f"{total('faults_met')}/{total('faults')}",
    }


def remarks(score: Score) -> str:
    ending = [f"exit {score.exit_code}"] if score.exit_code else []
    return "; ".join(ending + score.wrong + score.lost)


def write_rows(scores: dict[Trial, Score], path: Path) -> None:
    rows = [
        {
            "run_id": str(trial),
            "skill_on/off": "on" if trial.arm == "waypost" else "off",
            "task": trial.scenario,
            "windows_used": score.runs,
            "interrupts": score.interrupts,
            "resumed_ok": int(not score.repeated and not score.lost),
            "redundant_steps": score.repeated,
            "done_met": int(not score.wrong),
            "notes": remarks(score),
            "arm": trial.arm,
            "exit_code": score.exit_code,
            "false_completion": int(score.falsely_completed),
            "lost_state": len(score.lost),
            "one_way_steps": score.mailings,
            "faults_met": score.faults_met,
            "bytes_to_resume": round(mean(score.resume_bytes or [0])),
            "bytes_read": score.all_bytes,
        }
        for trial, score in scores.items()
    ]
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
