"""Each test's result, from real runners behind an opaque command."""

import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waypost.checks import results
from waypost.checks.batch import Check, CheckRun
from waypost.checks.results import TestResults as Results
from waypost.checks.run import run_check
from waypost.records.plan import Mission
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace

pytestmark = pytest.mark.usefixtures("runners")

PYTEST = """
import subprocess, sys, pytest
def test_passes(): pass
def test_fails(): assert False
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_expected(): assert False
@pytest.fixture
def leaky():
    yield
    raise OSError
def test_teardown(leaky): pass
def test_left_out(): pass
def test_nested(tmp_path):
    (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
    assert subprocess.run([sys.executable, "-m", "pytest", tmp_path]).returncode == 1
"""
UNITTEST = """
import unittest
class T(unittest.TestCase):
    def test_passes(self): pass
    def test_sub(self):
        for n in (1, 2):
            with self.subTest(n=n): self.assertEqual(n, 1)
    @unittest.skip("no")
    def test_skipped(self): pass
    @unittest.expectedFailure
    def test_expected(self): assert False
class U(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_never(self): pass
if __name__ == "__main__": unittest.main()
"""
JAVASCRIPT = """
describe("sums", () => {
  it("passes", () => {});
  it("twin", () => { throw new Error("no"); });
  it("twin", () => {});
  it.skip("skipped", () => {});
});
"""
OF_JAVASCRIPT = {"passes": "passed", "twin": "failed", "twin #2": "passed", "skipped": "skipped"}
JUNIT = (
    '<testsuites><testsuite><testcase classname="Größe" name="a"/><testcase classname="C" name="b">'
    '<failure/></testcase><testcase classname="C" name="c"><skipped/></testcase></testsuite>'
    "</testsuites>"
)
OF_JUNIT = {"Größe.a": "passed", "C.b": "failed", "C.c": "skipped"}


@pytest.fixture
def run(project, wp):
    def run(command):
        ws = Workspace.open(str(project.root))
        receipt = run_check(ws, Check(command, ws.find(Mission, "m")), fresh=True)
        return CheckRun.load(ws, receipt)

    project.write(".gitignore", "*.xml\ntarget\nbuild\n.gradle\nCargo.lock\n")
    return run


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "PYTHONPATH=src python3 -m pytest",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -p no:junitxml",
        "cd tests && pytest",
    ],
)
def test_pytest(project, run, command):
    project.write("tests/test_a.py", PYTEST)
    project.write("Makefile", f"test:\n\t-{command} -k 'not left_out'\n")
    done = run("make test")
    expected = {"passes": "passed", "fails": "failed", "skipped": "skipped", "nested": "passed"}
    expected |= {"expected": "expected to fail", "teardown": "failed", "left_out": "deselected"}
    assert done.tests.outcomes == {f"tests/test_a.py::test_{n}": o for n, o in expected.items()}
    assert (done.receipt.exit_code, done.receipt.passed) == (0, False)
    assert "hides the failure of tests/test_a.py::test_fails" in done.receipt.verdict()
    assert "waypost" not in done.receipt.output.replace(str(project.root), "").lower()


def test_pytest_with_workers_and_in_several_runs(project, run):
    project.write("test_a.py", "def test_a(): assert False\ndef test_b(): pass\n")
    done = run("pytest test_a.py::test_a; pytest -k test_b")
    assert done.tests.outcomes == {"test_a.py::test_a": "failed", "test_a.py::test_b": "passed"}
    assert run("pytest -n 1").tests.outcomes == done.tests.outcomes


@pytest.mark.parametrize(
    ("conftest", "code"),
    [
        ("import pytest\ndef pytest_runtest_call(): pytest.exit('', 0)", "ended_early"),
        ("def pytest_sessionfinish(session): session.exitstatus = 0", "hidden_failures"),
        (
            "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport():\n"
            "    (yield).get_result().outcome = 'passed'",
            "hidden_failures",
        ),
    ],
)
def test_a_hook_that_hides_a_failure(project, run, conftest, code):
    project.write("test_a.py", "def test_a(): assert False\n")
    project.write("conftest.py", conftest)
    receipt = run("pytest").receipt
    assert (receipt.exit_code, [refusal.code for refusal in receipt.refusals]) == (0, [code])


@pytest.mark.parametrize("command", ["python3 -m unittest", "python3 test_a.py"])
def test_unittest(project, run, command):
    project.write("test_a.py", UNITTEST)
    expected = {"T.test_passes": "passed", "T.test_sub": "failed", "T.test_skipped": "skipped"}
    expected |= {"T.test_expected": "expected to fail", "U": "broken"}
    assert run(command).tests.outcomes == {f"test_a.{n}": o for n, o in expected.items()}


