"""The browser's address brings back a view of the Ranks tab."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.processes import eventually
from tests.support.quick import only_long
from tests.support.ranks import RankFile, stock
from tests.support.ranks_tab import ranks_tab
from tests.support.troubled_job import print_line

TEXT = "<img src=x> 5%~.&a=#é"


@pytest.mark.parametrize(
    ("loader", "flags"), [("rust", ["--path_prefix=/a/b"]), only_long("python", [])]
)
def test_a_link_is_sent_pasted_and_mangled(tmp_path, serve, loader, flags):
    for name in ("0first", TEXT):
        file = RankFile(tmp_path / name, 0, world_size=1).curve("x", range(9))
        print_line(print_line(file, 1000, TEXT), 1001, "another line").close()
    stock(tmp_path / "0baseline", range(3))
    [server] = serve(tmp_path, [loader], "--samples_per_plugin=", *flags)
    eventually(lambda: server.scalars("x", "0baseline"))

    def shows_the_line(tab):
        expect(tab.frame.locator(".line .text")).to_have_text([TEXT])
        expect(tab.field("Run")).to_have_value(TEXT)
        expect(tab.frame.locator("img")).to_have_count(0)

    with ranks_tab(server, address="?darkMode=true#ranks&regexInput=kept") as tab:
        page = tab.page
        expect(tab.field("Run")).to_have_value("0first")
        entries = page.evaluate("history.length")
        tab.field("Run").select_option("0baseline")
        tab.says("Not logged with tbmux")
        tab.open("Logs")
        tab.says("Its files hold no printed lines.")
        tab.field("Run").select_option(TEXT)
        tab.frame.get_by_placeholder("any").fill(TEXT)
        expect(page).to_have_url(re.compile(r"darkMode=true#ranks&regexInput=kept&.*text.*\.logs$"))
        assert page.evaluate("history.length") == entries
        link = page.url

        page.get_by_role("tab", name="Scalars").click()
        expect(page).to_have_url(link.replace("#ranks", "#scalars"))
        page.go_back()
        expect(page).to_have_url(link)
        shows_the_line(tab)

    start = link.partition("ranksView=")[0] + "ranksView="
    with ranks_tab(server, address=link[link.index("#") :]) as tab:  # a colleague
        page = tab.page
        shows_the_line(tab)
        for place, words in [
            ("gone..overview", "has no run 'gone'"),
            ("0first.~7b~22drawn~22~3a7~7d.scalars", "This link is damaged"),
            ("0first..overview", "1 finished"),
            ("0first..constructor", "This link is damaged"),
            ("0first.~7b~22launch~22~3a7~7d.overview", "has no launch 7"),
        ]:
            page.evaluate("(hash) => { location.hash = hash }", f"ranks&ranksView={place}")
            tab.says(words)
        tab.button("Reset this view").click()
        tab.says("1 finished")

        page.goto(link[: link.rindex("~") + 2])  # cut off in an escape
        tab.says("This link is damaged")
        page.goto(f"{start}gone..overview")
        tab.says("has no run 'gone'")
        page.reload()
        tab.says("has no run 'gone'")
        page.goto(link)
        shows_the_line(tab)
