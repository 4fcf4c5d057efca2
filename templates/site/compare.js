// Two commits or tags, across all cases: #compare=v1.2..v1.3, or #compare=v1.2 for what changed since.
// Every verdict and figure here is that of `perfbot diff`, worked out when the site was written.
"use strict";

const SECTIONS = {
  failed: "Failed",
  wrong_output: "Gave wrong output",
  jumped: "The newest value awaits confirmation",
  regressed: "Regressed",
  changed: "Changed, in an unknown direction",
  improved: "Improved",
  inconclusive: "Inconclusive",
  new: "New",
  not_measured: "Not measured in between",
  unchanged: "Unchanged",
  steps: "Single steps between the two, which are not the total",
};

function comparedRow({ id, machine, metric, kind, commit, values, words, notes }) {
  const note = [`${metricLabels.get(metric) ?? metric} on ${machine}`, notes].filter(Boolean).join(" · ");
  return caseRow({ group: groupOf(id, machine), id, metric, commit, note, value: values, verdict: span("verdict", span(kind, words)) });
}

function judgedRow([id, machine, metric, kind, jumped, before, after, words, notes]) {
  const section = jumped && kind === "inconclusive" ? "jumped" : kind;
  return { id, machine, metric, kind, section, words, notes, values: `${before || "–"} → ${after || "–"}` };
}

// For a pair that was not worked out ahead: each change between the two, as history found it, with no total.
async function stepRows(timeline, from, to) {
  const loaded = await Promise.all(site.groups.map((group) => load(group.file)));
  const isBetween = (place) => place > Math.min(from, to) && place <= Math.max(from, to);
  const ofLine = ({ id, machine, events }, metric) =>
    events
      .filter(({ commit, kind }) => kind !== "mark" && isBetween(timeline.placeOf.get(commit)))
      .map(({ kind, commit, levels, text, suspects }) => {
        // A step is not the total, so none is shown in the colour of good news.
        const colour = kind === "improved" ? "" : kind;
        return { id, machine, metric, kind: colour, commit, section: "steps", values: levels, words: text, notes: suspects || `at ${short(commit)}` };
      });
  return loaded.flatMap(({ charts }) => charts.flatMap(({ lines, metric }) => lines.flatMap((line) => ofLine(line, metric))));
}

function comparedSections(rows) {
  return Object.entries(SECTIONS).flatMap(([section, title]) => {
    const own = rows.filter((row) => row.section === section);
    if (!own.length) return [];
    const card = el("div", { className: "card compared", id: section });
    const more = inParts(own, 30, (part) => card.append(...part.map(comparedRow)));
    return [el("h2", { className: "heading" }, `${title} (${own.length.toLocaleString("en")})`), card, more];
  });
}

// Returns the rows, the cases that fail at the newer end, and anything that must be said first.
async function compared(timeline, older, newer) {
  const names = [older, newer || "HEAD"];
  const unknown = names.find((name) => !timeline.tags.has(name) && timeline.find(name) === undefined);
  if (unknown) return { note: notice(`The link names ${unknown}, which is not a commit or a tag in this history.`) };
  const [from, to] = names.map((name) => timeline.find(name));
  // A case may have failed at a commit that has no results, so the newer end never stands for another commit.
  const isNewest = ["", "HEAD", site.branch].includes(newer) || (newer.length >= 4 && (timeline.tip ?? timeline.commits.at(-1).id).startsWith(newer));
  const newKey = timeline.tags.has(newer) || !isNewest ? newer : "";
  // As the older end, all names that lead to the same results ask the same question.
  const aliases = [...timeline.tags.keys()].filter((tag) => timeline.tags.get(tag) === from);
  const oldKeys = newKey === "" && from >= 0 ? [older, timeline.commits[from].id, ...aliases] : [older];
  const file = oldKeys.map((key) => timeline.comparisons.get(`${key}..${newKey}`)).find(Boolean);
  if (file) {
    const { rows, failing } = await load(file);
    return { rows: rows.map(judgedRow), failing };
  }
  const command = el("code", {}, ["perfbot diff", older, newer].join(" ").trim());
  const isOnBranch = from !== undefined && to !== undefined;
  const shown = isOnBranch ? " Single steps are listed below, each from the older commit to the newer. They leave out creep, jumps and failures." : "";
  const note = notice(el("strong", {}, "No verdict: this site was written without this comparison."), " Run ", command, ` to get it.${shown}`);
  return { note, rows: isOnBranch ? await stepRows(timeline, from, to) : undefined, ifEmpty: "No single step was found. That does not mean that nothing changed." };
}

// The last page is kept, so that Back finds it as it was left, with all the rows that were shown.
let lastCompared;

function comparePage(main, state) {
  if (lastCompared?.question !== state.get("compare")) lastCompared = buildComparison(state.get("compare"));
  document.title = lastCompared.title;
  main.append(backLink(), lastCompared.element);
  return lastCompared;
}

function buildComparison(question) {
  const [older = "", newer = ""] = question.split(/\.{2,3}/);
  const newest = site.branch ?? "HEAD";
  const fields = [
    el("input", { name: "from", ariaLabel: "From", placeholder: "A tag or a commit", value: older, required: true }),
    el("input", { name: "to", ariaLabel: "To", placeholder: newest, value: newer }),
  ];
  fields.forEach((field) => field.setAttribute("list", "tags"));
  const onsubmit = (event) => {
    event.preventDefault();
    go({ compare: fields.map((field) => field.value.trim()).filter(Boolean).join("..") });
  };
  const [tags, list, search] = [el("datalist", { id: "tags" }), el("div"), filterField()];
  const slot = el("div", {}, el("p", { className: "card empty", role: "status" }, "Loading…"));
  const form = el("form", { className: "controls", onsubmit }, fields[0], "to", fields[1], el("button", { name: "compare" }, "Compare"), tags);
  let [result, query] = [null, null];

  function update(state) {
    if (!result || query === (state.get("q") ?? "")) return;
    query = state.get("q") ?? "";
    if (document.activeElement !== search) search.value = query;
    const matches = matcher(query);
    const rows = (result.rows ?? []).filter((row) => matches(row.id, row.machine, row.notes));
    const nothing = result.rows && !rows.length ? el("p", { className: "card empty" }, query ? "No case matches." : (result.ifEmpty ?? "Neither commit has results.")) : "";
    list.replaceChildren(...attentionList(matches, result.failing ?? [], []), ...comparedSections(rows), nothing);
  }

  fillLater(slot, "The comparison", async () => {
    const timeline = await loadTimeline();
    tags.replaceChildren(...[...timeline.tags.keys()].map((value) => el("option", { value })));
    result = older ? await compared(timeline, older, newer) : {};
    slot.replaceChildren(result.note ?? "", result.rows?.length ? search : "", list);
    update(view());
  });
  const title = `${older ? `${older} to ${newer || newest}` : "Compare"} · ${site.title} · perfbot`;
  return { question, title, element: el("div", {}, el("h1", {}, "What changed"), form, slot), update, close() {} };
}
