"""The dashboard in a real Chromium, opened from a file, on imported history."""

import csv
import re
import shutil
from datetime import date, timedelta

import pytest
from msgspec.structs import replace

from perfbot.git import Repository
from perfbot.records import Machine, Metric
from perfbot.report import site
from perfbot.store import Store
from tests.history import builders
from tests.history.builders import commits, fill, noisy, paired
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
    expect(shared.locator(".readout a")).to_have_text(COMMITS[35][:8])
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
        expect(page.locator(".chart canvas")).to_have_count(len(odd))
        expect(page.locator(".empty")).to_have_count(0)
        expect(page.locator(".chart .notice", has_text="zero or less")).to_have_count(
            2 if "log" in rest else 0
        )


SUBJECT = (
    "Move the rotary cache out of the attention block, so that every layer can share a single copy of it"
)
VARIANTS = {"eager": 1.0, "compiled": 0.5, "int8": 0.8}


def team_runs(ids):
    """300 benchmarks, of which commit 12 slows 200; a sweep; 24 lines on one chart; a count with many changes."""
    for n, commit in enumerate(ids):
        wobble = noisy((1, len(ids)))[n]
        cases = [result(f"op{i:03}", wobble * (0.013 if n >= 12 and i < 200 else 0.01)) for i in range(300)]
        for size in (1, 8, 64):
            for variant, factor in VARIANTS.items():
                metrics = {"peak_memory": Metric(unit="bytes", value=size * 2**24)}
                if variant == "compiled":
                    metrics["compile_time"] = Metric(unit="s", value=12.5)
                names = {"benchmark": "Chat", "variant": variant, "params": {"batch_size": size}}
                cases.append(
                    result(
                        f"Chat[{variant},batch_size={size}]",
                        wobble * factor * size**0.5 / 100,
                        metrics,
                        **names,
                    )
                )
        cases += [
            result(f"Many[v{i:02}]", wobble * (1 + i) / 1000, benchmark="Many", variant=f"v{i:02}")
            for i in range(24)
        ]
        count = {"breaks": Metric(unit="count", value=3 + n // 2, exact=True)}
        cases.append(replace(result("Count"), metrics=count))
        is_last = commit == ids[-1]
        cases.append(result("Parse", **({"outcome": "failed", "reason": "KeyError: 0"} if is_last else {})))
        cases.append(result("Spike", wobble * (3 if is_last else 1)))
        yield run(*cases, id=f"r{n}", commit=commit, committed_at=DATES[n])


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    ids = [*commits(project, 19), project.commit(None, SUBJECT)]
    project.git("tag", "v1.2", ids[5])
    Store(project.root).add(team_runs(ids))
    return site.write(Repository(project.root), project.root / "site"), ids


def test_the_first_page_folds_a_wide_regression_and_back_finds_it_as_it_was(visit, team):
    page = visit(team[0].as_uri())
    expect(page.get_by_role("searchbox")).to_be_in_viewport()
    expect(page.locator("#attention li")).to_contain_text(["KeyError: 0", "awaits confirmation"])
    expect(page.locator("summary")).to_contain_text(["201 cases regressed"])
    page.get_by_role("searchbox").fill("op1")
    expect(page.locator("#regressions .card")).to_have_count(1)
    page.get_by_text("100 cases regressed").click()
    row = page.locator("#regressions .row").nth(40)
    for leave in (page.go_back, page.get_by_text("All benchmarks").click):
        row.scroll_into_view_if_needed()
        top = page.evaluate("scrollY")
        row.click()
        expect(page.locator(".events .picked")).to_contain_text("slower")
        leave()
        expect(row).to_be_focused()
        assert page.evaluate("scrollY") == top > 1000
        expect(page.get_by_role("searchbox")).to_have_value("op1")


def test_variants_have_a_table_and_a_plot_against_the_swept_parameter(visit, team):
    page = visit(f"{team[0].as_uri()}#benchmark=Chat")
    best = page.locator(".variants").first.locator("tr.best td")
    expect(best).to_contain_text(["box", "compiled", "ms", "2.00×", "16.0 MiB", "12.5 s", "best"])
    expect(page.locator(".sweep h3")).to_contain_text("latency against batch_size")
    assert all(painted(page, f"line-{n}") for n in range(3))


def test_a_link_compares_two_commits(visit, team):
    address, ids = team[0].as_uri(), team[1]
    page = visit(f"{address}#compare=v1.2")
    expect(page.locator("h2")).to_contain_text(
        ["Needs attention", "Failed (1)", "awaits confirmation (1)", "Regressed (201)"]
    )
    expect(page.locator("#regressed .row").first).to_contain_text("5 → 12")
    page.get_by_role("searchbox").fill("op1")
    page.get_by_role("button", name="Show more").first.click()
    row = page.locator("#regressed .row").nth(50)
    row.scroll_into_view_if_needed()
    row.click()
    expect(page.locator("canvas")).to_be_visible()
    page.go_back()
    expect(row).to_be_in_viewport()
    page.get_by_label("From").fill(ids[15][:7])
    page.get_by_label("To", exact=True).fill("v1.2")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text(f"perfbot diff {ids[15][:7]} v1.2")
    expect(page.locator("h2").first).to_have_text(re.compile(r"Single steps.* \(100\)"))
    expect(page.get_by_label("To", exact=True)).to_be_focused()
    expect(visit(f"{address}#compare=v9").locator(".notice")).to_contain_text("v9")


def test_a_shared_zoom_opens_at_its_chart(visit, team):
    page = visit(f"{team[0].as_uri()}#benchmark=Chat")
    page.get_by_role("button", name="Zoom in").last.click()
    expect(visit(page.url).locator(".chart").last).to_be_in_viewport()


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Creep, spikes, little data, a failure and paired results, with tags on and off the branch."""
    project = Project(tmp_path_factory.mktemp("awkward"))
    ids = commits(project, 40)
    project.git("tag", "v1", ids[2])
    project.git("tag", "unmeasured", ids[10])
    for number in range(20, 38):
        project.git("tag", f"newer{number}", ids[number])
    project.git("switch", "-qc", "release", ids[15])
    patches = [project.commit({"a": str(number)}) for number in range(3)]
    project.git("tag", "patch")
    project.git("switch", "-q", "main")
    del ids[10]
    calm = noisy((1, 39), noise=0.001)
    fill(project, ids, [one * 1.006**n * (0.9 if n >= 20 else 1) for n, one in enumerate(calm)], name="creep")
    fill(project, patches, [0.5] * 3, name="creep")
    for name, memory in (("swells", [1.012**n for n in range(39)]), ("doubles", [1] * 38 + [2])):
        fill(project, ids, calm, name=name)
        fill(project, ids, [size * 2**30 for size in memory], name=name, metric="peak_memory", unit="bytes")
    fill(project, ids, [one * (1.4 if n == 2 else 1) for n, one in enumerate(calm)], name="spike")
    fill(project, [ids[0], ids[-1]], [1, 1.3], name="sparse")
    fill(project, ids[:-1], calm[:-1], name="broken")
    runs = [
        run(result("broken[size=1]", outcome="failed"), id="f", commit=ids[-1], machine=Machine(name="mac"))
    ]
    for n, commit in enumerate(ids):
        pair = paired(0.2, "regressed") if n == 30 else paired(0, "unchanged")
        runs.append(builders.run(commit, 1.2 if n >= 30 else 1, name="paired", base=ids[n - 1], pair=pair))
    builders.store(project, runs)
    return project, site.write(Repository(project.root), project.root / "site").as_uri()


@pytest.mark.parametrize("question", ["v1", "unmeasured", "patch", "newer37..patch", "patch..newer37"])
def test_the_page_gives_the_verdicts_and_figures_of_diff(visit, awkward, question):
    project, address = awkward
    answer = project.perfbot("diff", question, "--format", "json").json["series"]
    expected = {(one["id"], one["metric"].replace("_", " ")): one for one in answer}
    page = visit(f"{address}#compare={question}")
    expect(page.locator(".compared").first).to_be_visible()
    expect(page.locator(".notice")).to_have_count(0)
    rows = page.locator(".compared .row").evaluate_all(
        """(rows) => rows.map((row) => [...[".id", ".name .muted", ".verdict"].map((part) =>
            row.querySelector(part).textContent), row.querySelector(".verdict span").className])"""
    )
    shown = set()
    for case, note, words, verdict in rows:
        shown.add(key := (case, note.partition(" on ")[0]))
        assert verdict == expected[key]["verdict"]
        if figure := re.search(r"([\d.]+)%", words):
            assert float(figure[1]) == pytest.approx(abs(expected[key]["change"]) * 100, abs=0.5)
    assert {case for case, _ in shown} == {case for case, _ in expected}
    assert shown >= {key for key, one in expected.items() if one["verdict"] in ("regressed", "failed")}


@pytest.mark.parametrize("question", ["v1..unmeasured", "v1..newer25", "HEAD..v1"])
def test_a_pair_that_was_not_worked_out_gets_no_all_clear(visit, awkward, question):
    page = visit(f"{awkward[1]}#compare={question}")
    expect(page.locator(".notice")).to_contain_text(f"perfbot diff {question.replace('..', ' ')}")
    expect(page.locator("#unchanged, .improved")).to_have_count(0)


def test_the_first_page_tells_of_every_metric(visit, awkward):
    attention = visit(awkward[1]).locator("#attention li")
    expect(attention).to_contain_text(["broken", "doubles", "creep", "swells"])


def test_the_picked_commit_is_never_lost(visit, team):
    address, ids = f"{team[0].as_uri()}#benchmark=Count", team[1]
    page = visit(f"{address}&commit={ids[2]}")
    expect(page.locator(".events .picked .value")).to_have_text("3 to 4")
    expect(page.locator(".legend .value")).to_have_text("4")
    page.goto(f"{address}&commit={ids[2]}&from={ids[10]}&to={ids[15]}")
    expect(page.locator(".notice")).to_contain_text("outside this zoom")
    page.get_by_role("button", name="Show it").click()
    expect(page.locator(".notice")).to_have_count(0)
    page.goto(f"{address}&commit={'f' * 40}")
    expect(page.locator(".notice")).to_contain_text("not in this history")


def test_the_focus_survives_a_redraw(visit, team):
    page = visit(f"{team[0].as_uri()}#benchmark=Count")
    page.get_by_label("Scale").focus()
    page.keyboard.press("ArrowDown")
    page.wait_for_url("**scale=log")
    expect(page.get_by_label("Scale")).to_be_focused()
    for name in ("Zoom in", "All"):
        page.get_by_role("button", name=name, exact=True).press("Enter")
        page.wait_for_function(f"location.hash.includes('from=') === {str(name != 'All').lower()}")
        expect(page.get_by_role("button", name=name, exact=True)).to_be_focused()


def test_many_lines_differ_and_a_phone_clips_nothing(visit, team):
    page = visit(f"{team[0].as_uri()}#benchmark=Many", viewport={"width": 360, "height": 700})
    expect(page.locator(".swatch")).to_have_count(24)
    assert len(set(page.locator(".swatch").evaluate_all("(all) => all.map((one) => one.outerHTML)"))) == 24
    expect(page.locator(".readout .subject")).to_have_text(SUBJECT)
    assert page.evaluate(
        "[document.documentElement, document.querySelector('.readout')].every((one) => one.scrollWidth <= 360)"
    )


def test_a_failed_load_can_be_tried_again(browser, team):
    page = browser.new_page()
    page.route("**/data-*.js", lambda route: route.abort())
    page.goto(f"{team[0].as_uri()}#benchmark=Count")
    expect(page.locator(".failed")).to_contain_text("did not load")
    page.unroute("**/data-*.js")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("canvas")).to_be_visible()
    expect(page.locator(".failed")).to_have_count(0)
    page.close()
