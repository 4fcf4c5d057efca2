// A benchmark's page: a chart for each set of parameters, with a line for each variant and machine.
"use strict";

// Spreads each line over all the chart's commits, with null where it has no point.
function aligned(chart, labels, placeOf) {
  const places = [...new Set(chart.lines.flatMap((line) => line.at))].sort((a, b) => a - b);
  const indexOf = new Map(places.map((place, index) => [place, index]));
  const lines = chart.lines.map((line, position) => {
    const spread = (values) => {
      const all = Array(places.length).fill(null);
      values.forEach((value, point) => (all[indexOf.get(line.at[point])] = value));
      return all;
    };
    const isAmbiguous = chart.lines.some((other) => other !== line && other.label === line.label);
    const label = isAmbiguous ? `${line.id} · ${line.machine}` : line.label;
    const placed = (event) => ({ ...event, label, at: placeOf.get(event.commit), index: indexOf.get(placeOf.get(event.commit)) });
    return {
      ...line,
      label,
      values: spread(line.values),
      low: line.low && spread(line.low),
      high: line.high && spread(line.high),
      events: line.events.map(placed),
      ...lineStyle(isAmbiguous ? position : labels.indexOf(label)),
    };
  });
  return { places, lines, indexOf };
}

function eventList(events, commits, severalLines, name, size) {
  const list = el("ul", { className: "events" });
  const toItem = (event) =>
    el(
      "li",
      { index: event.index },
      button(event.text, () => goInPlace({ commit: event.commit }), {
        className: `event ${event.kind}`,
        name: `${name} ${event.index} ${event.label} ${event.kind}`,
      }),
      severalLines && span("", event.label),
      event.levels && span("value", event.levels),
      event.undone && span("muted", "since undone"),
      commitLink(event.commit),
      event.kind !== "mark" && suspects(event),
      span("muted date", day(commits[event.at].date)),
    );
  return [list, inParts(events, size, (part) => list.append(...part.map(toItem)))];
}

function chartCard(group, chart, timeline, labels, wantsLog) {
  const { commits } = timeline;
  const name = `${group.file} ${chart.unit}`;
  const values = chart.lines.flatMap((line) => line.values);
  const undrawable = wantsLog ? values.filter((value) => value <= 0).length : 0;
  const logarithmic = wantsLog && undrawable < values.length;
  const instead = logarithmic ? `so it leaves out ${plural(undrawable, "value")}` : "and this chart has nothing else, so it stays linear";
  const scaleNotice = undrawable > 0 && notice(`A log scale cannot show zero or less, ${instead}.`);
  const pinNotice = el("div");
  const { places, lines, indexOf } = aligned(chart, labels, timeline.placeOf);
  const sizeOf = (value) => Math.abs(value ?? 0);
  const format = quantities(chart.unit, Math.max(...chart.lines.map((line) => sizeOf(line.values.at(-1)))));
  const host = el("div", { className: "plot", tabIndex: 0, role: "img", name });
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
    const pointing = highlighting((on) => drawing?.highlight(on && !line.hidden ? line : null));
    const properties = { title: "Show or hide", name: `${name} ${line.label}`, ...pointing };
    return { line, value, control: button([swatch(line), line.label, value], toggle, properties) };
  });

  function read(hovered) {
    const index = places[hovered] === undefined ? (pinned ?? last) : hovered;
    if (readout.index === index) return;
    readout.index = index;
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
    // `chart` says which of the page's charts a shared link opens at.
    go(whole ? { from: null, to: null, chart: null } : { from: idAt(Math.max(from, 0)), to: idAt(Math.min(to, places.length - 1)), chart: group.params });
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
  const reset = button("All", () => zoom(null, null), { title: "Show every commit", name: `${name} all` });
  const tools = span(
    "tools",
    button("+", () => scale(0.5), { ariaLabel: "Zoom in", name: `${name} in` }),
    button("−", () => scale(2), { ariaLabel: "Zoom out", name: `${name} out` }),
    reset,
  );
  const better = chart.higher_is_better === null ? "direction not known" : `${chart.higher_is_better ? "higher" : "lower"} is better`;
  const meaning = [format.name, better].filter(Boolean).join(", ");
  const subject = [metricLabels.get(chart.metric), group.params].filter(Boolean).join(" · ");
  const title = el("h3", {}, span("id", subject), span("muted", meaning), tools);
  const key = el("div", { className: "legend" }, legend.map(({ control }) => control));

  function aboutPin(id, asked) {
    if (pinned === null) return notice(`This chart has no result for the picked commit, ${short(id)}.`);
    if (pinned < first || pinned > last) {
      const start = Math.max(0, Math.min(pinned - Math.ceil((last - first) / 2), places.length - 1 - (last - first)));
      const show = () => {
        host.focus({ preventScroll: true });
        zoom(start, start + last - first);
      };
      return notice(`The picked commit, ${short(id)}, is outside this zoom. `, button("Show it", show));
    }
    return id.startsWith(asked.toLowerCase()) ? "" : notice(`The last result at or before ${asked} is that of ${short(id)}.`);
  }

  function update(state) {
    const [from, to] = [timeline.find(state.get("from")) ?? 0, timeline.find(state.get("to")) ?? Infinity];
    [first, last] = [places.findIndex((place) => place >= from), places.findLastIndex((place) => place <= to)];
    if (first < 0 || last < first) [first, last] = [0, places.length - 1];
    const picked = timeline.find(state.get("commit"));
    pinned = indexOf.get(picked) ?? null;
    pinNotice.replaceChildren(picked === undefined ? "" : aboutPin(commits[picked].id, state.get("commit")));
    for (const { line, control } of legend) {
      line.hidden = state.getAll("hide").includes(line.label);
      control.ariaPressed = String(!line.hidden);
    }
    reset.ariaDisabled = String(first === 0 && last === places.length - 1);
    const onPick = (index) => goInPlace({ commit: idAt(index) });
    drawing ??= drawChart(host, { places, lines, commits, format, logarithmic, onHover: read, onPick, onZoom: zoom });
    drawing.show(first, last, pinned);
    read(null);
    const inView = lines
      .flatMap((line) => (line.hidden ? [] : line.events))
      .filter(({ index }) => index >= first && index <= last)
      .sort((a, b) => b.index - a.index);
    const shown = `${first} ${last} ${state.getAll("hide")}`;
    const atPin = inView.filter(({ index }) => index === pinned);
    const listed = () => [...events.querySelectorAll("li")];
    if (events.dataset.shown !== shown || listed().filter(({ index }) => index === pinned).length < atPin.length) {
      // The picked commit's events come first, however old they are.
      const ordered = [...atPin, ...inView.filter(({ index }) => index !== pinned)];
      events.replaceChildren(...eventList(ordered, commits, lines.length > 1, name, Math.max(5, atPin.length)));
    }
    events.dataset.shown = shown;
    for (const item of listed()) item.classList.toggle("picked", item.index === pinned);
  }

  const concerns = lines.filter((line) => line.concern).map((line) => notice(`${line.label}: ${line.concern}`));
  const element = el("section", { className: "card chart" }, title, scaleNotice, pinNotice, host, readout, key, concerns, events);
  return { element, update, close: () => drawing?.close() };
}

