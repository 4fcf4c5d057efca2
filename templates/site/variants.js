// Variants side by side: the table of `perfbot variants`, and a plot against a swept parameter.
"use strict";

function dataTable(headers, rows, classOf = () => "") {
  const isNumeric = headers.map((_, column) => rows.every((row) => /^(-?\d[\d,.]*(×| \S+)?)?$/.test(row[column])));
  const cells = (tag, row) => row.map((cell, column) => el(tag, { className: headers[column] === "Note" ? "note" : isNumeric[column] ? "value" : "" }, cell));
  const body = rows.map((row, index) => el("tr", { className: classOf(index) }, cells("td", row)));
  const table = el("table", {}, el("thead", {}, el("tr", {}, cells("th", headers))), el("tbody", {}, body));
  return el("div", { className: "scrolls", tabIndex: 0 }, table);
}

function variantCard(group, { headers, rows, best }) {
  const title = el("h3", {}, span("id", ["Variants", group.params].filter(Boolean).join(" · ")), span("muted", "latest results"));
  return el("section", { className: "card variants" }, title, dataTable(headers, rows, (index) => (best[index] ? "best" : "")));
}

// The steps are evenly spaced, since most sweeps double.
function sweepCard({ param, others, metric, unit, lines: byLabel }, labels, wantsLog) {
  const points = Object.entries(byLabel).map(([label, own]) => [label, new Map(Object.entries(own).map(([step, value]) => [Number(step), value]))]);
  const steps = [...new Set(points.flatMap(([, own]) => [...own.keys()]))].sort((a, b) => a - b);
  const lines = points.map(([label, own]) => ({ label, values: steps.map((step) => own.get(step) ?? null) }));
  const values = lines.flatMap((line) => line.values).filter((value) => value !== null);
  const logarithmic = wantsLog && values.every((value) => value > 0);
  const format = quantities(unit, Math.max(...values.map(Math.abs)));
  const subject = `${metricLabels.get(metric)} against ${param}`;
  const host = el("div", { className: "plot", role: "img", ariaLabel: subject });
  const readout = el("div", { className: "readout" });
  let [plot, close] = [null, () => {}];
  const legend = lines.map((line, index) => {
    const [style, value] = [lineStyle(labels.indexOf(line.label)), span("value")];
    const pointing = highlighting((on) => plot?.setSeries(on ? index + 1 : null, { focus: true }));
    return { line, style, value, control: el("div", { tabIndex: 0, ...pointing }, swatch(style), line.label, value) };
  });

  function read(hovered) {
    const index = hovered ?? steps.length - 1;
    readout.textContent = `${param}=${steps[index]}`;
    for (const { line, value } of legend) value.textContent = line.values[index] === null ? "not measured" : format.text(line.values[index]);
  }

  function update() {
    if (plot) return;
    const frame = plotFrame(host, format);
    const toSeries = ({ style: { colour, dash } }) => {
      const stroke = themeColour(colour);
      return { stroke, width: 1.75, spanGaps: true, dash: dash.map((length) => length * devicePixelRatio), points: { show: true, size: 6, fill: stroke } };
    };
    const fromZero = (_, low, high) => [Math.min(0, low * 1.05), Math.max(0, high * 1.05) || Number(low === 0)];
    const places = steps.map((_, index) => index);
    const stride = () => Math.ceil((steps.length * 50) / host.clientWidth);
    const options = {
      ...frame.options,
      series: [{}, ...legend.map(toSeries)],
      scales: { x: { time: false, range: [-0.2, steps.length - 0.8] }, y: logarithmic ? { distr: 3 } : { range: fromZero } },
      axes: [{ ...frame.x, splits: () => places.filter((place) => place % stride() === 0), values: (_, ticks) => ticks.map((tick) => steps[tick]) }, frame.y],
      cursor: { y: false, drag: { x: false } },
      hooks: { setCursor: [({ cursor }) => read(cursor.idx)] },
    };
    plot = new uPlot(options, [places, ...lines.map((line) => line.values.map((value) => value && value / format.factor))], host);
    close = frame.follow(plot);
    read(null);
  }

  const title = el("h3", {}, span("id", [subject, others].filter(Boolean).join(" · ")), span("muted", [format.name, "latest results"].filter(Boolean).join(", ")));
  const linear = wantsLog && !logarithmic && notice("A log scale cannot show zero or less, so this plot stays linear.");
  const key = el("div", { className: "legend" }, legend.map(({ control }) => control));
  return { element: el("section", { className: "card sweep" }, title, linear, host, readout, key), update, close: () => close() };
}
