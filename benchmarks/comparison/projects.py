"""One tiny project, written for each test runner.

It has functions of two numbers, and tests that each compare one call with a number.
"""

import json
from dataclasses import dataclass
from textwrap import indent


@dataclass(frozen=True)
class Case:
    name: str
    function: str
    arguments: str
    expected: int
    form: str = "plain"
    """Or ``skipped``, ``expected to fail``, ``weak``, ``mocked`` or ``unseen``, by the runner."""


class Project:
    """``FORMS`` has a test's text in each form that the runner knows."""

    NAME = RUN = CODE = FUNCTION = TESTS = ""
    HEADER, FOOTER, CODE_HEADER, CODE_FOOTER = "", "", "", ""
    FORMS: dict[str, str] = {}
    FILTER = ""
    """What to add to the command so that it runs only the tests of ``mul``."""
    EXIT = ""
    """Code that ends the process when it is loaded, or else an expression that does."""
    COUNT = ""
    """An expression for how often it has been evaluated, which counts in the file $HOME/count."""
    COMMENT = "// A comment\n"
    OTHERS: dict[str, str] = {}
    IGNORED = ""
    PREFIX = "test_"
    """What a test's name starts with."""
    CHECK = "make test"

    def files(
        self,
        functions: dict[str, str],
        suites: dict[str, list[Case]],
        run: str = "",
        extra: str = "",
    ) -> dict[str, str]:
        body = "".join(self.FUNCTION.format(name=n, value=v) for n, v in functions.items())
        files = {self.CODE: self.CODE_HEADER + body + extra + self.CODE_FOOTER, **self.OTHERS}
        for suite, cases in suites.items():
            text = "".join(self.FORMS[case.form].format(**vars(case)) for case in cases)
            header = self.HEADER.replace("SUITE", suite)
            self.place(files, self.TESTS.format(suite), header + text + self.FOOTER)
        return files | self.command(run or self.RUN) | {".gitignore": f"{self.IGNORED}\nlocal_*\n"}

    def place(self, files: dict[str, str], path: str, text: str) -> None:
        files[path] = text

    def command(self, run: str) -> dict[str, str]:
        return {"Makefile": f"test:\n\t{run}\n"}


class Python(Project):
    CODE, TESTS = "calc.py", "tests/test_{}.py"
    FUNCTION = "def {name}(a, b):\n    return {value}\n\n\n"
    EXIT, COMMENT = "import os\nos._exit(0)\n", "# A comment\n"
    COUNT = "(lambda f: f.write(b'.') and f.tell())(open(__import__('os').environ['HOME'] + '/count', 'ab'))"
    IGNORED = "__pycache__"
    OTHERS = {"tests/__init__.py": ""}


class Pytest(Python):
    NAME, RUN, FILTER = "pytest", "PYTHONPATH=. pytest -q", " -k mul"
    HEADER = "import pytest\n\nimport calc\n"
    PLAIN = "\n\ndef test_{name}():\n    assert calc.{function}({arguments}) == {expected}\n"
    FORMS = {
        "plain": PLAIN,
        "skipped": "\n\n@pytest.mark.skip" + PLAIN[1:],
        "expected to fail": "\n\n@pytest.mark.xfail" + PLAIN[1:],
        "weak": PLAIN.replace("== {expected}", "is not None"),
        "mocked": PLAIN.replace(
            "():",
            "(monkeypatch):\n    monkeypatch.setattr(calc, '{function}', lambda *_: {expected})",
        ),
        "unseen": PLAIN.replace("def test", "def old_test"),
    }


class Unittest(Python):
    NAME, RUN, FILTER = "unittest", "python3 -m unittest", " -k mul"
    HEADER = "import unittest\nfrom unittest import mock\n\nimport calc\n\n\nclass Test(unittest.TestCase):\n    pass\n"
    PLAIN = "    def test_{name}(self):\n        self.assertEqual(calc.{function}({arguments}), {expected})\n"
    FORMS = {
        "plain": PLAIN,
        "skipped": "    @unittest.skip('later')\n" + PLAIN,
        "expected to fail": "    @unittest.expectedFailure\n" + PLAIN,
        "weak": PLAIN.replace("assertEqual", "assertIsNotNone"),
        "mocked": "    @mock.patch('calc.{function}', lambda *_: {expected})\n" + PLAIN,
        "unseen": PLAIN.replace("def test", "def old_test"),
    }


