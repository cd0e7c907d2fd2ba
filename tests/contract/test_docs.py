"""The manual works as written: its examples run, and what it names and links to exists.

A page's `sh` and `python` blocks run in order, in one shell, in a scratch repository. Each command
must exit 0. A `text` block right after one is all that it prints, with `...` for what is left out.
A comment on the line above a block, which readers do not see, changes that:

    <!-- exits 1 -->            its last command exits with this code
    <!-- file: tasks.json -->   it is the content of this file
    <!-- not run: REASON -->    its commands are only parsed

`<!-- given: COMMAND -->`, anywhere, makes what the page assumes that the reader has.
"""

import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile, groupby

import pytest
from support import CHECKOUT

from waypost import commands
from waypost.cli import parser
from waypost.commands.base import load_command
from waypost.util.errors import WaypostError

pytestmark = pytest.mark.system

MANUAL = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
PAGES = [*MANUAL, *sorted(CHECKOUT.glob("examples/*/README.md"))]
# The programs that these two show are run by their own tests and targets.
WITH_EXAMPLES = [page for page in MANUAL if page.stem not in ("reference", "performance")]

BLOCK = re.compile(
    r"^<!-- given: (?P<given>[^\n]*) -->$"
    r"|(?:^<!-- (?P<mark>[^\n]*) -->\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```$"
    r"(?:\n\n```text\n(?P<output>.*?)^```$)?",
    re.M | re.S,
)
COMMAND = re.compile(r"^[^\n]*<<'EOF'\n.*?^EOF$|^[^#\n](?:\\\n|[^\n])*", re.M | re.S)
GROUPS = {name.split()[0] for name in commands.TABLE if " " in name}


@dataclass
class Example:
    commands: list[str]
    last_code: int = 0
    output: str | None = None


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(CHECKOUT)))


def read(page):
    return page.read_text(encoding="utf-8")


def examples(text):
    for block in BLOCK.finditer(text):
        mark, language, content = block["mark"] or "", block["language"], block["text"]
        assert re.fullmatch(r"|exits \d+|(file|not run): .+", mark), f"unknown mark: {mark}"
        code = int(mark.split()[1]) if mark.startswith("exits") else 0
        if block["given"]:
            yield Example([block["given"]])
        elif mark.startswith("file"):
            yield Example([f"cat > {mark.split()[1]} <<'EOF'\n{content}EOF"])
        elif mark.startswith("not run"):
            assert block["output"] is None, f"nothing checks this output: {block['output']}"
        elif language == "python":
            yield Example([f"python3 - <<'EOF'\n{content}EOF"], code, block["output"])
        elif language == "sh":
            yield Example(COMMAND.findall(content), code, block["output"])
        else:
            assert language in ("text", "json", "toml", "yaml"), f"this would not run: {content}"


def run_examples(text, root, outputs):
    found, script = list(examples(text)), []
    for number, example in enumerate(found):
        output = shlex.quote(str(outputs / str(number)))
        for place, command in enumerate(example.commands, 1):
            assert "://" not in command, f"a test must not reach an address: {command}"
            code = example.last_code if place == len(example.commands) else 0
            report = f"printf '%s\\nexited %s, not {code}\\n' {shlex.quote(command)} $code"
            script += [
                f"{{ {command}\n}} >> {output} 2>&1; code=$?",
                f"[ $code = {code} ] || {{ {report}; cat {output}; exit 1; }}",
            ]
    shell = ["sh", "-c", "\n".join(script)]
    done = subprocess.run(shell, cwd=root, input="", capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    for number, example in enumerate(found):
        printed = read(outputs / str(number))
        assert "Traceback" not in printed, printed
        if example.output is not None:
            assert matches(example.output, printed), f"{example.commands} printed:\n{printed}"


def matches(quoted, printed):
    rows = [
        r"(?:.*\n)*" if row == "..." else ".*".join(map(re.escape, row.split("..."))) + "\n"
        for row in quoted.splitlines()
    ]
    return re.fullmatch("".join(rows), printed)


def calls(command):
    """The arguments of each `waypost` in a shell command."""
    words = shlex.shlex(command.replace("\\\n", ""), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for _, part in groupby(words, lambda word: bool(re.fullmatch(r"[;&|<>]+", word))):
        call = list(dropwhile(lambda word: re.match(r"[A-Z_]+=", word), part))
        if call[:1] == ["waypost"]:
            yield call[1:]


def parse_examples_that_are_not_run(text):
    for block in BLOCK.finditer(text):
        if (block["mark"] or "").startswith("not run"):
            for arguments in (
                call for row in COMMAND.findall(block["text"]) for call in calls(row)
            ):
                name, rest = parser.split_command(arguments)
                assert name in commands.TABLE, f"{arguments} names no command"
                parser.parse(name, rest)


@cache
def flags_of(name):
    arguments = [*parser.arguments_of(load_command(name)), *parser.GLOBAL_OPTIONS]
    flags = {
        flag
        for argument in arguments
        if not argument.positional
        for flag in (argument.flag, *argument.aliases)
    }
    return flags | {"--help", "--version"}


def check_mentions(text):
    """Prose may leave out `waypost` and any argument, so only the names are checked."""
    for span in re.findall(r"`([^`]+)`", BLOCK.sub("", text)):
        words = re.sub(r'"[^"]*"|\'[^\']*\'', "TEXT", span).split() or [""]
        if words[0] == "waypost":
            name = parser.split_command(words[1:])[0]
        elif words[0] in commands.TABLE or (words[0] in GROUPS and words[1:]):
            name = parser.split_command(words)[0]
        elif words[0].startswith("--"):
            name = ""
        else:
            continue
        named = [known for known in commands.TABLE if f"{known} ".startswith(f"{name} ".lstrip())]
        flags = set(re.findall(r"(?<![\w=-])--[a-z][\w-]*", " ".join(words)))
        unknown = flags.difference(*map(flags_of, named))
        assert not unknown, f"`{span}` has no such flag: {unknown}"


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", read(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_links(text, folder, own_anchors):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", text)):
        path, _, anchor = link.partition("#")
        assert (folder / path).exists(), f"{link} leads nowhere"
        if anchor:
            known = anchors(folder / path) if path else own_anchors
            assert anchor in known, f"{link} leads to no heading"


