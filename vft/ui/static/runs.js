// The screen Runs: sorts, filters and follows the list, and remembers which runs are picked.

import { byId, element, follow, link, request } from "./shell.js";

const ROWS_AT_ONCE = 100;
const FOLDED_SETTINGS = 2;
const FROM_THE_LARGEST = ["updatedAt", "step", "gpuHours"];
const collator = new Intl.Collator(undefined, { numeric: true });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

const query = new URLSearchParams(location.search);
const picked = new Set(query.getAll("run"));
const unfolded = new Set();
let sortKey = query.get("sort") ?? "updatedAt";
let direction = Number(query.get("direction")) || -1;
let shownRows = ROWS_AT_ONCE;
let listing = {};

function compare(first, second) {
  const [a, b] = [first[sortKey], second[sortKey]];
  if (a == null || b == null) return (a == null) - (b == null);
  if (sortKey === "heldOutLoss" && first.measure !== second.measure) return first.measure - second.measure;
  if (sortKey === "updatedAt") return direction * (Date.parse(a) - Date.parse(b));
  return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
}

const assignments = (settings) => Object.entries(settings).map((setting) => setting.join("="));

function matches(row, words) {
  const settings = assignments(row.run ? { ...listing.usual, ...row.settings } : row.settings);
  const text = [row.title, row.run, row.state, row.model, ...settings].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

/** The rows in order. A sweep is shown above those of its trials that match. */
function visibleRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  return listing.rows.toSorted(compare).flatMap((row) => {
    const trials = (row.trials ?? []).filter((trial) => matches(trial, words)).sort(compare);
    return trials.length || matches(row, words) ? [row, ...trials.map((trial) => ({ ...trial, isTrial: true }))] : [];
  });
}

function checkbox(run) {
  const box = element("input", { type: "checkbox", id: `pick-${run}`, checked: picked.has(run), ariaLabel: `Pick ${run}` });
  box.addEventListener("change", () => {
    if (!picked.delete(run)) picked.add(run);
    remember();
  });
  return box;
}

function settingsOf(row) {
  const all = assignments(row.settings);
  const shown = unfolded.has(row.run) ? all : all.slice(0, FOLDED_SETTINGS);
  const more = element("button", { className: "setting" }, `${all.length - shown.length} more`);
  more.addEventListener("click", () => {
    unfolded.add(row.run);
    draw();
    byId(`open-${row.run}`)?.focus();
  });
  const chips = shown.map((text) => element("span", { className: "setting", title: text }, text));
  return element("div", {}, ...chips, shown.length < all.length ? more : null);
}

function tableRow(row, hasSeveralMeasures) {
  const cell = (className, content, title = "") => element("td", { className, title }, content);
  const state = element("span", { className: "badge" }, row.state);
  state.dataset.state = row.state;
  const name = row.run ? element("a", { href: link("/run", { run: row.run }), id: `open-${row.run}` }, row.title) : row.title;
  return element("tr", { className: row.isTrial ? "trial" : "" },
    cell("", row.run && checkbox(row.run)),
    element("td", { className: "name" }, name, row.note && element("span", { className: "note" }, row.note), settingsOf(row)),
    cell("", state),
    cell("short faint", row.updatedAt && dates.format(new Date(row.updatedAt))),
    cell("short", row.model?.replace(/\/+$/, "").split("/").pop(), row.model),
    cell("figure", [...new Set([row.step, row.totalSteps])].map((step) => step?.toLocaleString()).join(" of ")),
    cell("figure", row.heldOut && row.heldOut + (hasSeveralMeasures ? ` [${row.measure}]` : "")),
    cell("figure", row.gpuHours?.toFixed(2)),
    cell("short", row.recommended, row.verdict));
}

function draw() {
  const rows = visibleRows();
  const runs = listing.rows.flatMap((row) => row.trials ?? [row]).filter((row) => row.run);
  const hasSeveralMeasures = new Set(runs.map((run) => run.measure).filter(Boolean)).size > 1;
  const focused = document.activeElement.id;
  byId("runs").tBodies[0].replaceChildren(...rows.slice(0, shownRows).map((row) => tableRow(row, hasSeveralMeasures)));
  byId(focused)?.focus({ preventScroll: true });
  for (const heading of document.querySelectorAll("th[data-key]")) {
    heading.ariaSort = heading.dataset.key !== sortKey ? null : direction > 0 ? "ascending" : "descending";
  }
  const matching = rows.filter((row) => row.run).length;
  const usual = assignments(listing.usual).map((text) => text.slice(0, 200));
  byId("count").textContent = (matching < runs.length ? `${matching.toLocaleString()} of ` : "") + runs.length.toLocaleString();
  byId("usual").textContent = usual.length ? `Unless shown: ${usual.join(", ")}` : "";
  byId("measures").hidden = !hasSeveralMeasures;
  byId("more").hidden = rows.length <= shownRows;
  byId("list").hidden = !listing.rows.length;
  byId("none").hidden = listing.rows.length > 0;
}

/** Puts the picks into the links to other screens, and the whole view into the address. */
function remember() {
  const run = [...picked];
  const most = Number(byId("compare").dataset.most);
  byId("compare").disabled = run.length < 2 || run.length > most;
  byId("compare").textContent = run.length > most ? `Compare at most ${most}` : `Compare${run.length > 1 ? ` ${run.length}` : ""}`;
  for (const screen of document.querySelectorAll("nav [data-route]")) {
    const isClosed = "needsRun" in screen.dataset && !run.length;
    screen.ariaDisabled = isClosed ? "true" : null;
    screen.title = isClosed ? "Pick a run first" : "";
    if (isClosed) screen.removeAttribute("href");
    else screen.href = link(screen.dataset.route, { run });
  }
  history.replaceState(null, "", link("/", { run, sort: sortKey, direction, filter: byId("filter").value || null }));
}

async function refresh() {
  const fresh = await request(link("/runs"));
  byId("problem").textContent = fresh.problem + (fresh.rows ? " (this is the last list that could be read)" : "");
  byId("problem").hidden = !fresh.problem;
  byId("waiting").hidden = Boolean(fresh.rows || fresh.problem);
  if (!fresh.rows && !fresh.problem) return refresh();
  if (fresh.rows && JSON.stringify(fresh) !== JSON.stringify(listing)) {
    listing = fresh;
    draw();
  }
}

function changeView() {
  remember();
  if (listing.rows) draw();
}

for (const heading of document.querySelectorAll("th[data-key]")) {
  heading.addEventListener("click", () => {
    const { key } = heading.dataset;
    direction = key === sortKey ? -direction : FROM_THE_LARGEST.includes(key) ? -1 : 1;
    sortKey = key;
    changeView();
  });
}
byId("filter").value = query.get("filter") ?? "";
byId("filter").addEventListener("input", changeView);
byId("compare").addEventListener("click", () => location.assign(link("/run", { run: [...picked] })));
byId("more").addEventListener("click", () => {
  shownRows *= 2;
  draw();
});
remember();
follow(refresh, 3);
await refresh();