function picker(label, key, options, chosen) {
  const select = el("select", { ariaLabel: label, name: key, onchange: () => go({ [key]: select.value || null }) });
  select.append(...options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)));
  return options.length > 1 && select;
}

function unknownCommits(timeline, state) {
  const names = ["commit", "from", "to"].map((key) => state.get(key));
  const unknown = names.filter((name) => name && timeline.find(name) === undefined);
  return unknown.map((name) => notice(`The link names the commit ${name}, which is not in this history.`));
}

function benchmarkPage(main, state) {
  const name = state.get("benchmark");
  const all = site.groups.filter((group) => group.benchmark === name);
  document.title = `${name} · ${site.title} · perfbot`;
  main.append(backLink(), el("h1", { className: "id" }, name));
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
  const [cards, list, unknown, sweepSlot] = [[], el("div"), el("div"), el("div")];
  let closed = false;

  function add(slot, card) {
    slot.append(card.element);
    cards.push(card);
    card.update(view());
  }

  const fill = (slot, group) =>
    fillLater(slot, "A chart", async () => {
      const [timeline, { charts, variants }] = await Promise.all([loadTimeline(), load(group.file)]);
      if (closed) return;
      slot.append(...variants.filter((one) => one.metric === metric && one.rows.length > 1).map((table) => variantCard(group, table)));
      for (const chart of charts.filter((one) => one.metric === metric)) {
        add(slot, chartCard(group, chart, timeline, labels, logarithmic));
      }
      // A link to a commit leads to its chart, wherever on the page that is.
      if (state.has("commit") && chosen.length && !scrollY && !focusedName) slot.querySelector(".picked")?.scrollIntoView({ block: "nearest" });
    });

  const fillSweeps = () =>
    fillLater(sweepSlot, "A plot", async () => {
      const plots = (await load(sweepFile)).filter((one) => one.metric === metric);
      if (closed) return;
      const shown = sweepSlot.appendChild(el("div"));
      sweepSlot.append(inParts(plots, 2, (part) => part.forEach((one) => add(shown, sweepCard(one, labels, logarithmic)))));
    });

  const drawn = groups.filter((group) => group.metrics.includes(metric));
  const zoomed = drawn.findIndex((group) => group.params === state.get("chart"));
  const loads = [];
  main.append(
    el(
      "div",
      { className: "controls" },
      picker("Metric", "metric", metrics, metric),
      all.length > 1 && picker("Parameters", "params", [["", "All parameters"], ...sets], state.get("params")),
      picker("Scale", "scale", [["", "Linear scale"], ["log", "Log scale"]], state.get("scale")),
      span("muted", "Drag across a chart to zoom. Click it to pick a commit."),
    ),
    unknown,
    sweepSlot,
    list,
    inParts(drawn, Math.max(12, zoomed + 1), (part) => loads.push(...part.map((group) => fill(list.appendChild(el("div")), group)))),
  );
  const [, sweepFile] = site.sweeps.find(([benchmark]) => benchmark === name) ?? [];
  if (sweepFile && !chosen.length) loads.push(fillSweeps());
  else if (sweepFile) sweepSlot.append(el("p", {}, el("a", { href: address({ benchmark: name, metric }) }, "Plot against its parameters")));
  // Whatever is above the zoomed chart must have its height first.
  Promise.all(loads).then(() => closed || scrollY || focusedName || list.children[zoomed]?.querySelector(".chart")?.scrollIntoView());
  return {
    update(next) {
      cards.forEach((card) => card.update(next));
      // Each chart reports a load that fails.
      loadTimeline().then((timeline) => unknown.replaceChildren(...unknownCommits(timeline, next)), () => {});
    },
    close() {
      closed = true;
      cards.forEach((card) => card.close());
    },
  };
}
