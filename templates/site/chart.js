// One chart. Commits are evenly spaced in the branch's order, because their dates need not rise along it.
"use strict";

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Eight colours and six dashes tell 48 lines apart. Pointing at a legend's entry picks its line out from any number.
const COLOURS = 8;
const DASHES = [[], [9, 5], [2, 4], [12, 4, 2, 4], [18, 6], [7, 3, 2, 3, 2, 3]];
const lineStyle = (number) => ({ colour: `line-${number % COLOURS}`, dash: DASHES[Math.floor(number / COLOURS) % DASHES.length] });

function swatch({ colour, dash }) {
  const picture = shape("svg", { class: `swatch ${colour}`, viewBox: "0 0 36 4", "aria-hidden": "true" });
  picture.append(shape("line", { x2: 36, y1: 2, y2: 2, "stroke-dasharray": dash.join(" ") }));
  return picture;
}

// `pick` is told when a legend's entry is pointed at or has the focus, and when that ends.
const highlighting = (pick) => ({
  onmouseenter: () => pick(true),
  onfocus: () => pick(true),
  onmouseleave: () => pick(false),
  onblur: () => pick(false),
});

// What the charts of history and of a sweep share.
function plotFrame(host, format) {
  const axis = {
    stroke: themeColour("muted"),
    font: `12px ${getComputedStyle(host).fontFamily}`,
    grid: { stroke: themeColour("grid"), width: 1 },
    ticks: { show: false },
  };
  const size = () => ({ width: host.clientWidth, height: host.clientWidth < 560 ? 230 : 300 });
  return {
    options: { ...size(), padding: [12, 16, 0, 0], legend: { show: false }, focus: { alpha: 0.15 } },
    x: { ...axis, grid: { show: false }, size: 30 },
    y: {
      ...axis,
      values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : format.number(tick * format.factor, 6))),
      size: (_, labels) => 16 + 7.5 * Math.max(4, ...(labels ?? []).map((label) => label.length)),
    },
    // Keeps the plot as wide as its host, and returns what ends both.
    follow(plot) {
      const resizing = new ResizeObserver(() => host.clientWidth !== plot.width && plot.setSize(size()));
      resizing.observe(host);
      return () => {
        resizing.disconnect();
        plot.destroy();
      };
    },
  };
}

