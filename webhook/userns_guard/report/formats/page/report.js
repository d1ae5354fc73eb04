"use strict";

// Users' text enters the page only as text nodes.
// The address holds the filters, as #workloads?state=blocked. The controls and the list always follow it.

const PAGE = 100;
const WORST_FIRST = ["blocked", "uncertain", "ready", "in-user-namespace"];
const TONES = { blocker: "bad", blocked: "bad", risk: "doubtful", uncertain: "doubtful", ready: "good", "in-user-namespace": "done" };

const byId = (id) => document.getElementById(id);
const [form, rows, more] = ["filters", "rows", "more"].map(byId);
const { workloads, fixes, exceptions } = JSON.parse(byId("data").textContent);
let matching = [];

// Whether a workload passes, by the name of the control
const FILTERS = {
  search: (workload, value) => value.toLowerCase().split(/\s+/).every((word) => searchText(workload).includes(word)),
  namespace: (workload, value) => workload.namespace === value,
  state: (workload, value) => (value === "not-ready" ? ["blocked", "uncertain"] : [value]).includes(workload.state),
  rule: (workload, value) => workload.findings.some(([, rule]) => rule === value),
  fix: (workload, value) => workload.fixes.includes(Number(value)),
  exception: (workload, value) => workload.exceptions.some((number) => value === "any" || number === Number(value)),
  refused: (workload) => workload.refused,
};

function stateName(workload) {
  return workload.state.replace("in-user-namespace", "in a user namespace");
}

function searchText(workload) {
  workload.text ??= [
    workload.kind,
    `${workload.namespace}/${workload.name}`,
    stateName(workload),
    workload.standing,
    ...workload.findings.map(([level, rule, message, , , pools]) => `${level} ${rule} ${message} ${pools && `pool ${pools}`}`),
    ...workload.exceptions.map((number) => exceptions[number - 1]),
  ].join(" ").toLowerCase();
  return workload.text;
}

// The list

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function word(text, shown = text) {
  return element("span", `word ${TONES[text] ?? ""}`, shown);
}

function link(href, text, title = "") {
  return Object.assign(element("a", "", text), { href, title });
}

// One line for a rule, which opens to show all its findings.
function ruleItem(findings) {
  const [level, rule, message] = findings[0];
  const times = findings.length > 1 ? ` ×${findings.length}` : "";
  const summary = element("summary", "", word(level), " ", element("b", "", rule + times), " ", element("span", "gist", message));
  const details = findings.map(([, , text, fix, place, pools], index) =>
    element("div", "", index ? text : "", element("div", "quiet", `${fix} `, pools && link("#nodes", `Pool ${pools}`), " ", element("code", "", place))),
  );
  return element("details", "finding", summary, ...details);
}

function workloadRow(workload) {
  const name = element("span", "", `${workload.namespace}/`, element("wbr", ""), workload.name);
  const title = element("th", "", name, element("div", "quiet", workload.kind));
  title.scope = "row";
  const byRule = new Map();
  for (const finding of workload.findings) {
    const key = `${finding[0]} ${finding[1]}`;
    byRule.set(key, [...(byRule.get(key) ?? []), finding]);
  }
  const links = [
    ...workload.fixes.map((number) => link(`#fix-${number}`, `Fix ${number}`, fixes[number - 1])),
    ...workload.exceptions.map((number) => link(`#exception-${number}`, exceptions[number - 1])),
  ];
  const remarks = [workload.pods, workload.standing].map((text) => element("div", "quiet", text));
  const state = element("td", "", word(workload.state, stateName(workload)), ...remarks);
  return element("tr", "", title, state, element("td", "", ...[...byRule.values()].map(ruleItem), element("div", "links", ...links)));
}

function showUpTo(count) {
  const added = document.createDocumentFragment();
  matching.slice(rows.children.length, count).forEach((workload) => added.append(workloadRow(workload)));
  rows.append(added);
  const [shown, matched, all] = [rows.children, matching, workloads].map((list) => list.length.toLocaleString("en"));
  byId("shown").textContent = `${matched} of ${all} workloads match` + (shown === matched ? "." : `; the first ${shown} are shown.`);
  more.hidden = shown === matched;
}

