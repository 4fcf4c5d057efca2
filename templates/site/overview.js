// The first page: what needs attention, the latest regressions, then every benchmark.
"use strict";

function sparkline(values, step) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  // At least 5% of the value, or tiny noise would look like a cliff.
  const height = Math.max(high - low, Math.abs(high) * 0.05) || 1;
  const points = values.map((value, index) => [
    values.length > 1 ? 4 + (112 * index) / (values.length - 1) : 116,
    15 - (22 * (value - (low + high) / 2)) / height,
  ]);
  const [cx, cy] = points.at(step ?? -1);
  const picture = shape("svg", { class: "spark", viewBox: "0 0 120 30", "aria-hidden": "true" });
  picture.append(
    shape("polyline", { points: points.join(" ") }),
    shape("circle", step === undefined ? { cx, cy, r: 2 } : { cx, cy, r: 3, class: "step" }),
  );
  return picture;
}

const caseRows = site.groups.flatMap((group) => group.rows.map((row) => ({ ...row, group })));
const groupsByCase = new Map(caseRows.map((row) => [`${row.machine}\n${row.id}`, row.group]));
const groupOf = (id, machine) => groupsByCase.get(`${machine}\n${id}`);
const chartAddress = (group, metric, commit) => address({ benchmark: group.benchmark, params: group.params || null, metric, commit });

function caseRow({ group, id, metric, commit, note, picture, value, verdict }) {
  return el(
    group ? "a" : "div",
    { className: "row", href: group && chartAddress(group, metric, commit) },
    span("name", span("id", id), span("muted", note)),
    picture,
    span("value", value),
    verdict,
  );
}

const OPEN_UP_TO = 3;