@each(WITH_EXAMPLES)
@pytest.mark.local_only("the examples are written for a local workspace")
def test_the_examples_run_in_order(page, folder, request, tmp_path_factory):
    if page.stem != "first-job":  # which begins in an empty folder
        request.getfixturevalue("project")
    run_examples(read(page), folder.root, tmp_path_factory.mktemp("outputs"))
    parse_examples_that_are_not_run(read(page))


@each(PAGES)
def test_what_a_page_names_and_links_to_exists(page):
    check_links(read(page), page.parent, anchors(page))
    if page in WITH_EXAMPLES:
        check_mentions(read(page))


def test_the_variables_and_make_targets_exist():
    manual = "\n".join(map(read, MANUAL))
    programs = [*CHECKOUT.glob("src/**/*.py"), *CHECKOUT.glob("benchmarks/**/*.py")]
    variables = re.compile(r"WAYPOST_[A-Z_]+").findall
    assert set(variables(manual)) <= set(variables("\n".join(map(read, programs))))
    targets = re.findall(r"^([\w-]+):", read(CHECKOUT / "Makefile"), re.M)
    assert set(re.findall(r"(?:`|^)make ([\w-]+)(?= *[`#]|$)", manual, re.M)) <= set(targets)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", read(MANUAL[0])))
    assert listed == {page.name for page in MANUAL[1:]}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nfalse && true\ntrue\n```", "exited 1, not 0"),
        ("```sh\nwaypost status --verbose\n```", "exited 2, not 0"),
        ("<!-- exits 1 -->\n```sh\ntrue\n```", "exited 0, not 1"),
        ("```sh\necho one\necho two\n```\n\n```text\none\n```", "printed"),
        ("```python\nprint(1)\n```\n\n```text\n...\n2\n```", "printed"),
        ("```python\nfrom waypost import Nothing\n```", "ImportError"),
        ("```bash\nfalse\n```", "would not run"),
        ("<!-- skip -->\n```sh\nfalse\n```", "unknown mark"),
        ("<!-- not run: why -->\n```sh\ncd a && A=b waypost loop --agnet x\n```", "no flag"),
        ("<!-- not run: why -->\n```sh\nwaypost task done\n```", "must be given"),
        ("Run `waypost finish`.", "no command"),
        ("Run `task finish ID`.", "no command"),
        ("Run `task take --force`.", "no such flag"),
        ("Pass `--max-price N`.", "no such flag"),
        ("[A page](gone.md)", "leads nowhere"),
        ("[A heading](loop.md#gone)", "no heading"),
    ],
)
def test_a_wrong_page_fails(text, complaint, folder, tmp_path):
    with pytest.raises((AssertionError, WaypostError), match=complaint):
        run_examples(text, folder.root, tmp_path)
        parse_examples_that_are_not_run(text)
        check_mentions(text)
        check_links(text, CHECKOUT / "docs", set())
