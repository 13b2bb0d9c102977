// The screen of a run, or of several: its charts, its logs, and following it while it trains.

import { Charts } from "./charts.js";
import { byId, follow, link, request } from "./shell.js";

const address = new URLSearchParams(location.search);
const run = address.getAll("run");
const { start, end } = byId("range").elements;
[start.value, end.value, byId("logarithmic").checked] = [address.get("start"), address.get("end"), address.has("log")];
const charts = new Charts(byId("charts"), (first, last) => {
  start.value = first === undefined ? "" : Math.max(Math.floor(first), 0);
  end.value = last === undefined ? "" : Math.ceil(last);
  loadCharts();
});
let newestRequest;

async function loadCharts() {
  if (end.value && Number(start.value) > Number(end.value)) [start.value, end.value] = [end.value, start.value];
  const view = { run, start: start.value || null, end: end.value || null };
  history.replaceState(null, "", link("/run", { ...view, log: byId("logarithmic").checked ? 1 : null }));
  const asked = (newestRequest = request(link("/run/charts", view)));
  const found = await asked;
  if (asked !== newestRequest) return;
  const lastStep = Math.max(1, ...found.flatMap(({ lines }) => lines.map(({ points }) => points.steps.at(-1) ?? 0)));
  const range = [Number(start.value || -0.01 * lastStep), Number(end.value || 1.01 * lastStep)];
  charts.show(found, { range, isLogarithmic: byId("logarithmic").checked, hasSeveralRuns: run.length > 1 });
  byId("no-charts").hidden = found.length > 0;
}

async function loadLog(details) {
  if (!details.open) return;
  const [form, about, text] = ["form", "output", "pre"].map((tag) => details.querySelector(tag));
  const query = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const log = await request(link("/run/log", query)).catch((error) => ({ about: error.message, lines: [] }));
  const isAtTheEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
  about.value = log.about;
  if (text.textContent !== log.lines.join("\n")) text.textContent = log.lines.join("\n");
  if (isAtTheEnd) text.scrollTop = text.scrollHeight;
}

/** Takes the parts that have changed from a fresh copy of the page. */
async function refresh() {
  if (byId("summary").dataset.ended === "True") return;
  const fresh = new DOMParser().parseFromString(await request(link("/run", { run })), "text/html");
  const changed = [...fresh.querySelectorAll("[data-live]")].filter((part) => !part.isEqualNode(byId(part.id)));
  for (const part of changed) byId(part.id)?.replaceWith(part);
  await Promise.all([changed.length && loadCharts(), ...[...document.querySelectorAll(".log")].map(loadLog)]);
}

for (const details of document.querySelectorAll(".log")) {
  for (const event of ["toggle", "change"]) details.addEventListener(event, () => loadLog(details));
  loadLog(details);
}
addEventListener("submit", (event) => event.preventDefault());
addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
byId("range").addEventListener("change", loadCharts);
byId("range").addEventListener("reset", () => setTimeout(loadCharts));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", loadCharts);
follow(refresh, 10);
await loadCharts();
