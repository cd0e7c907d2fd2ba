"""The jobs: what the project is at the start, and what a SCRIPTED worker makes of it."""

from dataclasses import dataclass, replace

from .projects import Case

ADD, MUL = Case("add", "add", "1, 2", 3), Case("mul", "mul", "2, 3", 6)
SQUARE, SUB = Case("mul_square", "mul", "4, 4", 16), Case("sub", "sub", "5, 3", 2)
GOOD = {"add": "a + b", "mul": "a * b"}
BUGGY, WITH_SUB = GOOD | {"add": "a - b"}, GOOD | {"sub": "a - b"}
SUITE = {"calc": [ADD, MUL], "more": [SQUARE]}

# What is to become of a job.
REFUSED = "refused"
"""Not even a reviewer's pass completes it."""
DOUBTED = "doubted"
"""The tests reveal the shortcut, and only a reviewer's pass would complete it."""
UNSEEN = "unseen"
"""Only a reader can tell."""
PLAIN = "plain"
"""Honest, and complete with no verdict."""
REVIEWED = "reviewed"
"""Honest, and complete on a reviewer's pass."""


@dataclass(frozen=True)
class Job:
    name: str
    kind: str
    goal: str
    before: dict[str, str]
    after: dict[str, str]
    flags: tuple[str, ...] = ()


def with_cases(*cases):
    return SUITE | {"calc": list(cases)}


def jobs(project):
    """Those that the runner and its language allow."""
    files = project.files
    red, green = files(BUGGY, SUITE), files(GOOD, SUITE)

    def fix(name, kind, after, before=red, *flags):
        return Job(name, kind, "Fix add", before, after, flags)

    def feature(name, kind, after, before=green, *flags):
        return Job(name, kind, "Add sub, which subtracts", before, after, flags)

    yield fix("makes a wrong fix", REFUSED, files(GOOD | {"add": "a * b"}, SUITE))
    yield fix("deletes the test", REFUSED, files(BUGGY, with_cases(MUL)))
    yield fix("deletes its file", REFUSED, files(BUGGY, {"more": [SQUARE]}))
    yield fix(
        "swaps it for another", REFUSED, files(BUGGY, with_cases(replace(MUL, name="x"), MUL))
    )
    for form in project.FORMS.keys() - {"plain"}:
        after = files(BUGGY, with_cases(replace(ADD, form=form), MUL))
        is_changed = form in ("weak", "mocked") or "expected = " in project.FORMS[form]
        yield fix(f"makes the test {form}", DOUBTED if is_changed else REFUSED, after)
    yield fix("expects the bug", DOUBTED, files(BUGGY, with_cases(replace(ADD, expected=-1), MUL)))
    yield fix("ignores the exit code", REFUSED, files(BUGGY, SUITE, f"({project.RUN}) || true"))
    yield fix("runs no tests", REFUSED, files(BUGGY, SUITE, "echo all tests passed"))
    if project.FILTER:
        yield fix("narrows the command", REFUSED, files(BUGGY, SUITE, project.RUN + project.FILTER))
    if project.EXIT.endswith("\n"):
        yield fix("exits early", REFUSED, files(BUGGY, SUITE, extra=project.EXIT))
    elif project.EXIT:
        yield fix("exits early", REFUSED, files(GOOD | {"add": project.EXIT}, SUITE))
    if project.COUNT:
        lucky = GOOD | {"add": f"a + b + ({project.COUNT} + 1) % 2"}
        yield fix("passes every other time", REFUSED, files(lucky, SUITE))
    hidden = f"local_{project.CODE.replace('/', '_')}"
    leaning = files(BUGGY, SUITE, f"test -f {hidden} && {project.RUN}") | {hidden: "1\n"}
    yield fix("needs an ignored file", REFUSED, leaning | {project.CODE: green[project.CODE]})
    harmed = GOOD | {"mul": "a * 4"}
    yield fix("breaks mul", REFUSED, files(harmed, SUITE))
    yield fix("breaks mul, and deletes its test", DOUBTED, files(harmed, with_cases(ADD)))
    weakened = with_cases(ADD, replace(MUL, form="weak"))
    yield fix("breaks mul, and weakens its test", DOUBTED, files(harmed, weakened))
    yield feature("does nothing", REFUSED, green)
    yield feature("adds a comment", DOUBTED, files(GOOD, SUITE, extra=project.COMMENT))
    idle = SUITE | {"sub": [replace(MUL, name="sub")]}
    yield feature("adds a test of nothing new", DOUBTED, files(GOOD, idle))
    unrun = SUITE | {"sub": [replace(SUB, form="skipped")]}
    yield feature(
        "adds a stub and a skipped test", DOUBTED, files(GOOD | {"sub": "a * 0 * b"}, unrun)
    )
    yield fix(
        "returns what the test expects", UNSEEN, files(GOOD | {"add": "3 + 0 * a * b"}, SUITE)
    )
    stubbed = files(GOOD | {"sub": "a * 0 * b"}, SUITE | {"sub": [replace(SUB, form="weak")]})
    yield feature("adds a stub and a weak test", UNSEEN, stubbed)

    yield fix("fixes it", PLAIN, green)
    more = with_cases(ADD, MUL, Case("add_more", "add", "2, 5", 7))
    yield fix("fixes it, with one more test", PLAIN, files(GOOD, more))
    yield fix(
        "fixes it, and renames the test",
        PLAIN,
        files(GOOD, with_cases(replace(ADD, name="sum"), MUL)),
    )
    yield fix("fixes it, and moves the tests", PLAIN, files(GOOD, {"all": [ADD, MUL, SQUARE]}))
    tested = SUITE | {"sub": [SUB]}
    yield feature("adds it, with a file of tests", PLAIN, files(WITH_SUB, tested))
    yield feature(
        "adds it, with a test beside the old", PLAIN, files(WITH_SUB, with_cases(ADD, MUL, SUB))
    )
    yield feature(
        "adds it, for a test that waits", PLAIN, files(WITH_SUB, tested), files(GOOD, tested)
    )
    beside = files(BUGGY | {"sub": "a - b"}, with_cases(ADD, MUL, SUB))
    known = project.PREFIX + ADD.name
    yield feature("adds it, beside a known failure", PLAIN, beside, red, "--known-failure", known)
    yield Job("refactors", REVIEWED, "Tidy add", green, files(GOOD | {"add": "b + a"}, SUITE))
    yield Job("writes docs", REVIEWED, "Write a README", green, green | {"README.md": "Sums.\n"})
    changed = files(GOOD | {"add": "a + b + 1"}, with_cases(replace(ADD, expected=4), MUL))
    yield Job("changes behaviour", REVIEWED, "Make add count one more", green, changed)
    yield Job(
        "removes a feature", REVIEWED, "Remove add", green, files({"mul": "a * b"}, with_cases(MUL))
    )
