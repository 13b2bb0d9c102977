// One window at full size: its clip, its conditions, its facts and its history.

import { saveCaption, showCaption, showRefusal } from "./footage-caption.js";
import { address, badges, changes, toggle, toggleLabel, updated } from "./footage-window.js";
import { byId, element, request } from "./shell.js";

export const viewer = byId("viewer");
const video = byId("video");
const still = byId("still");

let shown;
let view;  // The role that is shown in place of the window, or null.
let fps;
let measures = {};
let isDecoding = false;

export const shownWindow = () => (viewer.open ? shown : null);

export function openViewer(window, rate) {
  [shown, view, fps, measures] = [window, null, rate, {}];
  if (!viewer.open) viewer.showModal();
  viewer.focus();
  showCaption(window);
  describe();
  play();
  updated("window", window).catch((error) => showRefusal(error.message));
  showMeasures(window);
}

/** `lossMask` is "Loss mask", and `reference1` is "Reference 1". */
function worded(role) {
  const words = role.replace(/[A-Z]|\d+/g, (start) => ` ${start.toLowerCase()}`);
  return words[0].toUpperCase() + words.slice(1);
}

function views() {
  const { conditions = {}, preferredTo } = shown.facts ?? {};
  const listed = Object.keys(conditions).filter((role) => conditions[role] && role !== "audio");
  return [null, ...(preferredTo ? ["rejected"] : []), ...listed];
}

function describe() {
  byId("name").textContent = shown.name;
  byId("badges").replaceChildren(...badges(shown));
  byId("reason").textContent = `This window ${shown.reason}.`;
  byId("reason").hidden = !shown.reason;
  byId("toggle").textContent = toggleLabel(shown);
  const labels = { null: "Window", rejected: "Rejected clip" };
  const buttons = views().map((role) =>
    element("button", { ariaPressed: role === view, onclick: () => showView(role) }, labels[role] ?? worded(role)));
  byId("views").replaceChildren(...buttons);
  byId("views").hidden = buttons.length < 2;
  byId("about").textContent = about();
  const rows = facts().filter(([, value]) => value);
  byId("facts").replaceChildren(...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  byId("history").hidden = !shown.edits;
  if (byId("history").open) showHistory();
}

function about() {
  if (view === "lossMask") return "What is magenta does not count in the loss.";
  return shown.facts ? "" : "The scan dropped this window, so it is shown without any crop, sound or conditions.";
}

function facts() {
  const measured = Object.entries(measures).map(([name, value]) => [worded(name), `${value}`]);
  if (!shown.facts) return measured;
  const { path, start, frames, bucket, crop, conditions, hasSound, preferredTo, hasMirror, group, weight, repeats } =
    shown.facts;
  const [, height, width] = bucket.split("x");
  const source = (role, file) => (role === "audio" && !hasSound ? "none is trained" : (file ?? "from the window itself"));
  return [
    ["File", path],
    ["Time", frames > 1 && `${start.toFixed(2)} to ${(start + frames / fps).toFixed(2)} s`],
    ["Further windows", shown.furtherWindows && `${shown.furtherWindows}, with the same caption`],
    ["Bucket", `${width} × ${height}${frames > 1 ? `, ${frames} frames at ${fps} fps` : ""}`],
    ["Crop", crop],
    ["Preferred to", preferredTo],
    ...Object.entries(conditions).map(([role, file]) => [role === "audio" ? "Sound" : worded(role), source(role, file)]),
    ["Mirrored", hasMirror && "in half of its draws"],
    ["Group", group !== path && group],
    ["Weight", weight !== 1 && `${weight}`],
    ["Repeats", repeats !== 1 && `${repeats}`],
    ...measured,
  ];
}

async function showMeasures(window) {
  const found = await request(address("measures", window)).catch(() => ({}));  // The clip says what is wrong.
  if (window.id !== shown.id) return;
  measures = found;
  describe();
}

async function showHistory() {
  const window = shown;
  const edits = await request(address("history", window));
  if (window.id !== shown.id) return;
  const deed = ({ captions, isKept }) =>
    captions ? captions.join("\n") || "Back to the caption of the scan" : isKept ? "Brought back" : "Left out";
  byId("versions").replaceChildren(...edits.reverse().map((edit) =>
    element("li", {}, element("time", {}, new Date(edit.time).toLocaleString()), deed(edit))));
}

function showView(role) {
  view = role;
  describe();
  viewer.focus();
  play();
}

function tell(text) {
  byId("trouble").textContent = text ?? "";
  byId("trouble").hidden = !text;
}

function stop() {
  video.hidden = still.hidden = true;
  video.removeAttribute("src");
  video.load();
}

/** The server decodes one clip at a time, so only the newest wish is sent once it has answered. */
async function play() {
  stop();
  const thumbnail = document.querySelector(`[data-id="${shown.id}"] img[src]`);
  if (thumbnail) Object.assign(still, { src: thumbnail.src, hidden: false });
  tell("Decoding…");
  if (isDecoding) return;
  const wanted = () => address("clip", shown, { view, crop: shown.facts?.crop, bucket: shown.facts?.bucket });
  const source = wanted();
  isDecoding = true;
  const response = await fetch(source, { headers: { Range: "bytes=0-0" } }).catch(() => null);
  const failure = response?.ok ? null : ((await response?.json().catch(() => null))?.message ?? "vft ui does not answer.");
  isDecoding = false;
  if (!viewer.open) return;
  if (source !== wanted()) return play();
  tell(failure);
  const player = response?.headers.get("Content-Type").startsWith("video") ? video : still;
  still.hidden = true;
  if (failure) return;
  Object.assign(player, { src: source, hidden: false });
  if (player === video) video.play().catch(() => {});  // A browser may wait for a click before it plays sound.
}

function stepFrames(count) {
  video.pause();
  video.currentTime = (Math.floor(video.currentTime * fps) + count + 0.5) / fps;
}

async function toggleShown() {
  const window = shown;
  if (!(await saveCaption()) && window.state !== "kept") return;
  showRefusal();
  await toggle(window, byId("toggle")).catch((error) => window.id === shown.id && showRefusal(error.message));
}

export const viewerKeys = {
  " ": () => (video.paused ? video.play().catch(() => {}) : video.pause()),
  ",": () => stepFrames(-1),
  ".": () => stepFrames(1),
  v: () => showView(views()[(views().indexOf(view) + 1) % views().length]),
  e: () => byId("caption").focus(),
  x: toggleShown,
};

changes.addEventListener("window", ({ detail: fresh }) => {
  if (fresh.id !== shownWindow()?.id) return;
  const isDecodedOtherwise = Boolean(fresh.facts) !== Boolean(shown.facts);
  shown = fresh;
  if (isDecodedOtherwise) showView(null);
  else describe();
});
video.addEventListener("error", () => video.src && tell("This browser cannot play H.264 video."));
viewer.addEventListener("close", () => {
  saveCaption();
  stop();
});
byId("toggle").addEventListener("click", toggleShown);
byId("close").addEventListener("click", () => viewer.close());
byId("history").addEventListener("toggle", () => byId("history").open && showHistory());
