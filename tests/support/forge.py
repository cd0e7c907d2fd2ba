"""Run a command beside a mock of GitHub's and GitLab's APIs: forge.py STATE COMMAND...

It is meant for a network namespace of its own, and refuses to run where there is a way out. The
issue and the pull requests are kept in the JSON file STATE.
"""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

TOKEN = "dummy-token"
PULL = "http://github.localhost/o/r/pull/1"
MERGE = "http://gitlab.localhost/o/r/-/merge_requests/1"
state = {}


def github(path, sent):
    pulls, issue = state["pulls"], state["issue"]
    if path.endswith("/pulls/1"):
        pulls[0]["body"] = sent["body"]
        return {}
    name, given = re.search(r"(?:query|mutation) (\w+)", sent["query"])[1], sent["variables"]
    if name == "PullRequestCreate":
        made = given["input"]
        pulls.append({"head": made["headRefName"], "base": made["baseRefName"]} | made)
        return {"data": {"createPullRequest": {"pullRequest": {"id": "P", "url": PULL}}}}
    if name in ("PullRequestReadyForReview", "ConvertPullRequestToDraft"):
        pulls[0]["draft"] = name == "ConvertPullRequestToDraft"
        return {"data": {}}
    nodes = [
        {"id": "P", "number": 1, "url": PULL, "state": "OPEN", "isDraft": pull["draft"]}
        for pull in pulls
    ]
    repository = {"id": "R", "name": "r", "owner": {"login": "o"}, "viewerPermission": "WRITE"}
    repository |= {"defaultBranchRef": {"name": "main"}, "hasIssuesEnabled": True}
    repository |= {"pullRequests": {"nodes": nodes}, "pullRequest": next(iter(nodes), None)}
    repository["issue"] = issue | {"url": "http://github.localhost/o/r/issues/7"}
    return {"data": {"repository": repository, "repo_000": repository, "viewer": {"login": "me"}}}


def gitlab(method, path, sent):
    pulls, issue = state["pulls"], state["issue"]
    if method == "POST":
        pulls.append({"head": sent["source_branch"], "base": sent["target_branch"]})
    if method in ("POST", "PUT"):
        pulls[0] |= {"title": sent.get("title") or pulls[0]["title"], "body": sent["description"]}
        pulls[0]["draft"] = pulls[0]["title"].startswith("Draft:")
    same = {"id": 1, "iid": 1, "project_id": 1, "source_project_id": 1, "target_project_id": 1}
    same |= {"web_url": MERGE, "state": "opened", "author": {"username": "me"}}
    merges = [same | {"title": pull["title"], "draft": pull["draft"]} for pull in pulls]
    if "/merge_requests" in path:
        return merges if method == "GET" and path.endswith("merge_requests") else merges[0]
    if "/issues/" in path:
        url = "http://gitlab.localhost/o/r/-/issues/7"
        return same | {"title": issue["title"], "description": issue["body"], "web_url": url}
    project = {"id": 1, "path_with_namespace": "o/r", "default_branch": "main", "username": "me"}
    project |= {"path": "r", "namespace": {"path": "o", "full_path": "o"}}
    project |= dict.fromkeys(("web_url", "http_url_to_repo"), "http://gitlab.localhost/o/r")
    return project | {"merge_requests_enabled": True, "merge_requests_access_level": "enabled"}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = urlsplit(self.path).path
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, reply = 401, {"message": "Bad credentials"}
        if TOKEN in str(self.headers):
            is_gitlab = path.startswith("/api/v4")
            status = 200
            reply = gitlab(self.command, path, sent) if is_gitlab else github(path, sent)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def log_message(self, *_):
        pass


def main(kept: str, *command: str) -> int:
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("This network is more than a loopback. Run under: unshare --map-root-user --net")
    state.update(json.loads(Path(kept).read_text()))
    with ThreadingHTTPServer(("127.0.0.1", 8080), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        code = subprocess.call(command)
    Path(kept).write_text(json.dumps(state))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