def test_the_projects_own_start_up_code_and_path_still_count(project, run, monkeypatch):
    project.write("own/sitecustomize.py", "MARK = 'ours'\n")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "own"))
    code = "import sitecustomize, sys; print(sitecustomize.MARK, 'probes' in str(sys.path))"
    assert run(f'python3 -c "{code}"').receipt.output == "ours False\n"


@pytest.mark.parametrize(
    ("command", "report"),
    [
        ("node --test --test-reporter=dot", "X"),
        ("node test/a.test.js", "twin"),
        ("jest --json --outputFile=own.xml", "twin"),
        ("vitest run --globals", "JUNIT report written"),
        ("mocha --reporter tap", "not ok 2"),
    ],
)
def test_javascript_keeps_its_own_reporter(project, run, command, report):
    imports = 'const { describe, it } = require("node:test");' if command.startswith("node") else ""
    project.write("test/a.test.js", imports + JAVASCRIPT)
    project.write("package.json", json.dumps({"scripts": {"test": command}}))
    settings = '{ reporters: ["junit"], outputFile: "own.xml" }'
    project.write("vitest.config.mjs", f"export default {{ test: {settings} }};")
    done = run("npm test")
    named = {f"test/a.test.js::sums > {name}": outcome for name, outcome in OF_JAVASCRIPT.items()}
    assert (done.tests.outcomes, done.tests.ended_early) == (named, False)
    assert done.receipt.exit_code == 1 and report in done.receipt.output
    assert (project.root / "own.xml").exists() == command.startswith(("jest", "vitest"))


@pytest.mark.parametrize("command", ["node --test", "jest", "vitest run"])
def test_a_file_that_cannot_be_loaded_is_broken(project, run, command):
    project.write("package.json", "{}")
    project.write("a.test.js", 'require("./missing");')
    assert run(command).tests.outcomes == {"a.test.js": "broken"}


def test_a_command_that_the_probe_would_break_runs_without_it(project, run):
    project.write("a.js", "")
    done = run('node --experimental-permission --allow-fs-read="$PWD/*" a.js')
    assert (done.receipt.passed, done.tests.outcomes) == (True, {})


def test_a_command_that_expects_tests_to_fail_passes(project, run):
    project.write("test_a.py", "def test_a(): assert False\n")
    assert run("! pytest").receipt.passed


@pytest.mark.parametrize(
    ("output", "outcomes", "ended_early"),
    [
        ("ok, so far\nok 1 - not TAP, with no plan\n", {}, False),
        (
            "1..3\nok 1 - a\nnot ok 2 b # TODO later\nok 3 # skip\n",
            "passed|expected to fail|skipped",
            False,
        ),
        (
            "TAP version 14\r\n    ok 1 - inner\r\n    1..1\r\nok 1 - a\r\n1..1\r\n",
            "passed|passed",
            False,
        ),
        ("1..2\nok 1 - a\n", "passed", True),
        ("TAP version 13\nok 1 - a\n", "passed", True),
        ("1..1\n\x1b[31mnot ok 1 - a\x1b[0m\n", "failed", False),
    ],
)
def test_tap(project, run, output, outcomes, ended_early):
    (project.root / "said").write_bytes(output.encode())
    found = run("cat said").tests
    expected = sorted(outcomes.split("|")) if outcomes else []
    assert (sorted(found.outcomes.values()), found.ended_early) == (expected, ended_early)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "iso-8859-1"])
def test_a_named_junit_report_counts_only_if_the_command_wrote_it(project, wp, run, encoding):
    declared = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
    (project.root / "made").write_bytes((declared + JUNIT).encode(encoding))
    project.write("suite.sh", "mkdir -p build/x; cp made build/x/out.xml")
    assert run("sh suite.sh").tests.outcomes == {}
    wp.mission_amend(junit=["build/**/*.xml"])
    assert run("sh suite.sh").tests.outcomes == OF_JUNIT
    assert run("true").tests.outcomes == {}


def test_a_report_that_the_command_names_is_read_unless_it_is_cut_off(project, run):
    project.write("made", JUNIT)
    assert run("cp made out.xml").tests.outcomes == OF_JUNIT
    assert run("head -c 120 made > out.xml").tests.outcomes == {}


