"""Use the served app in Chromium, as a visitor would: check.py [page|add|finish]..."""

import os
import shutil
import sys
import uuid

from playwright.sync_api import Page, expect, sync_playwright


def page(tab: Page) -> None:
    expect(tab.get_by_role("heading", name="Reading list")).to_be_visible()


def add(tab: Page) -> str:
    # Several checks may share one start of the server, so each brings a book of its own.
    title = f"<b>Middlemarch</b> {uuid.uuid4().hex[:6]}"
    tab.get_by_label("Title", exact=True).fill(title)
    tab.get_by_role("button", name="Add").click()
    book = tab.get_by_role("listitem").filter(has_text=title)
    expect(book, "The book should be listed once it is added").to_be_visible()
    tab.reload()
    expect(book, "The book should still be listed after a reload").to_be_visible()
    return title


def finish(tab: Page) -> None:
    box = tab.get_by_role("checkbox", name=add(tab))
    with tab.expect_response(lambda response: response.request.method != "GET"):
        box.check()
    tab.reload()
    expect(box, "The tick should survive a reload").to_be_checked()


CHECKS = {check.__name__: check for check in (page, add, finish)}


def main(names: list[str]) -> None:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab = browser.new_page()
        tab.set_default_timeout(5_000)
        errors: list[str] = []
        tab.on("pageerror", lambda error: errors.append(error.message))
        for name in names or CHECKS:
            tab.goto(f"http://127.0.0.1:{os.environ['WAYPOST_PORT']}/")
            try:
                if not errors:
                    CHECKS[name](tab)
            except AssertionError as failure:
                sys.exit("\n".join([f"{name}: {str(failure).splitlines()[0]}", *errors]))
            if errors:
                sys.exit(f"{name}: the page's script failed in Chromium: {errors[0]}")
            print(f"{name}: passed in Chromium {browser.version}")


main(sys.argv[1:])
