"""Wiki pages as HTML. Raw HTML, links and images stay text; only ``[[page]]`` leads anywhere."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from waypost.util.text import inert

_PAGE_LINK = re.compile(
    r"\[\[([^\[\]\n|#]{1,200})(?:#[^\[\]\n|]{0,200})?(?:\|([^\[\]\n]{1,200}))?]]"
)


def render(text: str, url_of: Callable[[str], str]) -> str:
    """``url_of`` gives nothing for a page that does not exist."""
    parser, env = _parser(), {"url_of": url_of}
    tokens = parser.parse(inert(text), env)
    for token in tokens:
        token.attrs.pop("style", None)  # a table's alignment, which the policy would refuse
        token.info = ""  # a fence's language would become a class
        if token.tag == "h1":
            token.tag = "h2"
    return inert(parser.renderer.render(tokens, parser.options, env))


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.disable(["link", "image", "autolink", "reference", "html_block", "html_inline"])
    parser.inline.ruler.push("page_link", _read_link)
    parser.add_render_rule("page_link", _write_link)
    return parser


def _read_link(state: StateInline, silent: bool) -> bool:
    if not (found := _PAGE_LINK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("page_link", "", 0)
        token.content = found[2] or found[1]
        token.meta["url"] = state.env["url_of"](found[1].strip())
    state.pos = found.end()
    return True


def _write_link(_: object, tokens: Sequence[Token], number: int, *__: object) -> str:
    label, url = escape(tokens[number].content), escape(tokens[number].meta["url"])
    return f'<a href="{url}">{label}</a>' if url else f'<span class="broken">{label}</span>'
