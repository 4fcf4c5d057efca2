// A benchmark's page: a chart for each set of parameters, with a line for each variant and machine.
"use strict";

const COLOURS = 8;
let timeline;

function loadTimeline() {
  timeline ??= load(site.commits).then((rows) => ({
    commits: rows.map(([id, date, subject]) => ({ id, date, subject })),
    placeOf: new Map(rows.map(([id], place) => [id, place])),
  }));
  return timeline;
}

// Spreads each line over all the chart's commits, with null where it has no point.
function aligned(chart, labels) {
  const places = [...new Set(chart.lines.flatMap((line) => line.at))].sort((a, b) => a - b);
  const indexOf = new Map(places.map((place, index) => [place, index]));
  const lines = chart.lines.map((line, position) => {
    const spread = (values) => {
      const all = Array(places.length).fill(null);
      values.forEach((value, point) => (all[indexOf.get(line.at[point])] = value));
      return all;
    };
    const number = labels.includes(line.label) ? labels.indexOf(line.label) : position;
    return {
      ...line,
      values: spread(line.values),
      low: line.low && spread(line.low),
      high: line.high && spread(line.high),
      events: line.events.map((event) => ({ ...event, index: indexOf.get(event.at), label: line.label })),
      colour: `line-${number % COLOURS}`,
      dashed: Math.floor(number / COLOURS) % 2 === 1,
    };
  });
  return { places, lines, indexOf };
}

function eventList(events, commits, severalLines) {
  const list = el("ul", { className: "events" });
  const toItem = (event) =>
    el(
      "li",
      {},
      button(event.text, () => goInPlace({ commit: event.commit }), { className: `event ${event.kind}` }),
      severalLines && span("", event.label),
      event.levels && span("value", event.levels),
      commitLink(event.commit),
      event.kind === "mark" ? span("muted", "not a change in the code") : suspects(event),
      span("muted date", day(commits[event.at].date)),
    );
  return [list, inParts(events, 5, (part) => list.append(...part.map(toItem)))];
}

function chartCard(group, chart, { commits, placeOf }, labels, logarithmic) {
  const { places, lines, indexOf } = aligned(chart, labels);
  const sizeOf = (value) => Math.abs(value ?? 0);
  const format = quantities(chart.unit, Math.max(...chart.lines.map((line) => sizeOf(line.values.at(-1)))));
  const host = el("div", { className: "plot", tabIndex: 0, role: "img" });
  host.ariaLabel = `${metricLabels.get(chart.metric)} over ${plural(places.length, "commit")}. Arrow keys pick one.`;
  const readout = el("div", { className: "readout" });
  const events = el("div");
  const idAt = (index) => commits[places[index]].id;
  let [first, last, pinned, drawing] = [0, places.length - 1, null, null];

  const legend = lines.map((line) => {
    const toggle = () => {
      const others = view().getAll("hide").filter((label) => label !== line.label);
      goInPlace({ hide: line.hidden ? others : [...others, line.label] });
    };
    const value = span("value");
    const swatch = span(`swatch ${line.colour}${line.dashed ? " dashed" : ""}`);
    return { line, value, control: button([swatch, line.label, value], toggle, { title: "Show or hide" }) };
  });

  function read(hovered) {
    const index = places[hovered] === undefined ? (pinned ?? last) : hovered;
    const commit = commits[places[index]];
    readout.replaceChildren(commitLink(commit.id), span("muted", day(commit.date)), span("subject", commit.subject));
    for (const { line, value } of legend) {
      const { text, number } = quantities(chart.unit, sizeOf(line.values[index]));
      const [low, high] = [line.low?.[index], line.high?.[index]];
      const spread = low === high ? "" : ` (${number(low)} to ${number(high)})`;
      value.textContent = line.values[index] === null ? "not measured" : text(line.values[index]) + spread;
    }
  }

  function zoom(from, to) {
    const whole = from === null || (from <= 0 && to >= places.length - 1);
    go(whole ? { from: null, to: null } : { from: idAt(Math.max(from, 0)), to: idAt(Math.min(to, places.length - 1)) });
  }

  // Around the picked commit if it is in view, and otherwise towards the newest.
  function scale(factor) {
    const width = Math.max(2, Math.round((last - first) * factor));
    const middle = pinned !== null && pinned >= first && pinned <= last ? pinned : last;
    const to = Math.min(places.length - 1, Math.max(width, middle + Math.ceil(width / 2)), factor < 1 ? last : Infinity);
    zoom(to - width, to);
  }

  host.onkeydown = (event) => {
    const next = (pinned ?? last) + { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (next in places) goInPlace({ commit: idAt(next) });
  };
  const reset = button("All", () => zoom(null, null), { title: "Show every commit" });
  const tools = span(
    "tools",
    button("+", () => scale(0.5), { ariaLabel: "Zoom in" }),
    button("−", () => scale(2), { ariaLabel: "Zoom out" }),
    reset,
  );
  const meaning = [format.name, `${chart.higher_is_better ? "higher" : "lower"} is better`].filter(Boolean).join(", ");
  const subject = [metricLabels.get(chart.metric), group.params].filter(Boolean).join(" · ");
  const title = el("h3", {}, span("id", subject), span("muted", meaning), tools);
  const key = el("div", { className: "legend" }, legend.map(({ control }) => control));

  function update(state) {
    const [from, to] = [placeOf.get(state.get("from")) ?? 0, placeOf.get(state.get("to")) ?? Infinity];
    [first, last] = [places.findIndex((place) => place >= from), places.findLastIndex((place) => place <= to)];
    if (first < 0 || last < first) [first, last] = [0, places.length - 1];
    pinned = indexOf.get(placeOf.get(state.get("commit"))) ?? null;
    for (const { line, control } of legend) {
      line.hidden = state.getAll("hide").includes(line.label);
      control.ariaPressed = String(!line.hidden);
    }
    reset.disabled = first === 0 && last === places.length - 1;
    const onPick = (index) => goInPlace({ commit: idAt(index) });
    drawing ??= drawChart(host, { places, lines, commits, format, logarithmic, onHover: read, onPick, onZoom: zoom });
    drawing.show(first, last, pinned);
    read(null);
    const inView = lines
      .flatMap((line) => (line.hidden ? [] : line.events))
      .filter(({ index }) => index >= first && index <= last)
      .sort((a, b) => b.index - a.index);
    const shown = `${first} ${last} ${state.getAll("hide")}`;
    if (events.dataset.shown !== shown) events.replaceChildren(...eventList(inView, commits, lines.length > 1));
    events.dataset.shown = shown;
  }

  const element = el("section", { className: "card chart" }, title, host, readout, key, events);
  return { element, update, close: () => drawing?.close() };
}

function picker(label, key, options, chosen) {
  const select = el("select", { ariaLabel: label, onchange: () => go({ [key]: select.value || null }) });
  select.append(...options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)));
  return options.length > 1 && select;
}

