"""Records made by hand, and the comment as a reader sees it."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

from perfbot.records import (
    CaseComparison,
    CaseResult,
    Comparison,
    Machine,
    Metric,
    MetricComparison,
    Run,
)

BASE, HEAD = "a" * 40, "b" * 40
USUAL_CHANGE = {"regressed": 0.12, "improved": -0.2, "unchanged": 0.001, "inconclusive": 0.015}


def metric(verdict, change=None, base=0.1, unit="s", **fields):
    change = USUAL_CHANGE[verdict] if change is None else change
    margin = 0.005 if verdict == "unchanged" else 0.02
    interval = (change - margin, change + margin)
    head = base * (1 + change)
    return MetricComparison(
        unit=unit, base=base, head=head, change=change, interval=interval, verdict=verdict, **fields
    )


def case(name, outcome="unchanged", change=None, **fields):
    if outcome in USUAL_CHANGE:
        fields.setdefault("metrics", {"latency": metric(outcome, change)})
    return CaseComparison(id=name, outcome=outcome, **{"benchmark": name, "rounds": 8, **fields})


def comparison(*cases, machine="box", **fields):
    machine = Machine(name=machine) if isinstance(machine, str) else machine
    return Comparison(**{"base": BASE, "head": HEAD, "machine": machine, "cases": cases, **fields})


def result(name, latency=0.1, metrics=None, **fields):
    spread = {"min": 0.9, "mean": 1.01, "p50": 1, "p90": 1.1, "p95": 1.2, "p99": 1.3, "max": 1.4}
    timed = Metric(
        unit="s",
        value=latency,
        count=40,
        stdev_pct=3.2,
        samples=((latency,),),
        levels=(latency,),
        **{key: latency * factor for key, factor in spread.items()},
    )
    fields = {"benchmark": name, "outcome": "ok", **fields}
    metrics = {"latency": timed, **(metrics or {})} if fields["outcome"] == "ok" else {}
    return CaseResult(id=name, metrics=metrics, **fields)


def run(*cases, **fields):
    usual = {
        "id": "run",
        "commit": HEAD,
        "created_at": "2026-01-01T00:00:00Z",
        "machine": Machine(name="box"),
    }
    return Run(**{**usual, "cases": cases, **fields})


class Page(HTMLParser):
    """Markdown through GitHub's own parser, with raw HTML let through as GitHub does."""

    def __init__(self, markdown):
        super().__init__()
        self.open, self.tags, self.links, self.rows, self.comments = [], set(), [], [], []
        self.text = self.outside_code = self.visible = ""
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))
        self.visible_lines = [line for line in self.visible.splitlines() if line.strip()]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag != "br":
            self.open.append(tag)
        if tag == "a":
            self.links.append(dict(attributes)["href"])
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_comment(self, data):
        self.comments.append(data)

    def handle_data(self, data):
        data = data.replace("\u2060", "")
        self.text += data
        if "code" not in self.open:
            self.outside_code += data
        if "details" not in self.open or "summary" in self.open:
            self.visible += data
        if "td" in self.open or "th" in self.open:
            self.rows[-1][-1] += data