function matcher(query) {
  const words = query.toLowerCase().split(/\s+/);
  return (...texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
}

function filterField() {
  const label = "Filter by case, machine or commit";
  const field = el("input", { type: "search", placeholder: label, ariaLabel: label, oninput: () => goInPlace({ q: field.value || null }) });
  return field;
}

function regressionRow(one, ownRange) {
  const [first, ...others] = one.metrics.map((metric) => metricLabels.get(metric));
  const also = others.length ? ` · also ${others.join(", ")}` : "";
  const range = ownRange && one.suspects ? ` · ${one.suspects}` : "";
  return caseRow({
    group: groupOf(one.id, one.machine),
    id: one.id,
    metric: one.metrics[0],
    commit: one.commit,
    note: `${first} on ${one.machine}${also}${range}`,
    picture: sparkline(one.recent, one.step),
    value: one.levels,
    verdict: span("verdict", span(one.undone ? "" : "regressed", one.text), one.undone && span("muted", "since undone")),
  });
}

// One entry for a commit. Many cases stay folded, and are not built, until it is opened.
function commitCard(regressions) {
  const [worst] = regressions;
  const oneRange = regressions.every((one) => one.suspects === worst.suspects);
  const title = [commitLink(worst.commit), worst.subject && span("subject", worst.subject), oneRange && suspects(worst)];
  const card = el("div", { className: "card" }, el("h3", {}, title, span("muted date", day(worst.date))));
  const rows = el("div");
  const fill = () => inParts(regressions, 50, (part) => rows.append(...part.map((one) => regressionRow(one, !oneRange))));
  if (regressions.length <= OPEN_UP_TO) {
    card.append(rows, fill());
    return card;
  }
  const undone = regressions.filter((one) => one.undone).length;
  const summary = el(
    "summary",
    {},
    span(undone === regressions.length ? "" : "regressed", `${plural(regressions.length, "case")} regressed`),
    span("muted", ` worst: ${worst.id}, ${worst.text}${undone ? ` · ${undone} since undone` : ""}`),
  );
  const details = el("details", { ontoggle: () => rows.children.length || details.append(fill()) }, summary, rows);
  card.append(details);
  return card;
}

function regressionList(matches, filtered) {
  const matching = site.regressions.filter((one) => matches(one.id, one.machine, one.commit, one.subject));
  const commits = grouped(matching, (one) => one.commit);
  const older = site.older_regressions && notice(`${plural(site.older_regressions, "older regression")} can be seen on each benchmark's page.`);
  if (!commits.length) {
    const unsure = caseRows.filter((row) => row.drift.startsWith("too few")).length;
    const doubt = unsure ? ` ${plural(unsure, "case")} of ${caseRows.length} had too few results to tell.` : "";
    const text = filtered ? "No regression matches." : `No single commit is confirmed as a regression.${doubt}`;
    return [el("p", { className: "card empty" }, text), older || ""];
  }
  const list = el("div");
  return [list, inParts(commits, 5, (part) => list.append(...part.map(commitCard))), older || ""];
}

// Cases that fail now, jumps that no later result has confirmed yet, and totals that crept up.
function attentionList(matches, failing = site.failing, rows = caseRows) {
  const item = ({ id, machine, metric, jumped }, ...words) => {
    const group = groupOf(id, machine);
    const name = group ? el("a", { href: chartAddress(group, metric, jumped || null) }, id) : span("", id);
    return el("li", {}, name, span("muted", `${metricLabels.get(metric) ?? ""} on ${machine}`), words);
  };
  const failure = (one) => {
    const words = `${{ failed: "failed", over_limit: "broke a limit" }[one.outcome] ?? "gave wrong output"} at ${short(one.commit)}`;
    return item(one, span("regressed", words), span("muted", one.reason?.trim().split("\n").at(-1)));
  };
  const jump = (row) => item(row, span("changed", row.concern));
  const creep = (row) => item(row, span("regressed", row.drift), span("muted", "since the start, with no commit to blame"));
  // Many rows of one kind make one entry, which is built only when it is opened.
  const entries = (own, toItem, describe) => {
    if (own.length <= OPEN_UP_TO) return own.map((row) => () => toItem(row));
    const list = el("ul", { className: "events" });
    const fill = () => list.children.length || details.append(inParts(own, 50, (part) => list.append(...part.map(toItem))));
    const cases = plural(new Set(own.map((row) => `${row.machine}\n${row.id}`)).size, "case");
    const details = el("details", { ontoggle: fill }, el("summary", {}, describe(cases)), list);
    return [() => el("li", { className: "folded" }, details)];
  };
  const byCommit = (own, key) => grouped(own.filter((row) => row[key] && matches(row.id, row.machine, row[key])), (row) => row[key]);
  const all = [
    ...byCommit(failing, "commit").flatMap((own) => entries(own, failure, (cases) => span("regressed", `${cases} failing at ${short(own[0].commit)}`))),
    ...byCommit(rows, "jumped").flatMap((own) => entries(own, jump, (cases) => span("changed", `${cases} jumped at ${short(own[0].jumped)}, which awaits confirmation`))),
    ...entries(rows.filter((row) => row.crept && matches(row.id, row.machine)), creep, (cases) => span("regressed", `${cases} got worse with no commit to blame`)),
  ];
  if (!all.length) return [];
  const list = el("ul", { className: "events card" });
  const more = inParts(all, 9, (part) => list.append(...part.map((build) => build())));
  return [el("h2", { className: "heading" }, "Needs attention"), list, more];
}

function benchmarkList(matches) {
  const matching = caseRows.filter((row) => matches(row.id, row.machine, row.jumped || ""));
  if (!matching.length) return [el("p", { className: "card empty" }, "No benchmark matches.")];
  const titles = [span("name", "Case"), span("", "Recent commits"), span("value", "Latest"), span("verdict", "Since the start")];
  const card = el("div", { className: "card" }, el("div", { className: "row titles" }, titles));
  const toRow = (row) =>
    caseRow({
      ...row,
      note: [`${metricLabels.get(row.metric)} on ${row.machine}`, row.concern].filter(Boolean).join(" · "),
      picture: sparkline(row.recent),
      value: [row.latest, span("muted", row.age)],
      verdict: span("verdict", span(row.kind, row.drift)),
    });
  return [card, inParts(matching, 100, (rows) => card.append(...rows.map(toRow)))];
}

// The page is built once and kept, so that Back finds it as it was left.
let overview;

function overviewPage(main) {
  document.title = `${site.title} · perfbot`;
  overview ??= buildOverview();
  main.append(overview.element);
  return overview;
}

function buildOverview() {
  if (!site.groups.length) {
    const hint = "Store results with perfbot sync, perfbot run or perfbot import, then run perfbot site again.";
    const element = el("div", {}, el("h1", { className: "heading" }, "No history yet"), el("p", {}, hint), attentionList(matcher("")));
    return { element, update() {}, close() {} };
  }
  const facts = [
    plural(new Set(site.groups.map((group) => group.benchmark)).size, "benchmark"),
    plural(new Set(caseRows.map((row) => row.machine)).size, "machine"),
    plural(site.commit_count, "commit") + (site.branch ? ` of ${site.branch}` : ""),
    `up to ${day(site.last_date)}`,
  ];
  const search = filterField();
  const [attention, regressions, benchmarks] = ["attention", "regressions", "benchmarks"].map((id) => el("div", { id }));
  const element = el(
    "div",
    {},
    el("div", { className: "heading" }, search, span("muted", facts.join(" · ")), el("a", { href: "#compare" }, "Compare two commits")),
    attention,
    el("h1", { className: "heading" }, "Latest regressions"),
    regressions,
    el("h2", { className: "heading" }, "Benchmarks"),
    benchmarks,
  );
  let [query, lastFocused] = [null, null];
  element.addEventListener("focusin", (event) => (lastFocused = event.target));
  return {
    element,
    update(state) {
      if (document.activeElement === document.body) lastFocused?.focus({ preventScroll: true });
      if (query === (state.get("q") ?? "")) return;
      query = state.get("q") ?? "";
      if (document.activeElement !== search || !state.has("q")) search.value = query;
      const matches = matcher(query);
      attention.replaceChildren(...attentionList(matches));
      regressions.replaceChildren(...regressionList(matches, query.trim()));
      benchmarks.replaceChildren(...benchmarkList(matches));
    },
    close() {},
  };
}
