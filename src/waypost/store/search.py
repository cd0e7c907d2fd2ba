"""Full-text search, for the index of records and for the wiki."""

import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby

from msgspec import Struct

from waypost.records.base import Record

# Advice has a table of its own, so that taking a task costs the same however many tasks exist.
SEARCH_SCHEMA = """
CREATE VIRTUAL TABLE search USING fts5 (text, labels, content='', tokenize='porter unicode61');
CREATE VIRTUAL TABLE advice USING fts5 (text, content='', tokenize='porter unicode61');
"""

Tier = tuple[bool, int]
"""Whether it has ceased to stand, and how well it matches. Lower tiers come first."""
NAMED, ALL_WORDS, SOME_WORDS = range(3)

COUNTED = 10_000
"""A search with a limit stops counting here, or just past its limit if that is further."""
_WINDOW = 1_000
_ADVICE = ("lesson", "dead-end")

_MOST_ADVICE_TERMS = 16
_COMMON = 100
"""A word that more rows hold tells nothing, and reading them all would be slow."""
_ROUTINE = """add again always bug build change check code create done end error fail feature file
first fix get implement improve just keep last lesson like make mission need never new next now old
pass project remove run set start step still support task test thing time tried try two update use
used using way work write
一个 使用 修复 修改 功能 可以 实现 我们 任务 文件 测试 添加 问题 需要 不要"""

_MOST_TERMS = 64
_JOINERS = "_-./'"
_BREAKS = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) in _JOINERS)}

_FILLER = """a about after all also an and any are as at be because been before but by can could did
do does each for from had has have how i if in into is it its may more must no not of on one only or
other our out over should so some than that the their them then there these they this those to too
under up was we were what when where which while who why will with without would you your"""
FILLER = frozenset(_FILLER.split())
"""Words that say nothing about a subject."""


class Wording(Struct, frozen=True):
    """What is indexed about one record or page."""

    text: str
    name: str
    kinds: tuple[str, ...]
    stands: bool
    advises: bool


Rewording = tuple[int | None, Wording | None, Wording | None]
"""A row's number, what was indexed about it, and what is to be."""


def wording_of(record: Record) -> Wording | None:
    if not (text := record.search_text()):
        return None
    sort = getattr(record, "kind", "") if record.KIND == "note" else ""
    kinds = (record.KIND, sort) if sort else (record.KIND,)
    return Wording(text, record.id, kinds, not record.void, sort in _ADVICE)


def reword(db: sqlite3.Connection, changes: Iterable[Rewording]) -> None:
    changed = [change for change in changes if change[1] != change[2]]
    # These tables keep no text, so a row is deleted by giving its text again.
    _write(db, [(number, old) for number, old, _ in changed if old], "'delete'")
    _write(db, [(number, new) for number, _, new in changed if new], "NULL")


def _write(db: sqlite3.Connection, worded: list[tuple[int | None, Wording]], command: str) -> None:
    rows, advice = [], []
    for number, wording in worded:
        text = indexable(wording.text)
        labels = f"{_label('id', wording.name)} {_sort_labels(wording.kinds, wording.stands)}"
        rows.append((number, text, labels))
        if wording.advises and wording.stands:
            advice.append((number, text))
    if rows:
        insert = f"INSERT INTO search (search, rowid, text, labels) VALUES ({command}, ?, ?, ?)"
        db.executemany(insert, rows)
    if advice:
        db.executemany(f"INSERT INTO advice (advice, rowid, text) VALUES ({command}, ?, ?)", advice)


def search_rows(
    db: sqlite3.Connection, query: str, kinds: Sequence[str], limit: int
) -> tuple[list[tuple[Tier, int]], int]:
    """The best rows, each with its tier, and the number that match. See ``COUNTED``."""
    terms = query_terms(query)
    loose = dict.fromkeys([*terms, *(part for term in terms[:16] for part in term_parts(term))])
    phrases = (f"text:{as_phrase(term)}" for term in loose)
    spread = {phrase: _count(db, phrase, COUNTED) for phrase in phrases}
    # To weigh a word, SQLite reads every row that has it. A very common one weighs little anyway.
    weighed = " OR ".join(phrase for phrase, count in spread.items() if 0 < count < COUNTED)
    most = max(COUNTED, limit + 1) if limit else sys.maxsize
    hits: list[tuple[Tier, int]] = []
    total = 0
    for tier, match in sorted(_tiers(query, terms, spread, kinds), key=lambda entry: entry[0]):
        room = limit - len(hits) if limit else most
        reach = room and max(room, _WINDOW if weighed else 0)
        newest = _newest(db, match, reach)
        count = len(newest) if len(newest) < reach else _count(db, match, most - total)
        total = min(most, total + count)
        hits += [(tier, number) for number in _ranked(db, newest, weighed)[:room]]
    return hits, total