more.addEventListener("click", () => {
  const next = rows.children.length;
  showUpTo(next + PAGE);
  focusOn(rows.children[next]);
});

function focusOn(target) {
  target.tabIndex = -1;
  target.focus();
}

// The filters

function chosen() {
  return [...new FormData(form)].filter(([, value]) => value.trim());
}

function describe([name, value]) {
  const control = form.elements[name];
  return name === "refused" ? "refused by enforce" : `${name} “${control.selectedOptions?.[0].text ?? value}”`;
}

function filter() {
  const filters = chosen();
  matching = workloads.filter((workload) => filters.every(([name, value]) => FILTERS[name](workload, value)));
  rows.replaceChildren();
  showUpTo(PAGE);
  const named = filters.map(describe).join(", ");
  byId("filter").textContent = named && `Filter: ${named}.`;
  byId("printed-filter").textContent = `The list of workloads is filtered by ${named}.`;
  byId("clear").hidden = byId("printed-filter").hidden = !named;
}

function followAddress() {
  const wanted = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  for (const control of form.elements) {
    const value = wanted.get(control.name) ?? "";
    if (control.type === "checkbox") {
      control.checked = Boolean(value);
      continue;
    }
    // A link to another day's report may name what this one lacks. It then matches nothing, rather than everything.
    if (control.options && ![...control.options].some((option) => option.value === value)) {
      control.add(new Option(value, value));
    }
    control.value = value;
  }
  typing = false;
  filter();
}

function goToList() {
  byId("workloads-title").focus({ preventScroll: true });
  byId("workloads").scrollIntoView();
}

let typing = false; // Back undoes a whole search, not one letter of it
form.addEventListener("input", (event) => {
  const [query, isSearch] = [String(new URLSearchParams(chosen())), event.target.name === "search"];
  filter();
  history[typing && isSearch ? "replaceState" : "pushState"](null, "", query ? `#workloads?${query}` : "#workloads");
  typing = isSearch;
});
form.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("popstate", followAddress);
document.addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (href?.startsWith("#workloads") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.pushState(null, "", href);
    followAddress();
    goToList();
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !form.contains(event.target)) {
    event.preventDefault();
    form.elements.search.focus();
  }
});

// The rest of the page

for (const list of document.querySelectorAll("[data-fold]")) {
  const extra = [...list.children].slice(Number(list.dataset.fold));
  if (extra.length) {
    const button = element("button", "more", `Show all ${list.children.length.toLocaleString("en")}`);
    extra.forEach((item) => item.classList.add("folded"));
    list.closest("section").append(button);
    button.addEventListener("click", () => {
      extra.forEach((item) => item.classList.remove("folded"));
      button.remove();
      focusOn(extra[0]);
    });
  }
}
for (const cell of document.querySelectorAll("[data-fold] td")) {
  cell.dataset.column = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
}
for (const button of navigator.clipboard ? document.querySelectorAll("[data-copy]") : []) {
  const say = (text) => (button.firstChild.data = text);
  button.hidden = false;
  button.addEventListener("click", () =>
    navigator.clipboard.writeText(button.previousSibling.textContent).then(() => say("Copied"), () => say("Not copied")),
  );
  button.addEventListener("blur", () => say("Copy"));
}
// The page's content security policy allows no style attribute.
for (const part of document.querySelectorAll("[data-share]")) {
  part.style.flexGrow = part.dataset.share;
}

// Nothing on paper can be opened.
let openedForPrint = [];
window.addEventListener("beforeprint", () => {
  showUpTo(Infinity);
  openedForPrint = document.querySelectorAll("details:not([open])");
  openedForPrint.forEach((details) => (details.open = true));
});
window.addEventListener("afterprint", () => {
  openedForPrint.forEach((details) => (details.open = false));
  filter();
});

workloads.sort((a, b) => b.refused - a.refused || WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
followAddress();
if (location.hash.startsWith("#workloads?")) {
  goToList();
}
