// Shared by every page. These are classic scripts, since browsers refuse modules from a file.
"use strict";

const overviewElement = document.getElementById("overview");
const site = JSON.parse(overviewElement.textContent);
const metricLabels = new Map(site.metrics);

// Children become text nodes, so nothing from the data is ever parsed as HTML.
function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return [...groups.values()];
}

const span = (className, ...children) => el("span", { className }, ...children);
const button = (text, onclick, properties = {}) => el("button", { type: "button", onclick, ...properties }, text);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const day = (date) => date.slice(0, 10);
const short = (commit) => commit.slice(0, 8);

// All that is on screen is in the address, so that it can be shared.
const view = () => new URLSearchParams(location.hash.slice(1));

function address(changes, state = new URLSearchParams()) {
  for (const [key, value] of Object.entries(changes)) {
    state.delete(key);
    for (const one of [value ?? []].flat()) state.append(key, one);
  }
  return `#${state}`;
}

let overviewAddress = "#";
const backLink = () => el("a", { href: overviewAddress, className: "back", name: "back" }, "← All benchmarks");
const go = (changes) => location.assign(address(changes, view()));
const goInPlace = (changes) => location.replace(address(changes, view()));

const loading = new Map();
const received = new Map();

// Each data file calls this.
function receive(name, value) {
  received.set(name, value);
}

function load(name) {
  const fetchScript = (resolve, reject) => {
    const fail = () => {
      loading.delete(name);
      reject(new Error("Its data did not load. If this lasts, reload the page, or run perfbot site again."));
    };
    const onload = () => (received.has(name) ? resolve(received.get(name)) : fail());
    const src = `${overviewElement.dataset.folder}/${name}.js`;
    document.head.append(el("script", { src, onload, onerror: fail }));
  };
  if (!loading.has(name)) loading.set(name, new Promise(fetchScript));
  return loading.get(name);
}

// Fills the slot with what `build` gives. If that fails, it says why, and offers to try again.
async function fillLater(slot, what, build) {
  const hadFocus = slot.contains(document.activeElement);
  try {
    await build();
    slot.querySelector(":scope > .failed")?.remove();
    if (hadFocus) slot.querySelector("a, button, [tabindex]")?.focus();
    refocus();
  } catch (error) {
    const again = button("Try again", () => fillLater(slot, what, build));
    slot.replaceChildren(el("p", { className: "card empty failed" }, `${what} cannot be shown. ${error.message} `, again));
    if (hadFocus) again.focus();
  }
}

// A control with a `name` gets the focus back when a redraw has replaced it.
let focusedName = null;
addEventListener("focusin", (event) => (focusedName = event.target.name || null));
addEventListener("pointerdown", () => (focusedName = null));

function refocus() {
  if (focusedName && document.activeElement === document.body) {
    [...document.querySelectorAll("main *")].find((one) => one.name === focusedName)?.focus({ preventScroll: true });
  }
}

async function loadTimeline() {
  const data = await load(site.commits);
  data.timeline ??= {
    commits: data.commits.map(([id, date, subject]) => ({ id, date, subject })),
    placeOf: new Map(data.commits.map(([id], place) => [id, place])),
    tags: new Map(data.tags),
    tip: data.tip,
    comparisons: new Map(Object.entries(data.comparisons)),
    // The place of a tag, a commit or the start of its id. One without results stands for the last that has some.
    find(name) {
      if (!name) return undefined;
      const text = name.trim().toLowerCase();
      const whole = this.tags.get(name.trim()) ?? this.placeOf.get(text);
      if (whole !== undefined) return whole;
      if (text === "head" || name === site.branch) return this.commits.length - 1;
      const alike = (id) => text.length >= 4 && (id.startsWith(text) || text.startsWith(id));
      const found = [...this.placeOf, ...data.unmeasured].filter(([id]) => alike(id));
      return found.length === 1 ? found[0][1] : undefined;
    },
  };
  return data.timeline;
}

const notice = (...children) => el("p", { className: "notice", role: "status" }, ...children);

// A formatter with the one unit that suits values of this size.
function quantities(unit, size) {
  const scales = Object.hasOwn(site.scales, unit) ? site.scales[unit] : [[1, unit === "count" ? "" : unit]];
  const [factor, name] = scales.findLast(([least]) => (size || 1) >= least) ?? scales[0];
  const number = (value, digits = 4) => {
    const scaled = value / factor;
    if (factor === 1 && Number.isInteger(value) && Math.abs(value) < 1e9) return value.toLocaleString("en");
    const extreme = scaled && (Math.abs(scaled) >= 1e9 || Math.abs(scaled) < 1e-4);
    const notation = extreme ? "scientific" : "standard";
    return scaled.toLocaleString("en", { maximumSignificantDigits: digits, notation });
  };
  return { factor, name, number, text: (value) => `${number(value)} ${name}`.trim() };
}

function repositoryLink(path, text, className = "") {
  return site.url ? el("a", { className, href: `${site.url}/${path}` }, text) : span(className, text);
}

const commitLink = (commit) => repositoryLink(`commit/${commit}`, short(commit), "commit");

// Where commits before a change were not measured, or noise hides its place, any of them may be its cause.
function suspects(change) {
  if (!change.suspects) return change.paired && span("muted", "confirmed against its parent");
  return repositoryLink(`compare/${change.range.join("...")}`, change.suspects, "muted");
}

// Shows a long list a part at a time. `append` adds the given items to the page.
function inParts(items, size, append) {
  let shown = 0;
  const more = button("", showMore, { className: "more" });
  function showNext() {
    append(items.slice(shown, shown + size));
    shown += size;
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")})`;
  }
  function showMore() {
    const list = more.previousElementSibling;
    const count = list.children.length;
    showNext();
    // The button is gone with the last part, so the focus moves to the first new item.
    if (more.hidden) Object.assign(list.children[count] ?? list, { tabIndex: 0 }).focus({ preventScroll: true });
  }
  showNext();
  return more;
}