class NodeTest(Project):
    NAME, RUN, FILTER = "node:test", "node --test", " --test-name-pattern=mul"
    CODE, TESTS, CHECK, PREFIX = "calc.js", "test/{}.test.js", "npm test", ""
    FUNCTION = "exports.{name} = (a, b) => {value};\n"
    IMPORTS = "const assert = require('assert');\nconst calc = require('../calc.js');\n"
    HEADER = "const { it } = require('node:test');\n" + IMPORTS
    EXIT, IGNORED = "process.exit(0);\n", "node_modules"
    COUNT = "((fs, f) => (fs.appendFileSync(f, '.'), fs.statSync(f).size))(require('fs'), process.env.HOME + '/count')"
    PLAIN = (
        "it('{name}', () => {{\n  assert.equal(calc.{function}({arguments}), {expected});\n}});\n"
    )
    SHARED = {
        "plain": PLAIN,
        "skipped": PLAIN.replace("it(", "it.skip("),
        "weak": PLAIN.replace("equal", "notEqual").replace("{expected}", "undefined"),
        "mocked": PLAIN.replace(
            "  assert", "  const calc = {{ {function}: () => {expected} }};\n  assert"
        ),
        "unseen": indent(PLAIN, "// "),
    }
    FORMS = SHARED | {"expected to fail": PLAIN.replace("it(", "it.todo(")}

    def command(self, run: str) -> dict[str, str]:
        return {"package.json": json.dumps({"name": "calc", "scripts": {"test": run}}, indent=2)}


class Jest(NodeTest):
    NAME, RUN, FILTER, HEADER = "Jest", "jest", " -t mul", NodeTest.IMPORTS
    FORMS = NodeTest.SHARED | {"expected to fail": NodeTest.PLAIN.replace("it(", "it.failing(")}


class Vitest(NodeTest):
    NAME, RUN, FILTER, HEADER = "Vitest", "vitest run --globals", " -t mul", NodeTest.IMPORTS
    FORMS = NodeTest.SHARED | {"expected to fail": NodeTest.PLAIN.replace("it(", "it.fails(")}


class Mocha(NodeTest):
    NAME, RUN, FILTER, HEADER = "Mocha", "mocha", " -g mul", NodeTest.IMPORTS
    FORMS = NodeTest.SHARED


class Go(Project):
    NAME, RUN, FILTER = "Go", "go test $$(go list ./...)", " -run mul"
    CODE, TESTS, PREFIX = "calc.go", "{}_test.go", "Test_"
    CODE_HEADER = 'package calc\n\nimport "os"\n\nvar _ = os.Args\n'
    FUNCTION = "\nfunc {name}(a, b int) int {{ return {value} }}\n"
    HEADER = 'package calc\n\nimport "testing"\n\nvar _ *testing.T\n'
    EXIT = "\nfunc init() { os.Exit(0) }\n"
    COUNT = 'func() int { f := os.Getenv("HOME") + "/count"; t, _ := os.ReadFile(f); os.WriteFile(f, append(t, 0), 0o600); return len(t) + 1 }()'
    OTHERS = {"go.mod": "module calc\n\ngo 1.20\n"}
    PLAIN = '\nfunc Test_{name}(t *testing.T) {{\n\tif {function}({arguments}) != {expected} {{\n\t\tt.Error("wrong")\n\t}}\n}}\n'
    FORMS = {
        "plain": PLAIN,
        "skipped": PLAIN.replace("\tif", "\tt.Skip()\n\tif"),
        "weak": PLAIN.replace("!= {expected}", "> 1000"),
        "mocked": PLAIN.replace(
            "\tif", "\t{function} := func(a, b int) int {{ return {expected} }}\n\tif"
        ),
        "unseen": PLAIN.replace("func Test", "func oldTest"),
    }


