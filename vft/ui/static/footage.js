// The screen Footage: the grid of windows, its filters and pages, and saving a table.

import { saveCaption, unsavedNames } from "./footage-caption.js";
import { openViewer, shownWindow, viewer, viewerKeys } from "./footage-viewer.js";
import { address, badges, changes, run, toggle, toggleLabel } from "./footage-window.js";
import { byId, element, link, onKeys, request, say } from "./shell.js";

const ON_A_PAGE = 48;
const THUMBNAILS_AT_ONCE = 2;  // More would only wait in the server, on connections that an edit needs.
const SEARCH_PAUSE_MS = 250;

const grid = byId("windows");
const started = new URLSearchParams(location.search);
const filters = Object.fromEntries(["search", "show", "set", "bucket"].map((name) => [name, started.get(name)]));
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

let page = { windows: [], offset: 0, total: 0 };
let newestRequest = 0;
let waitingThumbnails = [];
let loadingThumbnails = 0;

/** Shows the page at an `offset`, or `after` a window. It tells whether it did. */
async function load(place) {
  const own = ++newestRequest;
  grid.ariaBusy = true;
  const found = await request(link("/footage/windows", { run, ...filters, ...place })).catch((error) => error);
  if (own !== newestRequest) return false;
  grid.ariaBusy = false;
  const failure = found instanceof Error ? found.message : null;
  byId("status").textContent = failure ?? "No window fits.";
  byId("status").hidden = !failure && found.total > 0;
  page = failure ? { ...page, windows: [], total: 0 } : found;
  waitingThumbnails = [];
  grid.replaceChildren(...page.windows.map(card));
  if (!failure) showFilters(found);
  showPager();
  remember();
  loadThumbnails();
  return !failure;
}

/** The address has all that a reload needs. */
function remember() {
  const state = { ...filters, offset: page.offset || null, window: shownWindow()?.id };
  history.replaceState(null, "", link("/footage", { run: started.has("run") ? started.getAll("run") : run, ...state }));
}

function showFilters({ counts, sets, buckets, notes }) {
  for (const button of byId("shows").children) {
    button.ariaPressed = button.value === (filters.show ?? "all");
    button.lastElementChild.textContent = number(counts[button.value]);
  }
  for (const [name, values, all] of [["set", sets, "All sets"], ["bucket", buckets, "All buckets"]]) {
    byId(name).replaceChildren(new Option(all, ""), ...values.map((value) => new Option(value)));
    Object.assign(byId(name), { value: filters[name] ?? "", hidden: values.length < 2 && !filters[name] });
  }
  byId("notes").replaceChildren(...notes.map((note) => element("p", { className: "notice" }, note)));
}

const hasLater = () => page.offset + page.windows.length < page.total;

function showPager() {
  byId("pager").hidden = !page.total;
  const pages = Math.ceil(page.total / ON_A_PAGE);
  Object.assign(byId("page"), { value: Math.min(Math.ceil(page.offset / ON_A_PAGE) + 1, pages), max: pages });
  byId("pages").textContent = `of ${number(pages)}`;
  byId("earlier").disabled = !page.offset;
  byId("later").disabled = !hasLater();
}

function card(window) {
  const picture = element("span", { className: "picture" });
  const open = element("button", { className: "open" }, picture, element("span", { className: "name" }),
    element("span", { className: "words", dir: "auto" }));
  const button = element("button", { className: "toggle", tabIndex: -1 });
  const item = element("li", { className: "window" }, open,
    element("footer", {}, element("span", { className: "badges" }), button));
  item.dataset.id = window.id;
  open.addEventListener("click", () => view(placeOf(window.id)));
  button.addEventListener("click", () => toggle(page.windows[placeOf(window.id)], button).then(() => say()));
  fill(item, window);
  waitingThumbnails.push([picture, window]);
  return item;
}

function fill(item, window) {
  const isDropped = window.state !== "kept" && !window.facts;
  const words = item.querySelector(".words");
  item.classList.toggle("removed", window.state !== "kept" && !isDropped);
  Object.assign(item.querySelector(".name"), { textContent: window.name, title: window.name });
  words.textContent = isDropped ? `It ${window.reason}.` : window.captions.join("\n") || "No caption";
  words.classList.toggle("faint", window.state !== "kept" || !window.captions.join(""));
  item.querySelector(".badges").replaceChildren(...badges(window));
  item.querySelector(".toggle").textContent = toggleLabel(window);
}

async function loadThumbnails() {
  if (loadingThumbnails >= THUMBNAILS_AT_ONCE || !waitingThumbnails.length) return;
  const [picture, window] = waitingThumbnails.shift();
  loadingThumbnails += 1;
  loadThumbnails();
  const image = element("img", { alt: "", src: address("thumbnail", window, { crop: window.facts?.crop }) });
  const failure = await new Promise((resolve) => {
    image.onload = () => resolve(null);
    image.onerror = () => request(image.src).then(() => resolve("No picture"), (error) => resolve(error.message));
  });
  picture.replaceChildren(failure ? element("span", {}, window.facts ? failure : "No picture") : image);
  loadingThumbnails -= 1;
  loadThumbnails();
}

const placeOf = (id) => page.windows.findIndex((window) => window.id === id);
const focusedPlace = () => placeOf(document.activeElement.closest(".window")?.dataset.id);
const focusCard = (place) => grid.children[place]?.querySelector(".open").focus();

