"""An agent's session, which calls the hooks as its host would."""

import json
import os

from waypost.integrations.hooks.protocol import KINDS

EVENTS = {host: {kind: name for name, kind in names.items()} for host, names in KINDS.items()}


class Session:
    def __init__(self, project, host="claude", id="0000-1111-222233334444", **env):
        self.project, self.host, self.id, self.env = project, host, id, env
        self.actor = f"{host}:{id[-12:]}"

    def raw(self, payload):
        env = {**os.environ, "WAYPOST_DEBUG": "1", **self.env}
        done = self.project.cli("hook", "--host", self.host, input=json.dumps(payload), env=env)
        return json.loads(done.stdout) if done.stdout else None

    def __call__(self, kind, **fields):
        """The text that reaches the agent."""
        name = EVENTS[self.host][kind]
        root = str(self.project.root)
        if self.host == "cursor":
            fields |= {"conversation_id": self.id, "workspace_roots": [root]}
        else:
            fields |= {"session_id": self.id, "cwd": root}
        return text_of(self.raw({"hook_event_name": name, **fields}), self.host, name)

    def api(self):
        return self.project.api(self.actor)


def text_of(reply, host, name):
    if reply is None:
        return ""
    stop = KINDS[host][name] == "stop"
    if host == "cursor":
        text = reply.pop("followup_message" if stop else "additional_context")
        assert reply == {}
    elif stop:
        text = reply.pop("reason")
        assert reply == {"decision": "block"}
    else:
        text = reply["hookSpecificOutput"].pop("additionalContext")
        assert reply == {"hookSpecificOutput": {"hookEventName": name}}
    assert 0 < len(text.encode()) <= 10_000
    assert text.startswith("Waypost hook:")
    return text
