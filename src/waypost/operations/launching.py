"""The arguments that the commands which launch agents have in common."""

from typing import Annotated

from waypost.operations.operation import doc
from waypost.store.workspace import Workspace
from waypost.util import globs

Agent = Annotated[
    str | None, doc("claude, codex, gemini or opencode. Default: the only one on PATH.", "NAME")
]
AgentCmd = Annotated[str | None, doc("Instead, any command that reads a prompt on stdin.", "CMD")]
Model = Annotated[list[str], doc("The agent's model, for all roles or for one.", "[ROLE=]NAME")]
AgentArg = Annotated[list[str], doc("One more argument for the agent.", "[ROLE=]ARG")]
MaxCost = Annotated[float | None, doc("Start no run once this much is spent.", "USD")]
RunTimeout = Annotated[str, doc("The time limit of each run, and of git's hooks.", "TIME")]
AllowCommit = Annotated[
    list[str],
    doc("Commit these files, although they look secret, are large or were ignored.", "GLOB"),
]
AllowDirty = Annotated[bool, doc("Start despite your uncommitted changes, and leave them.")]


def allowed(ws: Workspace, patterns: list[str]) -> list[str]:
    return [globs.normalise(text, ws.root, "--allow-commit", in_a_list=True) for text in patterns]
