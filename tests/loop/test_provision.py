"""A worktree gets what the checkout's checks need, and tests its own code with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import OUTER_ENVIRONMENT
from support.project import Project
from support.scripted_agent import HONEST, add_tasks, calls, scripted

pytestmark = pytest.mark.system

WORKERS = pytest.mark.parametrize("workers", [1, 2])


@WORKERS
def test_ignored_dependencies_and_settings_are_copies(project, wp, workers):
    project.write(".gitignore", "node_modules/\n.env\ndist/\nlocal/\n")
    project.write(".worktreeinclude", "local/cert\n")
    project.write("app/main.js")
    project.commit()
    needed = ["node_modules/x/i.js", "app/node_modules/y/i.js", "app/.env", "local/cert"]
    for name in [*needed, "dist/out.js", "local/other"]:
        project.write(name, "original\n")
    (Path.home() / "secrets").write_text("original\n")
    (project.root / ".env").symlink_to(Path.home() / "secrets")
    check = f"cat {' '.join(needed)} .env a.txt && ! ls dist && ! ls local/other"
    add_tasks(wp, "a", check=check)
    worker = f"{HONEST}; echo changed >> node_modules/x/i.js"
    project.cli("loop", "--workers", workers, *scripted(worker=worker))
    assert not (project.job.root / ".env").is_symlink()
    assert (project.root / needed[0]).read_text() == "original\n"
    assert project.json("diff")["diffstat"].split()[0] == "a.txt"


def python_project(project):
    """An environment as an editable install leaves it: a .pth file, and a script with a shebang."""
    project.write("src/calc/__init__.py", "from calc._version import V\nANSWER = 1\n")
    project.write(".gitignore", ".venv/\n_version.py\n")
    project.commit()
    project.write("src/calc/_version.py", "V = 1\n")
    venv = project.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "calc.pth").write_text(f"{project.root}/src\n")
    script = f"#!/bin/sh\n'''exec' \"{venv}/bin/python\" \"$0\" \"$@\"\n' '''\n"
    script += "import calc; assert calc.ANSWER == 42\n"
    project.write(".venv/bin/check", script).chmod(0o755)
    return venv


@WORKERS
@pytest.mark.parametrize("how", ["relative", "activated", "absolute"])
def test_an_editable_install_leads_to_the_jobs_code(project, wp, monkeypatch, workers, how):
    venv = python_project(project)
    if how == "activated":
        monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    check = {"relative": ".venv/bin/check", "activated": "check"}.get(how, f"'{venv}/bin/check'")
    add_tasks(wp, "a", check=check)
    worker = "echo ANSWER = 42 >> src/calc/__init__.py"
    project.cli("loop", "--workers", workers, *scripted(worker=worker))
    assert calls() == ["worker a"]
    assert project.shell(".venv/bin/check").returncode == 1


def test_a_check_that_names_the_checkout_is_refused_before_any_agent(project):
    check = f"cd '{project.root}' && true"
    ended = project.json("loop", "Ship", "--check", check, *scripted(), code=3)
    assert "would test your checkout" in ended["reason"] and not calls()


@WORKERS
def test_npm_workspaces_in_a_monorepos_subfolder(project, monkeypatch, workers):
    npm = shutil.which("npm", path=OUTER_ENVIRONMENT["PATH"])
    if not npm:
        pytest.skip("npm is not installed")
    for program in ("node", "npm"):
        (Path.home() / "bin").mkdir(exist_ok=True)
        found = shutil.which(program, path=OUTER_ENVIRONMENT["PATH"])
        (Path.home() / "bin" / program).symlink_to(found)
    monkeypatch.setenv("PATH", f"{Path.home()}/bin:{os.environ['PATH']}")
    project.write("package.json", '{"name": "all", "workspaces": ["lib", "app"]}')
    project.write("lib/package.json", '{"name": "@my/lib", "version": "1.0.0"}')
    project.write("lib/index.js", "module.exports = 1;\n")
    project.write("app/package.json", '{"name": "app", "dependencies": {"@my/lib": "*"}}')
    project.write("app/test.js", "process.exit(require('@my/lib') === 42 ? 0 : 1);\n")
    project.write(".gitignore", "node_modules\n")
    assert project.shell("npm install --offline --no-audit").returncode == 0
    project.commit()
    app = Project(project.root / "app")
    worker = "echo 'module.exports = 42;' > ../lib/index.js"
    terms = ["Answer", "--check", "node test.js", "--workers", workers]
    app.cli("loop", *terms, *scripted(worker=worker))
    assert app.shell("node test.js").returncode == 1
    app.cli("merge")
    assert app.shell("node test.js").returncode == 0


@WORKERS
def test_submodules_are_there_without_their_remote(project, wp, workers):
    library = Project(project.root.parent / "library")
    library.write("lib.txt", "From the library.\n")
    library.git("init", "-q")
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.root, "lib")
    project.commit()
    shutil.rmtree(library.root)
    add_tasks(wp, "a", check="cat lib/lib.txt a.txt")
    worker = f"git submodule -q update --init; {HONEST}"
    project.cli("loop", "--workers", workers, "--merge", *scripted(worker=worker))
    assert (project.root / "lib/lib.txt").exists() and not project.git("status", "--porcelain")
    assert project.git("-C", "lib", "rev-parse", "--show-toplevel") == str(project.root / "lib")


def test_a_commit_in_a_submodule_outlasts_the_worktree(project, wp):
    project.git("clone", "-q", ".", library := Path.home() / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    project.commit()
    add_tasks(wp, "a", check="grep -q added lib/README.md")
    worker = "cd lib; echo added >> README.md; git commit -qam Add"
    shutil.rmtree(project.json("loop", *scripted(worker=worker))["worktree"])
    project.cli("merge")
    commit = project.git("rev-parse", "HEAD:lib")
    assert "added" in project.git("-C", "lib", "show", f"{commit}:README.md")


def test_a_job_in_a_project_that_is_itself_a_submodule(project):
    outer = Project(project.root.parent / "outer")
    outer.write("top.txt")
    outer.git("init", "-q")
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", project.root, "inner")
    inner = Project(outer.root / "inner")
    worker = "touch a; waypost note add finding Seen"
    inner.cli("loop", "Ship", "--check", "test -f a", "--merge", *scripted(worker=worker))
    assert (inner.root / "a").exists() and "Seen" in inner.cli("note", "list").stdout
