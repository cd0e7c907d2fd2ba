"""The dashboard in real Chromium. The loop is real, and its agent is the demo's script."""

from pathlib import Path

import pytest
from support.dashboard import HOSTILE, fill_with_hostile_text, served
from support.scripted_agent import kept, started, wait_until

from waypost.loop import demo

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
PATIENCE_MS = 120_000
# The planner and the README's worker wait for the test, so that it never races the loop.
HELD_DEMO = f"""
cat > "$HOME/prompt"
case "$WAYPOST_ROLE.$WAYPOST_TASK" in planner.*|worker.readme)
    touch "$HOME/$WAYPOST_ROLE.waits"
    until test -f "$HOME/$WAYPOST_ROLE.goes"; do sleep 0.05; done
esac
exec python3 -m {demo.__name__} < "$HOME/prompt"
"""


@pytest.fixture
def page(chromium):
    """Any dialog, script error, breach of the policy or request to elsewhere fails the test."""
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(color_scheme="light")
        page.set_default_timeout(PATIENCE_MS)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
        browser.close()
    assert faults == []


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def test_watching_steering_and_reviewing_the_demo_mission(folder, page):
    home = Path.home()
    (home / "agent.sh").write_text(HELD_DEMO)
    demo.make_project(folder.root)
    folder.git("init", "-q")
    folder.commit()
    with served(folder) as site:
        page.goto(site.url)
        expect(page.locator("main")).to_contain_text("No mission here yet")
        with started(folder, demo.GOAL, "--agent-cmd", '. "$HOME/agent.sh"') as loop:
            expect(page.locator("h1")).to_have_text(demo.GOAL)
            box = page.get_by_label("Tell the agents something")
            box.fill("Keep the output plain")
            box.press("Control+Enter")
            expect(page.locator("#steering li")).to_contain_text("Keep the output plain")
            expect(box).to_have_value("")

            box.fill("Half a thought")
            box.press("ArrowLeft")
            (home / "planner.goes").touch()
            expect(page.locator("#working")).to_contain_text("Write the README")
            expect(page.locator("#accepted")).to_contain_text("Draw a bar chart")
            page.keyboard.type("!")  # to wherever the focus and the caret now are
            expect(box).to_have_value("Half a though!t")
            wait_until((home / "worker.waits").exists, "the README's worker waits")
            assert "Keep the output plain" in kept("prompt")

            press(page, "Pause work")
            expect(page.locator("#heading")).to_contain_text("paused")
            (home / "worker.goes").touch()
            expect(page.locator("#waiting")).to_contain_text("1 review")
            page.get_by_role("link", name="See the work").click()
            expect(page.locator("#diffs")).to_contain_text("+# wordfreq")
            page.get_by_label("What you checked").fill("I ran its example")
            press(page, "Pass")
            expect(page.locator("#heading")).to_contain_text("reviewed")
            expect(page.locator("#terms")).to_contain_text("Passed by person. I ran its example")
            page.get_by_role("link", name="Overview").click()
            press(page, "Resume work")
            expect(page.locator("#heading")).to_contain_text("completed")
            expect(page.locator("#proven")).to_contain_text("2 of 2 criteria met")
            assert loop.wait(120) == 0
        expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.locator("#pulse")).to_have_text("Not connected")


def test_hostile_text_stays_text_on_a_phone_and_nothing_typed_is_lost(project, page):
    fill_with_hostile_text(project)
    page.set_viewport_size({"width": 360, "height": 740})
    with served(project) as site, project.api() as wp:
        assert page.goto(site.url.partition("?")[0]).status == 403
        page.goto(site.url)
        for name in ("Board", "Graph", "Runs", "Evidence", "Wiki", "Briefing", "Overview"):
            page.locator("#nav").get_by_role("link", name=name).press("Enter")
            expect(page.locator("#nav [aria-current]")).to_have_text(name)
            expect(page.locator("main")).to_contain_text(HOSTILE)
            page.wait_for_load_state()
            assert page.locator("main :is(img, script, iframe)").count() == 0
            assert page.locator("html").evaluate("root => root.scrollWidth <= innerWidth"), name

        verdict = page.get_by_label("What you checked")
        press(page, "Reject")
        expect(page.locator("#reply.bad")).to_be_visible()
        verdict.fill("It lacks an example")
        wp.note_add(kind="question", text=f"Live {HOSTILE}")
        wp.task_review(id="reviewed", pass_=True)
        expect(page.locator("#needs")).to_contain_text(f"Live {HOSTILE}")
        expect(page.locator(".gone textarea")).to_have_value("It lacks an example")
        verdict.clear()
        expect(verdict).to_have_count(0)

        background = "body => getComputedStyle(body).backgroundColor"
        light = page.locator("body").evaluate(background)
        press(page, "Switch between light and dark")
        page.reload()
        assert page.locator("body").evaluate(background) != light
        page.keyboard.press("/")
        page.keyboard.type("Live\n")
        expect(page.locator("main")).to_contain_text("1 result")


def test_two_quick_clicks_do_one_thing(project, wp, page):
    with project.api("agent") as agent:
        for name in "ab":
            wp.task_add(title=name, id=name)
            agent.task_done(id=name)
    with served(project) as site:
        page.goto(site.url)
        for label in ("Pass", "Pause work"):
            button = page.get_by_role("button", name=label, exact=True).first
            button.click(trial=True)
            box = button.bounding_box()
            x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            page.mouse.click(x, y)
            # The moment that the next button has come under the pointer.
            page.wait_for_selector(
                "[id^=resume]" if "Pause" in label else "#waiting:has-text('1 review')"
            )
            page.mouse.click(x, y)
            expect(page.locator("[aria-disabled], [aria-busy]")).to_have_count(0)
    assert sorted(task["status"] for task in wp.task_list()["items"]) == [
        "accepted",
        "needs_review",
    ]
    assert wp.status()["steering_state"] == "paused"
