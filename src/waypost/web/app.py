"""Requests to pages and actions. Each request has a thread, and so a store, of its own."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from waypost.commands.base import as_error
from waypost.display import overview, rendering, runs
from waypost.display.visit import Page, Visit
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import inert, random_hex
from waypost.web import actions
from waypost.web.pages import board, briefing, evidence, missions, record, search, wiki

PAGES: dict[str, Callable[[Visit], Page]] = {
    "": overview.overview,
    "board": board.board,
    "graph": board.graph,
    "runs": runs.timeline,
    "evidence": evidence.evidence,
    "wiki": wiki.wiki,
    "briefing": briefing.briefing,
    "search": search.search,
    "missions": missions.missions,
    "show": record.show,
}
_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_LARGEST_FORM = 1_000_000
_REPLIES_KEPT = 20
_PATIENCE_SECONDS = 2.0


class Site:
    def __init__(self, token: str, root: str, mission: str, actor: str) -> None:
        self._token, self._root, self._actor = token, root, actor
        self._mission = mission or os.environ.get("WAYPOST_MISSION", "")
        self._replies: dict[str, Json] = {}
        """What recent actions said, for the page that a browser without scripts is sent to."""
        rendering.prepare()
        self.app = Starlette(routes=[Route("/{name:path}", self._answer, methods=["GET", "POST"])])

    async def _answer(self, request: Request) -> Response:
        name, query = request.path_params["name"], dict(request.query_params)
        if request.method == "POST":
            return await self._act(request, name, query)
        if name in _STATIC:
            content = (files("waypost.display") / "static" / name).read_bytes()
            return Response(content, media_type=_STATIC[name])
        reply = self._replies.get(query.get("said", ""))
        return await run_in_threadpool(self._page, name, query, reply)

    async def _act(self, request: Request, name: str, query: dict[str, str]) -> Response:
        """A form is sent to the page that it is on."""
        form: dict[str, str] = {}
        try:
            form = await _form(request)
            reply: Json = {"ok": True, "text": await run_in_threadpool(self._carry_out, form)}
        except Exception as problem:
            reply = {"ok": False, "text": inert(str(as_error(problem)))}
        if request.headers.get("accept") == "application/json":
            return JSONResponse(reply, 200 if reply["ok"] else 422)
        if not reply["ok"]:
            reply["typed"] = form.get("text", "")
            return await run_in_threadpool(self._page, name, query, reply)
        query["said"] = random_hex(6)
        kept = list(self._replies.items())[-_REPLIES_KEPT:]
        self._replies = dict([*kept, (query["said"], reply)])
        return RedirectResponse(f"/{name if name in PAGES else ''}?{urlencode(query)}", 303)

    def _carry_out(self, form: Mapping[str, str]) -> str:
        with self._opened("") as ws:
            text = actions.carry_out(ws, form)
            return inert("\n".join([*ws.store.notices, text]))

    def _page(self, name: str, query: dict[str, str], reply: Json | None) -> Response:
        status = 422 if reply and not reply["ok"] else 200
        visit = None
        try:
            with self._opened(query.get("mission", self._mission)) as ws:
                visit = Visit(ws, self._token, name, query)
                visit.arrive()
                if name not in PAGES:
                    hint = "Check the address, or choose a page from the menu."
                    raise WaypostError("not_found", "There is no such page.", hint)
                page = PAGES[name](visit) if visit.has_something_for(name) else overview.welcome()
                return HTMLResponse(rendering.render(page, visit, reply), status)
        except Exception as problem:
            error = as_error(problem)
            page = Page("error", "Not found" if error.code == "not_found" else "Error", error=error)
            status = {"not_found": 404, "usage": 400, "internal": 500}.get(error.code, 409)
            if visit is None:  # the root itself is gone
                return Response(inert(str(error)), status, media_type="text/plain")
            return HTMLResponse(rendering.render(page, visit, reply), status)

    @contextmanager
    def _opened(self, mission: str) -> Iterator[Workspace]:
        """The root is looked for each time, since a workspace may have appeared."""
        ws = Workspace.open(self._root, actor=self._actor)
        ws.mission_name = "" if mission == "all" else mission
        ws.store.retry_seconds = _PATIENCE_SECONDS
        try:
            yield ws
        finally:
            ws.store.close()


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_FORM:
            raise usage("That is too long: a text holds at most 64 KiB.")
    return dict(parse_qsl(body.decode(errors="replace")))