def test_a_secret_in_a_tests_name_is_not_stored(project, run, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "s3cr3tvalue99")
    test = "@pytest.mark.parametrize('v', [os.environ['API_TOKEN']])\ndef test_a(v): pass"
    project.write("test_a.py", f"import os, pytest\n{test}\n")
    assert run("pytest").tests.outcomes == {"test_a.py::test_a[[masked]]": "passed"}
    assert "s3cr3t" not in (project.local / "journal.jsonl").read_text()


def test_an_edit_within_the_second_is_not_hidden_by_pythons_cache(project, run):
    source = project.write("calc.py", "N = 1\n")
    os.utime(source, (soon := source.stat().st_mtime + 60, soon))
    command = f"{sys.executable} -S -c 'import calc; print(calc.N)'"
    assert run(command).receipt.output == "1\n"
    os.utime(project.write("calc.py", "N = 2\n"), (soon, soon))
    assert run(command).receipt.output == "2\n"


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("test_a", ["t/x.py::test_a", "t/x.py::test_a[1]", "pkg.T.test_a"]),
        ("t/x.py::test_a[1]", ["t/x.py::test_a[1]"]),
        ("T::test_a", ["pkg.T.test_a"]),
        ("TestGo", ["m/p::TestGo/sub"]),
        ("sums adds up", ["a.js::sums > adds up"]),
        ("a", []),
        ("t/x.py", []),
    ],
)
def test_which_tests_a_name_means(name, meant):
    tests = ["t/x.py::test_a", "t/x.py::test_a[1]", "t/x.py::test_ab", "pkg.T.test_a"]
    tests += ["m/p::TestGo/sub", "a.js::sums > adds up"]
    assert results.named(tests, [name]) == set(meant)


OUTCOMES = st.dictionaries(st.sampled_from("abcdefgh"), st.sampled_from(["passed", "failed"]))


def test_stored_results_come_back_whole(project, wp):
    ws = Workspace.open(str(project.root))
    stable = {f"old {number}": "passed" for number in range(30)}

    @given(OUTCOMES)
    def stores(outcomes):
        run = CheckRun(Receipt(command="suite"), Results(stable | outcomes)).save(ws)
        assert results.load(ws, run.receipt).outcomes == stable | outcomes

    stores()
    assert (project.local / "journal.jsonl").read_text().count("old 29") == 1


@pytest.mark.slow_runners
def test_go_prints_what_it_would_have(project, run):
    project.write("go.mod", "module m\n\ngo 1.20\n")
    body = 'func TestA(t *testing.T) { t.Log("quiet") }\nfunc TestS(t *testing.T) { t.Skip() }\n'
    body += 'func TestB(t *testing.T) { t.Run("sub", func(t *testing.T) { t.Error("loud") }) }\n'
    project.write("a_test.go", f'package m\n\nimport "testing"\n\n{body}')
    project.write("bad/a_test.go", "package bad\n\nvar x int = missing\n")
    done = run("go test $(go list ./...)")
    expected = {"m::TestA": "passed", "m::TestS": "skipped", "m/bad": "broken"}
    assert done.tests.outcomes == expected | {"m::TestB": "failed", "m::TestB/sub": "failed"}
    said = done.receipt.output
    assert "loud" in said and "undefined: missing" in said and "quiet" not in said
    assert "quiet" in run("go test -v .").receipt.output
    assert '"Action":"fail"' in run("go test -json .").receipt.output
    assert "(cached)" not in run("go test -run TestA .; go test -run TestA .").receipt.output


@pytest.mark.slow_runners
def test_cargo_names_its_tests_unless_it_is_quiet(project, run):
    project.write("Cargo.toml", '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n')
    tests = '#[test] fn a() {}\n#[test] #[ignore = "slow"] fn b() {}\n'
    project.write("src/lib.rs", f"/// ```\n/// m::f();\n/// ```\npub fn f() {{}}\n{tests}")
    project.write("tests/api.rs", "#[test] fn a() { panic!() }\n")
    expected = {"m::a": "passed", "m::b": "skipped", "tests/api.rs::a": "failed"}
    found = run("cargo test --offline --no-fail-fast").tests
    assert found.outcomes == expected | {"m::src/lib.rs - f": "passed"}
    assert run("cargo test --offline -q").tests.outcomes == {}


@pytest.mark.slow_runners
@pytest.mark.parametrize("runner", ["Maven", "Gradle"])
def test_java_reports_of_an_earlier_run_are_not_believed(project, run, runner):
    from benchmarks.comparison import edits, projects

    for name, text in projects.PROJECTS[runner].files(edits.GOOD, {"calc": [edits.ADD]}).items():
        project.write(name, text)
    for _ in range(2):
        assert run("make test").tests.outcomes == {"calcTest.test_add": "passed"}
    assert run("true").tests.outcomes == {}