def _tiers(
    query: str, terms: list[str], spread: dict[str, int], kinds: Sequence[str]
) -> Iterator[tuple[Tier, str]]:
    """Disjoint matches. Each is ranked apart, so that a common word buries no better match."""
    if not terms:
        return
    some = list(spread)
    rare = [phrase for phrase in some if spread[phrase] < _WINDOW]
    rare += [f"labels:{_label('id', term)}" for term in terms]
    levels = [
        (NAMED, f"labels:{_label('id', query.strip())}"),
        (ALL_WORDS, " AND ".join(some[: len(terms)])),
        (SOME_WORDS, " OR ".join(rare)),
    ]
    if len(some) > 1:
        levels.append((SOME_WORDS, " OR ".join(some)))
    wanted = " OR ".join(f"labels:{_label('kind', kind)}" for kind in kinds)
    for place, (level, match) in enumerate(levels):
        only = f"({match})" + "".join(f" NOT ({better})" for _, better in levels[:place])
        only = f"({only}) AND ({wanted})" if wanted else only
        yield (False, level), f"({only}) NOT labels:void"
        yield (True, level), f"({only}) AND labels:void"


def _newest(db: sqlite3.Connection, match: str, most: int) -> list[int]:
    query = "SELECT rowid FROM search WHERE search MATCH ? ORDER BY rowid DESC LIMIT ?"
    return [number for (number,) in db.execute(query, (match, most))] if most else []


def _ranked(db: sqlite3.Connection, newest: list[int], weighed: str) -> list[int]:
    """Scoring every match would take seconds, so the older ones follow by age."""
    window, scores = newest[:_WINDOW], {}
    if weighed and len(window) > 1:
        among = f"rowid >= {window[-1]} AND +rowid IN ({','.join(map(str, window))})"
        query = f"SELECT rowid, bm25(search, 1, 0) FROM search WHERE search MATCH ? AND {among}"
        scores = dict(db.execute(query, (weighed,)))
    return [*sorted(window, key=lambda number: scores.get(number, 0)), *newest[_WINDOW:]]


def _count(db: sqlite3.Connection, match: str, most: int) -> int:
    query = "SELECT count(*) FROM (SELECT 1 FROM search WHERE search MATCH ? LIMIT ?)"
    return int(db.execute(query, (match, most)).fetchone()[0]) if most else 0


@cache
def _sort_labels(kinds: tuple[str, ...], stands: bool) -> str:
    return " ".join([_label("kind", kind) for kind in kinds] + (["void"] if not stands else []))


def _label(what: str, value: str) -> str:
    """One token that the tokenizer neither splits nor stems."""
    return f"{what}{value[:200].lower().encode('utf-8', 'replace').hex()}0"


def stem(term: str) -> str:
    """Roughly what a word's forms share. The index has a stemmer; this is for text in hand."""
    for ending in ("ing", "ed", "es", "s", "e"):
        if term.endswith(ending) and len(term) - len(ending) > 2:
            return term.removesuffix(ending)
    return term


_ROUTINE_STEMS = frozenset(map(stem, _ROUTINE.split()))