function view(place) {
  if (!page.windows[place]) return;
  openViewer(page.windows[place], page.fps);
  byId("position").textContent = `${number(page.offset + place + 1)} of ${number(page.total)}`;
  remember();
}

async function turn(direction) {
  if (direction > 0 ? !hasLater() : !page.offset) return false;
  const place = direction > 0 ? { after: page.windows.at(-1).id } : { offset: Math.max(page.offset - ON_A_PAGE, 0) };
  const hasTurned = await load(place);
  if (hasTurned) scrollTo(0, 0);
  return hasTurned;
}

/** Views the next window or the one before, once the caption is saved. It turns the page if it must. */
async function step(direction) {
  if (!(await saveCaption()) || !viewer.open) return;
  const { id } = shownWindow();
  const place = placeOf(id) + direction;
  if (page.windows[place]) return view(place);
  if (!(await turn(direction))) return;
  if (placeOf(id) >= 0) view(placeOf(id) + direction);
  else view(direction > 0 ? 0 : page.windows.length - 1);
}

function filter(name, value) {
  filters[name] = value || null;
  load({ offset: 0 });
}

function savedTable({ name, rows, settings, outdated }) {
  const lines = Object.entries(settings).map(([field, value]) => `${field}: ${JSON.stringify(value)}`);
  const place = settings.name ? `the set ${settings.name}` : "the job's data";
  return element("section", {},
    element("p", {}, element("a", { href: link("/footage/table", { run, name }), download: name }, name),
      ` has ${counted(rows, "window")}. To train on them, set this in ${place}:`),
    element("pre", {}, lines.join("\n")),
    outdated.length ? element("p", {}, `Remove ${outdated.join(", ")}.`) : null);
}

async function saveTables() {
  const button = byId("save");
  if (button.ariaBusy) return;
  const label = button.textContent;
  Object.assign(button, { ariaBusy: true, textContent: "Saving…" });
  try {
    await saveCaption();
    const { tables, emptiedSets } = await request(link("/footage/tables", { run }), {});
    const notices = [
      ...emptiedSets.map((name) => `No window of the set ${name} is kept. Remove that set from the job.`),
      ...unsavedNames().map((name) => `What you typed for ${name} is not saved, so the table lacks it.`),
    ].map((text) => element("p", { className: "notice" }, text));
    byId("saved-tables").replaceChildren(...notices, ...tables.map(savedTable));
    byId("tables").showModal();
  } finally {
    Object.assign(button, { ariaBusy: null, textContent: label });
  }
}

// An edited card stays where it is, even if it no longer fits the filter, so that the edit can be undone.
changes.addEventListener("window", async ({ detail: fresh }) => {
  const place = placeOf(fresh.id);
  const before = page.windows[place];
  if (!before || JSON.stringify(before) === JSON.stringify(fresh)) return;
  page.windows[place] = fresh;
  fill(grid.children[place], fresh);
  if (before.facts?.crop !== fresh.facts?.crop) {
    waitingThumbnails.unshift([grid.children[place].querySelector(".picture"), fresh]);
    loadThumbnails();
  }
  if (before.state === fresh.state && before.isEdited === fresh.isEdited) return;
  const own = newestRequest;
  const found = await request(link("/footage/windows", { run, ...filters }));
  if (own === newestRequest) showFilters(found);
});

viewer.addEventListener("close", () => {
  const id = new URLSearchParams(location.search).get("window");
  remember();
  focusCard(placeOf(id));
  saveCaption().then((isSaved) => isSaved || say("The caption is not saved. Open its window again to mend it."));
});

let searchTimer;
byId("search").value = filters.search ?? "";
byId("search").addEventListener("input", ({ target }) => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => filter("search", target.value), SEARCH_PAUSE_MS);
});
byId("filters").addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(searchTimer);
  filters.search = byId("search").value || null;
  if (await load({ offset: 0 })) focusCard(0);
});
for (const button of byId("shows").children) button.addEventListener("click", () => filter("show", button.value));
for (const name of ["set", "bucket"]) byId(name).addEventListener("change", ({ target }) => filter(name, target.value));
byId("page").addEventListener("change", ({ target }) =>
  target.reportValidity() && load({ offset: (target.valueAsNumber - 1) * ON_A_PAGE }));
byId("earlier").addEventListener("click", () => turn(-1));
byId("later").addEventListener("click", () => turn(1));
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("save").addEventListener("click", saveTables);

const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;
const move = (by) => focusCard(focusedPlace() < 0 ? 0 : focusedPlace() + by);
const gridKeys = {
  ArrowLeft: () => move(-1),
  ArrowRight: () => move(1),
  ArrowUp: () => move(-columns()),
  ArrowDown: () => move(columns()),
  "[": async () => (await turn(-1)) && focusCard(0),
  "]": async () => (await turn(1)) && focusCard(0),
  "/": () => byId("search").select(),
  x: () => grid.children[focusedPlace()]?.querySelector(".toggle").click(),
};
const keysInViewer = { ...viewerKeys, ArrowLeft: () => step(-1), ArrowRight: () => step(1) };
onKeys(new Proxy({}, {
  get: (_, key) => (byId("tables").open ? null : (viewer.open ? keysInViewer : gridKeys)[key]),
}));

if (await load({ offset: started.get("offset") })) {
  const id = started.get("window");
  if (placeOf(id) >= 0) view(placeOf(id));
  else if (id) openViewer(await request(address("window", { id })), page.fps);
  remember();
}
