"""The dashboard in a real Chromium, opened from a file, on imported history."""

import csv
import shutil
from datetime import date, timedelta

import pytest
from msgspec.structs import replace

from perfbot.git import Repository
from perfbot.records import Machine, Metric
from perfbot.report import site
from perfbot.store import Store
from tests.report.builders import result, run
from tests.support import SHARED_DATA, Project

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

HOSTILE = "</script><img src=x onerror=alert(1)><!-- \"'&a=b#c%zz ../../__proto__ 日本" + "x" * 80
URL = "https://example.com/team/model"
REAL = SHARED_DATA / "imports" / "github-action-benchmark" / "vpype" / "data.js"
COMMITS = [f"{n + 16:02x}" * 20 for n in range(40)]
DATES = [f"{date(2030, 1, 1) + timedelta(n)}T00:00:00Z" for n in range(40)]


def measured_runs():
    """Two variants on two machines. The Mac skips every other commit, and its torch is upgraded."""
    for n, (commit, when) in enumerate(zip(COMMITS, DATES, strict=True)):
        for machine, scale in [("cuda", 0.01), ("mac", 0.03)][: 2 - n % 2]:
            cases = []
            for variant, factor in (("eager", 1.3 if n >= 10 else 1.0), ("compiled", 0.6)):
                value = scale * factor * (1 + n * 7 % 5 / 500)
                metrics = {
                    "latency": Metric(unit="s", value=value, stdev=value / 20),
                    "peak_memory": Metric(unit="bytes", value=2**30),
                }
                cases.append(result(f"Chat[{variant}]", metrics=metrics, benchmark="Chat", variant=variant))
            torch = "2.13" if machine == "mac" and n >= 30 else "2.12"
            one = run(*cases, id=f"{machine}{n}", commit=commit, committed_at=when, source="push")
            yield replace(one, machine=Machine(name=machine), libraries={"torch": torch})


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("dashboard"))
    with (project.root / "old.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(COMMITS[n], DATES[n], HOSTILE, 150 if n >= 25 else 100, "ms") for n in range(40)]
        csv.writer(file).writerows([("commit", "date", "benchmark", "value", "unit"), *rows])
    assert project.perfbot("import", "old.csv", *[REAL] * REAL.exists()).status == 0
    Store(project.root).add(measured_runs())
    done = project.perfbot("site", "my site", "--repository-url", URL)
    assert done.status == 0, done.err
    return (project.root / done.out.strip()).as_uri()


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens pages, and fails the test on any script error, dialog or request for something elsewhere."""
    faults, pages = [], []

    def open_page(url, **options):
        page = browser.new_page(**options)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


def painted(page, colour):
    """How many of the first chart's pixels have one of the theme's colours."""
    return page.evaluate(
        """(name) => {
            const canvas = document.querySelector("canvas");
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const wanted = parseInt(themeColour(name).slice(1) + "ff", 16);
            const pixels = new DataView(data.buffer);
            let count = 0;
            for (let at = 0; at < data.length; at += 4) count += pixels.getUint32(at) === wanted;
            return count;
        }""",
        colour,
    )


def test_the_latest_regression_leads_to_its_chart_and_commit(visit, dashboard):
    page = visit(dashboard)
    first = page.locator("#regressions .row").first
    expect(first.locator(".id")).to_have_text(HOSTILE)
    expect(first).to_contain_text("50% slower")
    first.click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator(".readout a")).to_have_attribute("href", f"{URL}/commit/{COMMITS[25]}")
    expect(page.locator(".legend")).to_contain_text("150 ms")
    assert painted(page, "line-0") and painted(page, "regressed")
    assert page.locator("img").count() == 0
    page.go_back()
    page.get_by_role("searchbox").fill("chat MAC")
    expect(page.locator("#benchmarks .id")).to_have_text(["Chat[eager]", "Chat[compiled]"])


def test_variants_and_machines_share_a_chart(visit, dashboard):
    page = visit(f"{dashboard}#benchmark=Chat&commit={COMMITS[5]}")
    expect(page.locator(".legend button")).to_have_text(
        [
            "eager · cuda10 ms (9.5 to 10.5)",
            "compiled · cuda6 ms (5.7 to 6.3)",
            "eager · macnot measured",
            "compiled · macnot measured",
        ]
    )
    expect(page.locator(".event.mark").first).to_contain_text("torch")
    assert all(painted(page, f"line-{n}") for n in range(4))
    page.locator(".legend button").nth(1).click()
    expect(page.locator(".legend button").nth(1)).to_have_attribute("aria-pressed", "false")
    assert not painted(page, "line-1")
    page.get_by_label("Scale").select_option("log")
    page.get_by_label("Metric").select_option("peak_memory")
    expect(page.locator(".legend")).to_contain_text("1 GiB")


def test_a_zoomed_chart_can_be_shared(visit, dashboard):
    page = visit(f"{dashboard}#benchmark=Chat")
    expect(page.locator(".event.regressed")).to_have_count(2)
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + 50, steps=3)
    page.mouse.up()
    expect(page.locator(".event.regressed")).to_have_count(0)
    shared = visit(page.url)
    expect(shared.locator(".readout a")).to_have_text(COMMITS[35][:10])
    assert not painted(shared, "regressed")
    shared.get_by_role("button", name="All").click()
    expect(shared.locator(".event.regressed")).to_have_count(2)


def test_a_dark_phone(visit, dashboard):
    phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
    page = visit(dashboard, color_scheme="dark", **phone)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    page.get_by_role("button", name="Light").tap()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.locator("#regressions .row").first.tap()
    box = page.locator(".u-over").bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    touch = page.context.new_cdp_session(page)
    for kind, x in (("touchStart", 5), ("touchMove", 40), ("touchMove", 100), ("touchEnd", None)):
        points = [{"x": box["x"] + x, "y": box["y"] + 50}] if x else []
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(page.get_by_role("button", name="All")).to_be_enabled()


@pytest.mark.skipif(not REAL.exists(), reason="the imported samples are absent")
def test_real_imported_history_is_drawn(visit, dashboard):
    page = visit(f"{dashboard}#q=linesort")
    page.locator("#benchmarks a.row").click()
    expect(page.locator(".chart h3")).to_contain_text("higher is better")
    assert painted(page, "line-0")


def test_a_stale_address_or_an_empty_store_is_explained(visit, dashboard, project, tmp_path):
    expect(visit(f"{dashboard}#benchmark=__proto__").locator("main")).to_contain_text("no such benchmark")
    expect(visit(f"{dashboard}#benchmark=Chat&metric=x&from=y&params=z").locator("canvas")).to_be_visible()
    empty = site.write(Repository(project.root), tmp_path / "site")
    expect(visit(empty.as_uri()).locator("h1")).to_have_text("No history yet")


def test_odd_values_are_drawn_on_either_scale(visit, project, tmp_path):
    odd = [(0, 0), (-2, 3), (1e-30, 2e-30), (1e-9, 1e25), (5,)]

    def at(n):
        cases = [
            result(f"f{i}", metrics={"x": Metric(unit="", value=pair[n])}, benchmark="f", params={"i": i})
            for i, pair in enumerate(odd)
            if pair[n:]
        ]
        return run(*cases, id=str(n), commit=COMMITS[n], committed_at=DATES[n])

    Store(project.root).add([at(0), at(1)])
    address = site.write(Repository(project.root), tmp_path / "site").as_uri()
    for rest in ("", "&scale=log", "&hide=box"):
        page = visit(f"{address}#benchmark=f&metric=x{rest}")
        expect(page.locator("canvas")).to_have_count(len(odd))
        expect(page.locator(".empty")).to_have_count(0)
