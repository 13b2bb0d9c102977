// The screen Blind choice. It knows a pair only by a random name, and its samples as left and right.

import { Player, release } from "./player.js";
import { byId, element, link, onKeys, request, say } from "./shell.js";

const form = new FormData(byId("contest"));
const between = new URLSearchParams(location.search).get("between");
const contest = { run: form.getAll("run"), candidate: form.getAll("candidate"), between };

const player = new Player();
const judged = [];
const skipped = [];
let pair = {};

function media(type, src, description, fps) {
  if (!type?.startsWith("video")) return element("img", { src, alt: description });
  const video = element("video", { src, preload: "auto", muted: true, playsInline: true, ariaLabel: description });
  if (fps) video.dataset.fps = fps;
  return video;
}

async function show(offered) {
  pair = offered;
  release(byId("pair"));
  byId("pair").hidden = !pair.name;
  byId("done").hidden = Boolean(pair.name);
  byId("undo").disabled = !judged.length;
  byId("exported").textContent = ""; // A table that was written has other choices than there now are.
  byId("table-settings").hidden = true;
  byId("progress").textContent = `${judged.length ? `${judged.length} saved, ` : ""}${pair.remaining} left`;
  byId("prompt").textContent = pair.prompt ?? "";
  byId("conditions").replaceChildren(...(pair.conditions ?? []).map(({ type, source, noun }) =>
    element("figure", {}, media(type, source, noun), element("figcaption", {}, noun))));
  for (const side of ["left", "right"]) {
    byId(side).replaceChildren(pair.name ? media(pair.type, link(`/choose/pairs/${pair.name}/${side}`), `The ${side} sample`, pair.fps) : "");
  }
  const pictures = [...byId("pair").querySelectorAll("img")].map((picture) => picture.decode().catch(() => {}));
  await Promise.all([player.show(byId("pair"), { fromStart: true }), ...pictures]);
  if (byId("results").open) await loadTally();
  else byId("results").open = !pair.name; // With nothing left to judge it opens, and that loads it.
}

async function showNext() {
  await show(await request(link("/choose/pairs", contest), { skipped }));
}

function skip() {
  if (pair.name) skipped.push(pair.name);
  return showNext();
}

async function loadTally() {
  if (!byId("results").open) return;
  const fresh = new DOMParser().parseFromString(await request(link("/choose/tally", contest)), "text/html");
  byId("tally").replaceChildren(...fresh.body.childNodes);
}

async function prefer(preferred) {
  if (!pair.name) return;
  const isSeen = (sample) => sample.readyState || sample.naturalWidth;
  if ([...document.querySelectorAll(".sides :is(video, img)")].filter(isSeen).length < 2) {
    throw new Error("A sample of this pair cannot be seen, so it cannot be judged. Skip it.");
  }
  if (judged.at(-1) !== pair) { // It is saved already if only the next pair could not be had.
    await request(link(`/choose/pairs/${pair.name}`), { preferred }).catch((error) => {
      throw new Error(`This choice was not saved: ${error.message}`);
    });
    judged.push(pair);
  }
  await showNext();
}

async function undo() {
  if (!judged.length) return;
  await request(link(`/choose/pairs/${judged.at(-1).name}/undo`), {});
  await show(judged.pop());
}

/** Neither a held key nor a hasty second press may judge a pair that has not been seen. */
const oneAtATime = (action) => async (event) => {
  if (event?.detail) event.currentTarget.blur(); // After a click, Space must play, and not press that button again.
  if (event?.repeat || event?.detail > 1 || byId("pair").ariaBusy === "true") return;
  byId("pair").ariaBusy = "true";
  say();
  try {
    await action();
  } finally {
    byId("pair").ariaBusy = "false";
  }
};

const keys = {};
for (const [id, names, action] of [
  ["prefer-left", ["ArrowLeft"], () => prefer("left")],
  ["prefer-right", ["ArrowRight"], () => prefer("right")],
  ["prefer-neither", ["ArrowDown"], () => prefer(null)],
  ["skip", ["s", "S"], skip],
  ["undo", ["u", "U"], undo],
]) {
  byId(id).addEventListener("click", oneAtATime(action));
  for (const name of names) keys[name] = oneAtATime(action);
}
onKeys(keys);
byId("results").addEventListener("toggle", loadTally);
byId("export").addEventListener("click", async () => {
  const table = await request(link("/choose/table", contest), {});
  const leftOut = table.leftOut ? ` It lacks ${table.leftOut} whose clips or conditions could not be read.` : "";
  byId("exported").textContent = `It has ${table.pairs} ${table.pairs === 1 ? "pair" : "pairs"}.${leftOut} To train on it, put this in a job:`;
  byId("table-settings").textContent = table.settings;
  byId("table-settings").hidden = false;
});
await oneAtATime(showNext)();