// `places` are the chart's commits, as places in `commits`. Each line has `values`, `low` and `high` for them.
function drawChart(host, { places, lines, commits, format, logarithmic, onHover, onPick, onZoom }) {
  const series = [{}];
  const data = [places.map((_, index) => index)];
  const bands = [];
  const drawable = (values) => (logarithmic ? values.map((value) => (value > 0 ? value : null)) : values);
  for (const line of lines) {
    const stroke = themeColour(line.colour);
    const points = { size: 5, width: 1, space: 8, fill: stroke, ...(line.at.length === 1 && { show: true, size: 8 }) };
    const shared = { spanGaps: true, line };
    series.push({ ...shared, stroke, width: 1.75, dash: line.dash.map((length) => length * devicePixelRatio), points });
    data.push(drawable(line.values).map((value) => value && value / format.factor));
    // Many bands would bury the lines.
    if (line.low && lines.length <= COLOURS) {
      bands.push({ series: [series.length, series.length + 1], fill: `${stroke}2b` });
      for (const edge of [line.high, line.low]) {
        series.push({ ...shared, edge: true, stroke: "transparent", points: { show: false } });
        data.push(drawable(edge).map((value) => value && value / format.factor));
      }
    }
  }

  let pinned = null;
  let zoomedAt = -Infinity;
  const nearest = (left) => Math.min(places.length - 1, Math.max(0, Math.round(plot.posToVal(left, "x"))));
  const frame = plotFrame(host, format);
  // A date is centred on its commit, and half of it needs this much room before the right edge.
  const fits = ({ scales: { x }, width }, tick) => ((x.max - tick) / (x.max - x.min)) * (width - 70) >= 22;

  function zoomToSelection() {
    const { left, width } = plot.select;
    const [first, last] = [nearest(left), nearest(left + width)];
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width < 10 || first === last) return;
    zoomedAt = performance.now();
    onZoom(first, last);
  }

  function drawEvents({ ctx, bbox, valToPos }) {
    const pixel = devicePixelRatio;
    const rule = (x, colour, dash) => {
      Object.assign(ctx, { strokeStyle: themeColour(colour), lineWidth: pixel });
      ctx.setLineDash(dash.map((length) => length * pixel));
      ctx.beginPath();
      ctx.moveTo(x, bbox.top);
      ctx.lineTo(x, bbox.top + bbox.height);
      ctx.stroke();
    };
    const inView = (x) => x >= bbox.left && x <= bbox.left + bbox.width;
    ctx.save();
    const pin = pinned === null ? -1 : valToPos(pinned, "x", true);
    if (inView(pin)) rule(pin, "muted", []);
    for (const [line, event] of lines.flatMap((line) => (line.hidden ? [] : line.events.map((event) => [line, event])))) {
      const x = valToPos(event.index, "x", true);
      if (!inView(x)) continue;
      if (event.kind === "mark") {
        rule(x, "muted", [3, 4]);
        continue;
      }
      // Shapes as well as colours tell a regression from an improvement.
      const [y, r] = [valToPos(line.values[event.index] / format.factor, "y", true), 6.5 * pixel];
      ctx.setLineDash([]);
      ctx.beginPath();
      if (event.kind === "regressed") {
        [[0, -r], [r, 0], [0, r], [-r, 0]].forEach(([dx, dy]) => ctx.lineTo(x + dx, y + dy));
      } else ctx.arc(x, y, r * 0.8, 0, 2 * Math.PI);
      ctx.closePath();
      Object.assign(ctx, { fillStyle: themeColour(event.kind), strokeStyle: themeColour("card"), lineWidth: 1.5 * pixel });
      ctx.fill();
      ctx.stroke();
    }
    ctx.restore();
  }

  // At least 10% of the value, or tiny noise would look like a cliff.
  function linearRange(_, low, high) {
    if (low === null) return [0, 1];
    const half = Math.max((high - low) * 0.58, Math.abs(high) * 0.05) || 1;
    const middle = (low + high) / 2;
    return [low >= 0 ? Math.max(0, middle - half) : middle - half, middle + half];
  }

  const plot = new uPlot(
    {
      ...frame.options,
      series,
      bands,
      scales: { x: { time: false }, y: logarithmic ? { distr: 3 } : { range: linearRange } },
      axes: [
        {
          ...frame.x,
          space: 100,
          incrs: [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power)),
          values: (chart, ticks) => ticks.map((tick) => (tick in places && fits(chart, tick) ? day(commits[places[tick]].date) : "")),
        },
        frame.y,
      ],
      cursor: {
        y: false,
        drag: { setScale: false },
        points: { size: (_, index) => (series[index].edge ? 0 : 9) },
        bind: { dblclick: () => () => onZoom(null, null) },
      },
      hooks: { setCursor: [({ cursor }) => onHover(cursor.idx ?? null)], setSelect: [zoomToSelection], draw: [drawEvents] },
    },
    data,
    host,
  );

  const offset = (pointer) => pointer.clientX - plot.over.getBoundingClientRect().left;
  plot.over.addEventListener("click", (event) => performance.now() - zoomedAt > 100 && onPick(nearest(offset(event))));
  // uPlot knows only the mouse. The browser cancels a touch that turns into a scroll or a pinch.
  let touchedAt = 0;
  const select = (left, width) => plot.setSelect({ left, width, top: 0, height: plot.over.clientHeight }, false);
  const touch = {
    pointerdown: (x) => (touchedAt = x),
    pointermove: (x) => select(Math.min(x, touchedAt), Math.abs(x - touchedAt)),
    pointercancel: () => select(0, 0),
    pointerup: zoomToSelection,
  };
  for (const [type, handle] of Object.entries(touch)) {
    plot.over.addEventListener(type, (event) => event.pointerType === "touch" && handle(offset(event)));
  }

  return {
    show(first, last, pin) {
      pinned = pin;
      const margin = Math.max(0.3, (last - first) / 100);
      plot.batch(() => {
        series.forEach(({ line }, index) => line && plot.setSeries(index, { show: !line.hidden }));
        plot.setScale("x", { min: first - margin, max: last + margin });
      });
    },
    highlight: (line) => plot.setSeries(line ? series.findIndex((one) => one.line === line) : null, { focus: true }),
    close: frame.follow(plot),
  };
}
