"""A fingerprint follows the content of the files, and nothing else."""

import os

import pytest
from support.project import Project

from waypost.checks.fingerprint import GitStatus, Tree, _status_manifest
from waypost.store.paths import Paths


def fingerprint(project, *paths):
    """Both ways of finding it must agree."""
    place = Paths(str(project.root))
    plain = Tree(place)
    assert not place.top or _status_manifest(place.root, GitStatus(place).unstaged()) == plain.files
    return plain.fingerprint(paths)


def relink(root):
    (root / "link").unlink()
    (root / "link").symlink_to("nowhere")


def file_to_folder(root):
    (root / "code").unlink()
    (root / "code").mkdir()
    (root / "code/inner").touch()


CHANGES = {
    "edited": lambda root: (root / "code").write_text("two\n"),
    "untracked": lambda root: (root / "new").touch(),
    "deleted": lambda root: (root / "code").unlink(),
    "renamed": lambda root: (root / "code").rename(root / "moved"),
    "executable": lambda root: (root / "code").chmod(0o755),
    "relinked": relink,
    "link to a folder": lambda root: (root / "up").symlink_to(".."),
    "file to folder": file_to_folder,
}


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_and_committing_it_does_not(folder, change, git):
    folder.write("code", "one\n")
    (folder.root / "link").symlink_to("code")
    if git:
        folder.git("init", "-q")
        folder.commit()
    before = fingerprint(folder)
    CHANGES[change](folder.root)
    after = fingerprint(folder)
    assert after != before
    folder.git("init", "-q")
    folder.commit()
    assert fingerprint(folder) == after


def test_odd_names_count_and_survive_a_commit(project):
    seen = [fingerprint(project)]
    for name in (
        "a b",
        "a\nb",
        "a\tb",
        'a"b',
        "a\\b",
        "-a",
        "a\r",
        ":a",
        "名",
        os.fsdecode(b"\xff"),
    ):
        project.write(name, "text")
        seen.append(fingerprint(project))
    assert len(set(seen)) == len(seen)
    project.commit()
    assert fingerprint(project) == seen[-1]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_telling_git_not_to_look_hides_nothing(project, flag):
    before = fingerprint(project)
    project.git("update-index", flag, "README.md")
    assert fingerprint(project) == before
    project.write("README.md", "Changed")
    assert fingerprint(project) != before


@pytest.mark.parametrize("setting", ["true", "input", "text=auto", "text"])
def test_line_end_conversion_does_not_make_a_commit_show(project, setting):
    project.write("old", "committed with\r\nthese ends\r\n")
    project.commit()
    if setting.startswith("text"):
        project.write(".gitattributes", f"* {setting}\n")
    else:
        project.git("config", "core.autocrlf", setting)
    for name in ("old", "new", "README.md"):
        project.write(name, "one\r\ntwo\r\n")
    before = fingerprint(project)
    project.commit()
    assert fingerprint(project) == before


def test_the_files_of_a_submodule_count(project, tmp_path):
    library = Project(tmp_path / "library")
    library.write("code", "one")
    library.git("init", "-q")
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.root, "lib")
    before = fingerprint(project)
    project.write("lib/code", "two")
    after = fingerprint(project)
    assert after != before
    Project(project.root / "lib").commit()
    project.commit()
    assert fingerprint(project) == after


@pytest.mark.parametrize("rules", [".gitignore", ".waypost/ignore"])
def test_ignored_files_caches_and_times_do_not_count(folder, rules):
    if rules == ".gitignore":
        folder.git("init", "-q")
    folder.write(rules, "build/\n")
    code = folder.write("code")
    before = fingerprint(folder)
    for name in ("build/out", ".waypost/wiki/a.md", "a/__pycache__/b.pyc", "node_modules/a/b"):
        folder.write(name)
    os.utime(code, (1, 1))
    assert fingerprint(folder) == before


def test_the_whole_repository_counts_or_only_the_named_paths(project):
    app = Project(project.root / "app")
    app.write("src/code", "one")
    whole, narrow = fingerprint(app), fingerprint(app, "src/**")
    project.write("outside")
    assert (fingerprint(app) == whole, fingerprint(app, "src/**")) == (False, narrow)
    whole = fingerprint(app)
    project.commit()
    assert fingerprint(app) == whole
    app.write("docs")
    assert (fingerprint(app) == whole, fingerprint(app, "src/**")) == (False, narrow)
    app.write("src/code", "two")
    assert fingerprint(app, "src/**") != narrow


def test_without_git_a_very_large_file_is_known_by_size_and_time(folder):
    path = folder.write("large")
    os.truncate(path, 60_000_000)
    before = fingerprint(folder)
    os.utime(path, (1, 1))
    assert fingerprint(folder) != before


def test_nothing_is_written_into_git(project):
    def listing():
        return {path: path.stat().st_mtime_ns for path in (project.root / ".git").rglob("*")}

    project.write("new", "text")
    os.utime(project.root / "README.md", (1, 1))
    before = listing()
    fingerprint(project)
    assert listing() == before


def test_what_is_staged_counts_only_as_it_is_on_disk(project):
    for name in ("edited", "untracked", "hidden"):
        project.write(name)
    project.commit()
    project.write("announced")
    project.write(".gitignore", "hidden\n")
    project.write("edited", "staged\n")
    project.git("add", "edited")
    project.git("add", "--intent-to-add", "announced")
    project.git("rm", "--cached", "-q", "untracked", "hidden")
    project.write("edited", "on disk\n")
    before = fingerprint(project)
    project.commit()
    assert fingerprint(project) == before