function benchmarkPage(main, state) {
  const name = state.get("benchmark");
  const all = site.groups.filter((group) => group.benchmark === name);
  document.title = `${name} · ${site.title} · perfbot`;
  main.append(el("a", { href: "#", className: "back" }, "← All benchmarks"), el("h1", { className: "id" }, name));
  if (!all.length) {
    main.append(el("p", { className: "card empty" }, "This history has no such benchmark."));
    return { update() {}, close() {} };
  }
  const chosen = all.filter((group) => group.params === state.get("params"));
  const groups = chosen.length ? chosen : all;
  const metrics = site.metrics.filter(([metric]) => groups.some((group) => group.metrics.includes(metric)));
  const [metric] = metrics.find(([one]) => one === state.get("metric")) ?? metrics[0];
  const labels = [...new Set(all.flatMap((group) => group.labels))];
  const sets = all.filter(({ params }) => params).map(({ params }) => [params, params]);
  const logarithmic = state.get("scale") === "log";
  const [cards, list] = [[], el("div")];
  let closed = false;

  async function fill(slot, group) {
    try {
      const [history, charts] = await Promise.all([loadTimeline(), load(group.file)]);
      if (closed) return;
      for (const chart of charts.filter((one) => one.metric === metric)) {
        const card = chartCard(group, chart, history, labels, logarithmic);
        slot.append(card.element);
        cards.push(card);
        card.update(view());
      }
    } catch (error) {
      slot.append(el("p", { className: "card empty" }, `A chart cannot be shown. ${error.message}`));
    }
  }

  main.append(
    el(
      "div",
      { className: "controls" },
      picker("Metric", "metric", metrics, metric),
      all.length > 1 && picker("Parameters", "params", [["", "All parameters"], ...sets], state.get("params")),
      picker("Scale", "scale", [["", "Linear scale"], ["log", "Log scale"]], state.get("scale")),
      span("muted", "Drag across a chart to zoom. Click it to pick a commit."),
    ),
    list,
    inParts(
      groups.filter((group) => group.metrics.includes(metric)),
      12,
      (part) => part.forEach((group) => fill(list.appendChild(el("div")), group)),
    ),
  );
  return {
    update: (next) => cards.forEach((card) => card.update(next)),
    close() {
      closed = true;
      cards.forEach((card) => card.close());
    },
  };
}
