"""Requests to pages and forms. Each passes the gate, and has a thread and a store of its own."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waypost.commands.base import as_error
from waypost.reports import charts, html, job
from waypost.reports.context import Page, PageContext
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import inert, random_hex
from waypost.web import actions, pages, record

PAGES: dict[str, Callable[[PageContext], Page]] = {
    "": html.overview,
    "job": job.page,
    "diff": record.changed_file,
    "board": pages.board,
    "graph": pages.graph,
    "runs": charts.timeline,
    "evidence": pages.evidence_page,
    "wiki": pages.wiki,
    "briefing": pages.briefing_page,
    "search": pages.search_page,
    "missions": pages.mission_list,
    "show": record.show,
}
_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_LARGEST_FORM = 1_000_000
_REPLIES_KEPT = 20
_DATABASE_SECONDS = 2.0

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    # With no-referrer, a browser would send our own forms with the origin "null".
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Site:
    def __init__(self, token: str, root: str, mission: str, actor: str) -> None:
        self._token, self._root, self._actor = token, root, actor
        self._mission = mission or os.environ.get("WAYPOST_MISSION", "")
        self._replies: dict[str, Json] = {}
        """What recent actions said, for the page that a browser without scripts is sent to."""
        html.prepare()
        self.app = Starlette(routes=[Route("/{name:path}", self._answer, methods=["GET", "POST"])])

    async def _answer(self, request: Request) -> Response:
        name, query = request.path_params["name"], dict(request.query_params)
        if request.method == "POST":
            return await self._act(request, name, query)
        if name in _STATIC:
            content = (files("waypost.reports") / "static" / name).read_bytes()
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
            reply = {"ok": False, "text": inert(actions.explain(as_error(problem)))}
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
        context = None
        try:
            with self._opened(query.get("mission", self._mission)) as ws:
                context = PageContext(ws, self._token, name, query)
                context.arrive()
                if name not in PAGES:
                    hint = "Check the address, or choose a page from the menu."
                    raise WaypostError("not_found", "There is no such page.", hint)
                page = PAGES[name](context) if context.has_something_for(name) else html.welcome()
                return HTMLResponse(html.render(page, context, reply), status)
        except Exception as problem:
            error = as_error(problem)
            page = Page("error", "Not found" if error.code == "not_found" else "Error", error=error)
            status = {"not_found": 404, "usage": 400, "internal": 500}.get(error.code, 409)
            if context is None:  # the root itself is gone
                return Response(inert(str(error)), status, media_type="text/plain")
            return HTMLResponse(html.render(page, context, reply), status)

    @contextmanager
    def _opened(self, mission: str) -> Iterator[Workspace]:
        """The root is looked for each time, since a workspace may have appeared."""
        ws = Workspace.open(self._root, actor=self._actor)
        ws.mission_name = "" if mission == "all" else mission
        ws.store.retry_seconds = _DATABASE_SECONDS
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


class Gate:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token.encode()
        ending = f":{port}" if port != 80 else ""
        self._hosts = (f"127.0.0.1{ending}", f"localhost{ending}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope))
        answer = PlainTextResponse(f"{refusal}\n", 403) if refusal else self._app
        await answer(scope, receive, guarded)

    def _refusal(self, request: Request) -> str:
        host = request.headers.get("host", "").lower()
        if host not in self._hosts:
            return f"This server answers only as {self._hosts[0]}."
        if any(origin != f"http://{host}" for origin in request.headers.getlist("origin")):
            return "Requests from other sites are refused."
        given = request.query_params.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(given, self._token):
            return "Open the whole URL that `waypost serve` printed. It changes at each start."
        return ""