def related_advice(db: sqlite3.Connection, title: str, more: str, limit: int) -> list[int]:
    """The rows that share enough telling words with a title and further text, the best first."""
    size = db.execute("SELECT count(*) FROM (SELECT 1 FROM advice_docsize LIMIT 400)").fetchone()[0]
    common = min(_COMMON, max(10, size // 4))
    headline = _telling(title)
    shared: dict[int, list[tuple[str, int]]] = {}
    for term in list((headline | _telling(more[:1_000])).values())[:_MOST_ADVICE_TERMS]:
        query = "SELECT rowid FROM advice WHERE advice MATCH ? LIMIT ?"
        rows = db.execute(query, (as_phrase(term), common + 1)).fetchall()
        for (number,) in rows if len(rows) <= common else ():
            shared.setdefault(number, []).append((term, len(rows)))
    scored = [
        (sum((1 + (stem(term) in headline)) / count**0.25 for term, count in found), number)
        for number, found in shared.items()
        if _is_enough([term for term, _ in found], headline)
    ]
    return [number for _, number in sorted(scored, reverse=True)[:limit]]


def _is_enough(shared: list[str], headline: dict[str, str]) -> bool:
    """Long texts share a word or two by chance, so fewer than three must include the title's."""
    in_title = any(stem(term) in headline for term in shared)
    if len(shared) == 1:
        return in_title and (len(headline) <= 3 or "_" in shared[0])
    return in_title or not headline or len(shared) > 2


def _telling(text: str) -> dict[str, str]:
    """The words that could mark a subject, by their stems."""
    return {
        stem(term): term
        for term in query_terms(text)
        if len(term) > 1
        and not (term in FILLER or term.isdigit() or stem(term) in _ROUTINE_STEMS)
        # A pair with hiragana in it is nearly always grammar.
        and not any("\u3040" <= char <= "\u309f" for char in term)
    }


def fold_case(text: str) -> str:
    """Lower case, without accents or width, and with each symbol, such as an emoji, as a word."""
    if text.isascii():
        return text.lower()
    from unicodedata import category, normalize

    plain = normalize("NFKD", text).casefold()
    changes = {}
    for char in set(plain):
        if "\u0300" <= char <= "\u036f" or "\ufe00" <= char <= "\ufe0f":
            changes[ord(char)] = ""
        elif category(char) == "So":
            changes[ord(char)] = f" u{ord(char):x}0 "
        elif not char.isascii() and category(char)[0] not in "LMN":
            changes[ord(char)] = "'" if char == "\u2019" else " "
    return normalize("NFC", plain.translate(changes))


def is_unspaced(char: str) -> bool:
    """Kana, CJK ideographs and Hangul, which are written without spaces between words."""
    return (
        "\u3005" <= char <= "\u9fff"
        or "\uac00" <= char <= "\ud7af"
        or "\uf900" <= char <= "\ufaff"
        or "\U00020000" <= char <= "\U0003ffff"
    )


def indexable(text: str) -> str:
    """Unspaced scripts become overlapping pairs, so that a two-character word can be found."""
    if text.isascii():
        return text.lower()
    return " ".join(
        " ".join([*_pairs(run), run[-1]]) if unspaced else run for unspaced, run in _runs(text)
    )


def query_terms(query: str) -> list[str]:
    """A query's words. One like ``parse_header`` stays whole, and is matched as a phrase."""
    found: list[str] = []
    for unspaced, run in _runs(query):
        if unspaced:
            found += _pairs(run) or [run]
        else:
            found += [word.strip(_JOINERS) for word in run.translate(_BREAKS).split()]
    found = [term for term in dict.fromkeys(found) if any(map(str.isalnum, term))]
    return ([term for term in found if term not in FILLER] or found)[:_MOST_TERMS]


def term_parts(term: str) -> list[str]:
    """The words inside a joined term that are worth finding alone."""
    pieces = term.translate(dict.fromkeys(map(ord, _JOINERS), " ")).split()
    return [piece for piece in pieces if len(piece) > 2 and piece not in FILLER and piece != term]


def as_phrase(term: str) -> str:
    """A term for FTS5, where nothing in it acts as an operator."""
    # A lone character is the start of a pair, or else the end of a run.
    return f'"{term}"' + ("*" if len(term) == 1 and is_unspaced(term) else "")


def _runs(text: str) -> Iterator[tuple[bool, str]]:
    text = fold_case(text)
    if text.isascii() or max(text) < "\u3005":
        return iter([(False, text)])
    return ((unspaced, "".join(run)) for unspaced, run in groupby(text, is_unspaced))


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]
