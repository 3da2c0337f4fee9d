"""The Logs view, in a real TensorBoard and a real browser."""

from playwright.sync_api import expect

import tbmux
from tbmux._format import events
from tests.support.processes import python
from tests.support.ranks import RankFile
from tests.support.ranks_tab import ranks_tab
from tests.support.troubled_job import print_line

NOON = 1_800_000_000

CRASH = """
    import sys, tbmux

    def ping(n): return pong(n - 1) if n else 1 / 0
    def pong(n): return ping(n)

    tbmux.capture_console(sys.argv[1])
    try:
        ping(60)
    except ZeroDivisionError:
        tbmux.get_logger(sys.argv[1]).exception("a batch was skipped")
    raise RuntimeError("out of memory")
"""


def test_a_filter_finds_one_warning_among_100_000_lines_by_itself(run, serve):
    file = print_line(RankFile(run, 0), NOON, "the disk is filling up", level=30)
    file.data += b"".join(
        events.note_record(when, {"lines": [[when, 20, "job", "fine"]]}, when - when % 60)
        for when in range(NOON + 1, NOON + 100_000)
    )
    file.close()
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Logs")
        tab.field("Level").select_option("30")
        expect(tab.frame.locator(".line .text")).to_have_text(["the disk is filling up"])
        tab.page.reload()
        expect(tab.frame.locator(".line .text")).to_have_text(["the disk is filling up"])
        expect(tab.frame.locator(".earlier")).to_be_hidden()


def test_no_click_is_lost_during_a_refresh_and_errors_show_their_exceptions(tmp_path, serve):
    file = RankFile(tmp_path / "a", 0)
    for number in range(900):
        print_line(file, NOON + number, f"line {number}")
    file.write()
    python(CRASH, tmp_path / "b", status=1)
    tbmux.merge(tmp_path / "b")
    [server] = serve(tmp_path, ["rust"])
    with ranks_tab(server) as tab:
        tab.field("Run").select_option("a")
        tab.open("Logs")
        lines = tab.frame.locator(".line .text")
        expect(lines).to_have_count(200)
        tab.settle()
        held = []
        tab.page.route("**/api/logs?*", lambda route: held.insert(0, route), times=1)
        with tab.page.expect_request("**/api/logs?*"):
            print_line(file, NOON + 900, "newest").write()
        tab.button("Earlier lines").click()
        tab.button("Earlier lines").click()
        held[0].continue_()
        expect(lines).to_have_count(601)

        tab.field("Run").select_option("b")
        tab.field("Level").select_option("40")
        expect(lines).to_contain_text(["ZeroDivisionError: division by", "RuntimeError: out of"])
        assert len(lines.first.inner_text()) > 4000
        box = tab.frame.locator(".log")
        assert box.evaluate("(box) => box.scrollHeight - box.scrollTop - box.clientHeight") < 8
