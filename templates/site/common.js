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

const span = (className, ...children) => el("span", { className }, ...children);
const button = (text, onclick, properties = {}) => el("button", { type: "button", onclick, ...properties }, text);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const day = (date) => date.slice(0, 10);
const short = (commit) => commit.slice(0, 10);

// All that is on screen is in the address, so that it can be shared.
const view = () => new URLSearchParams(location.hash.slice(1));

function address(changes, state = new URLSearchParams()) {
  for (const [key, value] of Object.entries(changes)) {
    state.delete(key);
    for (const one of [value ?? []].flat()) state.append(key, one);
  }
  return `#${state}`;
}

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
    const fail = () => reject(new Error("Its data is missing. Reload the page, or run perfbot site again."));
    const onload = () => (received.has(name) ? resolve(received.get(name)) : fail());
    const src = `${overviewElement.dataset.folder}/${name}.js`;
    document.head.append(el("script", { src, onload, onerror: fail }));
  };
  if (!loading.has(name)) loading.set(name, new Promise(fetchScript));
  return loading.get(name);
}

// A formatter with the one unit that suits values of this size.
function quantities(unit, size) {
  const scales = Object.hasOwn(site.scales, unit) ? site.scales[unit] : [[1, unit]];
  const [factor, name] = scales.findLast(([least]) => (size || 1) >= least) ?? scales[0];
  const number = (value, digits = 4) => {
    const scaled = value / factor;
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

// Where commits before a change were not measured, any of them may be its cause.
function suspects(change) {
  if (change.unmeasured === 0) return change.paired && span("muted", "confirmed against its parent");
  const text = change.unmeasured
    ? `or one of ${plural(change.unmeasured, "unmeasured commit")} before it`
    : `or any commit since ${short(change.previous)}`;
  return repositoryLink(`compare/${change.previous}...${change.commit}`, text, "muted");
}

// Shows a long list a part at a time. `append` adds the given items to the page.
function inParts(items, size, append) {
  let shown = 0;
  const more = button("", showNext, { className: "more" });
  function showNext() {
    append(items.slice(shown, shown + size));
    shown += size;
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")})`;
  }
  showNext();
  return more;
}
