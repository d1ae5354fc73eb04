"use strict";

// Users' text enters the page only as text nodes.

const PAGE = 100;
const WORST_FIRST = ["blocked", "uncertain", "ready", "in-user-namespace"];
const TONES = { blocker: "bad", blocked: "bad", risk: "doubtful", uncertain: "doubtful", ready: "good", "in-user-namespace": "done" };

const [data, form, rows, status, more] = ["data", "filters", "rows", "shown", "more"].map((id) => document.getElementById(id));
const fields = form.elements;
const workloads = JSON.parse(data.textContent);
workloads.sort((a, b) => b.refused - a.refused || WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
for (const workload of workloads) {
  workload.text = [workload.kind, `${workload.namespace}/${workload.name}`, ...workload.findings.flat()].join(" ").toLowerCase();
}
let matching = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function word(text, shown = text) {
  return element("span", `word ${TONES[text] ?? ""}`, shown);
}

function findingItem([level, rule, message, fix, place]) {
  return element("li", "", word(level), " ", element("b", "", rule), `: ${message} `, element("div", "quiet", `${fix} `, element("code", "", place)));
}

function workloadRow(workload) {
  const title = element("th", "", `${workload.namespace}/${workload.name}`, element("div", "quiet", workload.kind));
  title.scope = "row";
  const state = word(workload.state, workload.state.replace("in-user-namespace", "in a user namespace"));
  return element(
    "tr",
    "",
    title,
    element("td", "", state, element("div", "quiet", workload.standing)),
    element("td", "", workload.pods),
    element("td", "", element("ul", "", ...workload.findings.map(findingItem))),
  );
}

function showUpTo(count) {
  const added = document.createDocumentFragment();
  matching.slice(rows.children.length, count).forEach((workload) => added.append(workloadRow(workload)));
  rows.append(added);
  const [shown, matched, all] = [rows.children, matching, workloads].map((list) => list.length.toLocaleString("en"));
  status.textContent = `${matched} of ${all} workloads match` + (shown === matched ? "." : `; the first ${shown} are shown.`);
  more.hidden = shown === matched;
}

function filter() {
  const words = fields.words.value.toLowerCase().split(/\s+/);
  const [namespace, state, rule, refused] = [fields.namespace.value, fields.state.value, fields.rule.value, fields.refused.checked];
  matching = workloads.filter(
    (workload) =>
      (!namespace || workload.namespace === namespace) &&
      (!state || workload.state === state) &&
      (!rule || workload.findings.some((finding) => finding[1] === rule)) &&
      (!refused || workload.refused) &&
      words.every((wanted) => workload.text.includes(wanted)),
  );
  rows.replaceChildren();
  showUpTo(PAGE);
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => {
  const next = rows.children.length;
  showUpTo(next + PAGE);
  rows.children[next].tabIndex = -1;
  rows.children[next].focus();
});
for (const name of ["state", "namespace"]) {
  for (const button of document.querySelectorAll(`button[data-${name}]`)) {
    button.addEventListener("click", () => {
      form.reset();
      fields[name].value = button.dataset[name];
      filter();
      fields[name].focus({ preventScroll: true });
      form.parentElement.scrollIntoView();
    });
  }
}
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !form.contains(event.target)) {
    event.preventDefault();
    fields.words.focus();
  }
});
// Paper has no "Show more".
window.addEventListener("beforeprint", () => showUpTo(Infinity));
window.addEventListener("afterprint", filter);

// The page's content security policy allows no style attribute.
for (const part of document.querySelectorAll("[data-share]")) {
  part.style.flexGrow = part.dataset.share;
}
filter();