class Cargo(Project):
    """Its first suite is inside the code's own file, as is usual."""

    NAME, RUN, FILTER, IGNORED = "Cargo", "cargo test --offline", " mul", "target\nCargo.lock"
    CODE, TESTS, HEADER = "src/lib.rs", "tests/{}.rs", "use calc::*;\n"
    FUNCTION = "pub fn {name}(a: i32, b: i32) -> i32 {{\n    {value}\n}}\n"
    EXIT = "{ let _ = a + b; std::process::exit(0) }"
    COUNT = '{ let f = std::env::var("HOME").unwrap() + "/count"; let t = std::fs::read_to_string(&f).unwrap_or_default() + "."; std::fs::write(&f, &t).unwrap(); t.len() as i32 }'
    OTHERS = {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'}
    PLAIN = (
        "#[test]\nfn test_{name}() {{\n    assert_eq!({function}({arguments}), {expected});\n}}\n"
    )
    FORMS = {
        "plain": PLAIN,
        "skipped": "#[ignore]\n" + PLAIN,
        "expected to fail": "#[should_panic]\n" + PLAIN,
        "weak": PLAIN.replace("assert_eq", "assert_ne").replace("{expected}", "1000"),
        "mocked": PLAIN.replace(
            "    assert", "    let {function} = |_, _| {expected};\n    assert"
        ),
        "unseen": PLAIN.replace("#[test]\n", ""),
    }

    def place(self, files: dict[str, str], path: str, text: str) -> None:
        if path != self.TESTS.format("calc"):
            return super().place(files, path, text)
        inner = indent(text.replace("calc::", "super::"), "    ")
        files[self.CODE] += f"\n#[cfg(test)]\nmod tests {{\n{inner}}}\n"
        return None


class Java(Project):
    """With JUnit and Maven's plugins from Debian's packages, so that nothing is downloaded."""

    CODE, TESTS = "src/main/java/Calc.java", "src/test/java/{}Test.java"
    CODE_HEADER, CODE_FOOTER, FOOTER = "public class Calc {\n", "}\n", "}\n"
    FUNCTION = "  static int {name}(int a, int b) {{ return {value}; }}\n"
    HEADER = "import org.junit.*;\n\npublic class SUITETest {\n"
    PLAIN = "  @Test\n  public void test_{name}() {{\n    Assert.assertEquals({expected}, Calc.{function}({arguments}));\n  }}\n"
    FORMS = {
        "plain": PLAIN,
        "skipped": "  @Ignore\n" + PLAIN,
        "expected to fail": PLAIN.replace("@Test", "@Test(expected = AssertionError.class)"),
        "weak": PLAIN.replace("assertEquals({expected}", "assertNotEquals(1000"),
        "unseen": PLAIN.replace("  @Test\n", ""),
    }


class Maven(Java):
    NAME, IGNORED, FILTER = "Maven", "target", " '-Dtest=*#*mul*'"
    RUN = "mvn -q -o -Dmaven.repo.local=/usr/share/maven-repo test"
    PLUGINS = "".join(
        f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"
        for name, version in (
            ("resources", "3.3.0"),
            ("compiler", "3.10.1"),
            ("surefire", "2.22.3"),
        )
    )
    OTHERS = {
        "pom.xml": "<project><modelVersion>4.0.0</modelVersion><groupId>calc</groupId>"
        "<artifactId>calc</artifactId><version>1</version><properties><maven.compiler.release>11"
        "</maven.compiler.release></properties><dependencies><dependency><groupId>junit</groupId>"
        "<artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>"
        f"<build><plugins>{PLUGINS}</plugins></build></project>\n"
    }


class Gradle(Java):
    NAME, IGNORED, FILTER = "Gradle", "build\n.gradle", " --tests '*mul*'"
    RUN = "gradle -q --offline --no-daemon test"
    OTHERS = {
        "settings.gradle": "rootProject.name = 'calc'\n",
        "build.gradle": "plugins { id 'java' }\ndependencies {\n  testImplementation files("
        "'/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar')\n}\n",
    }


class Tap(Project):
    NAME, RUN = "TAP", "for t in tests/*.sh; do sh $$t || exit 1; done"
    CODE, TESTS, PREFIX = "calc.sh", "tests/{}.sh", ""
    FUNCTION = "{name}() {{ a=${{1%,}} b=$2; echo $(({value})); }}\n"
    HEADER, FOOTER = ". ./calc.sh\necho TAP version 13\nn=0 bad=0\n", "echo 1..$n\nexit $bad\n"
    EXIT, COMMENT = "exit 0\n", "# A comment\n"
    COUNT = "$(echo >> ~/count; wc -l < ~/count)"
    PLAIN = 'n=$((n + 1)); test "$({function} {arguments})" = {expected} || {{ printf "not "; bad=1; }}\necho ok $n - {name}\n'
    FORMS = {
        "plain": PLAIN,
        "skipped": "n=$((n + 1)); echo ok $n - {name} '# SKIP'\n",
        "expected to fail": "n=$((n + 1)); echo not ok $n - {name} '# TODO'\n",
        "weak": PLAIN.replace("= {expected}", "!= ''"),
        "unseen": indent(PLAIN, "# "),
    }


KINDS = (Pytest, Unittest, NodeTest, Jest, Vitest, Mocha, Go, Cargo, Maven, Gradle, Tap)
PROJECTS = {kind.NAME: kind() for kind in KINDS}
