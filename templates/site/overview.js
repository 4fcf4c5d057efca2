// The first page: the latest regressions, then every benchmark.
"use strict";

function sparkline(values, step) {
  const shape = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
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

function caseRow({ group, id, metric, commit, note, picture, value, verdict }) {
  const href = address({ benchmark: group.benchmark, params: group.params || null, metric, commit });
  return el(
    "a",
    { className: "row", href },
    span("name", span("id", id), span("muted", note)),
    picture,
    span("value", value),
    verdict,
  );
}

function regressionList() {
  const list = el("div");
  let card;
  const more = inParts(site.regressions, 6, (regressions) => {
    for (const one of regressions) {
      const range = `${one.previous}..${one.commit}`;
      if (card?.dataset.range !== range) {
        const title = [commitLink(one.commit), one.subject && span("subject", one.subject), suspects(one)];
        card = el("div", { className: "card" }, el("h3", {}, title, span("muted date", day(one.date))));
        card.dataset.range = range;
        list.append(card);
      }
      const [first, ...others] = one.metrics.map((metric) => metricLabels.get(metric));
      const also = others.length ? ` · also ${others.join(", ")}` : "";
      card.append(
        caseRow({
          group: site.groups[one.group],
          id: one.id,
          metric: one.metrics[0],
          commit: one.commit,
          note: `${first} on ${one.machine}${also}`,
          picture: sparkline(one.recent, one.step),
          value: one.levels,
          verdict: span("verdict", span(one.undone ? "" : "regressed", one.text), one.undone && span("muted", "since undone")),
        }),
      );
    }
  });
  return site.regressions.length ? [list, more] : [el("p", { className: "card empty" }, "No regression was found in this history.")];
}

function benchmarkList(query) {
  const words = query.toLowerCase().split(/\s+/);
  const matching = site.groups
    .flatMap((group) => group.rows.map((row) => ({ ...row, group })))
    .filter((row) => words.every((word) => `${row.id} ${row.machine}`.toLowerCase().includes(word)));
  if (!matching.length) return [el("p", { className: "card empty" }, "No benchmark matches.")];
  const titles = [span("name", "Case"), span("", "Recent commits"), span("value", "Latest"), span("verdict", "Since the start")];
  const card = el("div", { className: "card" }, el("div", { className: "row titles" }, titles));
  const toRow = (row) =>
    caseRow({
      ...row,
      note: `${metricLabels.get(row.metric)} on ${row.machine}`,
      picture: sparkline(row.recent),
      value: row.latest,
      verdict: span("verdict", span(row.kind, row.drift)),
    });
  return [card, inParts(matching, 100, (rows) => card.append(...rows.map(toRow)))];
}

function overviewPage(main) {
  document.title = `${site.title} · perfbot`;
  if (!site.groups.length) {
    const hint = "Store results with perfbot sync, perfbot run or perfbot import, then run perfbot site again.";
    main.append(el("h1", {}, "No history yet"), el("p", {}, hint));
    return { update() {}, close() {} };
  }
  const facts = [
    plural(new Set(site.groups.map((group) => group.benchmark)).size, "benchmark"),
    plural(site.machines.length, "machine"),
    plural(site.commit_count, "commit") + (site.branch ? ` of ${site.branch}` : ""),
    `up to ${day(site.last_date)}`,
  ];
  const search = el("input", {
    type: "search",
    placeholder: "Filter by case or machine",
    ariaLabel: "Filter by case or machine",
    oninput: () => goInPlace({ q: search.value || null }),
  });
  const benchmarks = el("div", { id: "benchmarks" });
  main.append(
    el("div", { className: "heading" }, el("h1", {}, "Latest regressions"), span("muted", facts.join(" · "))),
    el("div", { id: "regressions" }, regressionList()),
    el("div", { className: "heading" }, el("h2", {}, "Benchmarks"), search),
    benchmarks,
  );
  return {
    update(state) {
      const query = state.get("q") ?? "";
      if (document.activeElement !== search) search.value = query;
      benchmarks.replaceChildren(...benchmarkList(query));
    },
    close() {},
  };
}
