"""A real ``waypost serve``, and a mission in which every text is hostile."""

import json
import subprocess
from contextlib import closing, contextmanager
from html.parser import HTMLParser
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from support.scripted_agent import scripted

HOSTILE = """"'></title></textarea><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""
MARKDOWN = f"""**Bold** {HOSTILE}

<iframe src="/board"></iframe>

[link](javascript:alert(3)) ![picture](/x.png) <javascript:alert(4)> [[plain]]
[[plain|<script>alert(5)</script>]] [[<script>alert(6)</script>]]

```"onmouseover=alert(7)
code
```

| a |
|--:|
| b |
"""


class Document(HTMLParser):
    def __init__(self, html: str):
        super().__init__()
        self.elements, self._words = [], []
        self.feed(html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._words.append(data)

    def values(self, *names) -> list[str]:
        return [attrs[name] for _, attrs in self.elements for name in names if name in attrs]


class Site:
    def __init__(self, url: str):
        self.url, parts = url, urlsplit(url)
        self.host, self.token = parts.netloc, parts.query.removeprefix("token=")

    def send(self, target, method="GET", body=None, **headers):
        with closing(HTTPConnection(self.host, timeout=120)) as connection:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            response.body = response.read().decode()
        return response

    def target(self, path, /, **query) -> str:
        return f"{path}?{urlencode({**query, 'token': self.token})}"

    def get(self, path, /, **query):
        return self.send(self.target(path, **query))

    def text(self, path, /, **query) -> str:
        response = self.get(path, **query)
        assert response.status == 200, Document(response.body).text
        return Document(response.body).text

    def act(self, do, **fields) -> dict:
        form = urlencode({"do": do, **fields})
        return json.loads(self.send(self.target("/"), "POST", form, Accept="application/json").body)


@contextmanager
def served(project, program="waypost"):
    with subprocess.Popen(
        [program, "serve", "--port", "0"], cwd=project.root, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Site(process.stdout.readline().strip())
        finally:
            process.kill()


def fill_with_hostile_text(project) -> None:
    project.write("hostile.txt", HOSTILE)
    with project.api() as person, project.api(f"agent {HOSTILE}") as agent:
        person.mission_start(goal=HOSTILE, id="m", criterion=[HOSTILE])
        person.task_add(title=HOSTILE, id="checked", check="cat hostile.txt; test -f made.txt")
        for name in ("reviewed", "blocked"):
            person.task_add(title=HOSTILE, id=name, accept=[HOSTILE], after=["checked"])
        worker = "cat hostile.txt; cp hostile.txt made.txt"
        project.cli("loop", "--no-commit", "--max-runs", 1, *scripted(worker=worker), code=None)
        assert person.show(id="checked")["status"] == "accepted"
        agent.task_done(id="reviewed", summary=HOSTILE)
        agent.task_block(id="blocked", because=HOSTILE)
        agent.note_add(kind="question", text=HOSTILE)
        basis = agent.note_add(kind="assumption", text=HOSTILE)["id"]
        agent.claim_add(claim=HOSTILE, rests_on=[basis])
        agent.note_retract(id=basis, because=HOSTILE)
        agent.remind_add(text=HOSTILE, in_="9h")
        person.steer(text=HOSTILE)
        person.wiki_write(title="Plain", summary=HOSTILE, content=MARKDOWN)
