"""A bare remote, and clones of it."""

from pathlib import Path

from support.project import Project


def bare_remote(project: Project) -> Project:
    path = project.root.parent / "remote.git"
    project.git("clone", "-q", "--bare", ".", path)
    project.git("remote", "add", "origin", path)
    return Project(path)


def machine(remote: Project, name: str) -> Project:
    remote.git("clone", "-q", ".", remote.root.parent / name)
    return Project(remote.root.parent / name)


def subjects(remote: Project, branch: str = "main") -> list[str]:
    return remote.git("log", "--format=%s", branch, "--").split("\n")


def hook(git_folder: Path, name: str, script: str) -> Path:
    path = git_folder / "hooks" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
    path.chmod(0o755)
    return path
