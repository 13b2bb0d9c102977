// The caption's box. It saves as one types, and holds on to the text until the server has it.

import { changes, run, updated } from "./footage-window.js";
import { byId } from "./shell.js";

const PAUSE_MS = 700;
const box = byId("caption");

let shown;  // The window whose caption the box has.
let replacing;  // The version of the captions that the text started from.
let timer;
let saving = Promise.resolve();

// A draft outlasts a reload, a failed request and a conflict. It goes once it is saved, or given up.
const draftKey = (window) => `vft-caption ${run} ${window.id}`;
const draftOf = (window) => JSON.parse(sessionStorage.getItem(draftKey(window)));
const keepDraft = (window, draft) => sessionStorage.setItem(draftKey(window), JSON.stringify(draft));
const dropDraft = (window) => sessionStorage.removeItem(draftKey(window));

/** The names of the windows that have a draft. */
export const unsavedNames = () =>
  Object.entries(sessionStorage).filter(([key]) => key.startsWith(draftKey({ id: "" })))
    .map(([, draft]) => JSON.parse(draft).name);

export function showRefusal(text) {
  byId("refusal").textContent = text ?? "";
  byId("refusal").hidden = !text;
}

export function showCaption(window) {
  clearTimeout(timer);
  shown = window;
  const draft = draftOf(window);
  box.value = draft?.text ?? window.captions.join("\n");
  replacing = draft?.replacing ?? window.captionsVersion;
  byId("saved").textContent = "";
  byId("conflict").hidden = true;
  showRefusal();
  describe();
  if (draft) saveCaption();
}

/** Saves any draft of the window that is shown, after the saves before it. It tells whether none is left. */
export function saveCaption() {
  clearTimeout(timer);
  const window = shown;
  saving = saving.then(() => !window || save(window));
  return saving;
}

async function save(window) {
  const draft = draftOf(window);
  if (!draft) return true;
  const isShown = () => window.id === shown.id;
  if (!draft.text.trim()) {  // An emptied box is no edit. Once it is left, it gets its caption back.
    if (document.activeElement === box) return true;
    dropDraft(window);
    if (isShown()) showCaption(shown);
    return true;
  }
  try {
    const fresh = await updated("captions", window, draft);
    const newest = draftOf(window);
    if (newest?.text === draft.text) dropDraft(window);
    else if (newest) keepDraft(window, { ...newest, replacing: fresh.captionsVersion });
    if (isShown()) {
      replacing = fresh.captionsVersion;
      byId("saved").textContent = draftOf(window) ? "Saving…" : fresh.state === "kept" ? "Saved" : "Saved, but the window is not kept";
      byId("conflict").hidden = true;
      showRefusal();
    }
    return true;
  } catch (error) {
    const theirs = error.status === 409 && (await updated("window", window).catch(() => null));
    if (!draftOf(window)) return true;  // It was given up while the request was under way.
    if (!isShown()) return false;
    byId("saved").textContent = "Not saved";
    byId("theirs").textContent = theirs ? theirs.captions.join("\n") : "";
    byId("conflict").hidden = !theirs;
    showRefusal(theirs ? null : error.message);
    return false;
  }
}

function describe() {
  const generated = shown.scannedCaptions[0] === "" ? " If you write none, the job's captioner does." : "";
  box.placeholder = shown.facts ? `Write a caption.${generated}` : "Any caption of its own appears once it is brought back.";
  byId("revert").hidden = shown.captions.join("\n") === shown.scannedCaptions.join("\n");
  const word = shown.triggerWord ? ` One that lacks “${shown.triggerWord}” gets that in front.` : "";
  byId("hint").textContent = `Enter saves. Shift-Enter starts a further caption.${word}`;
}

function edited() {
  keepDraft(shown, { name: shown.name, text: box.value, replacing });
  byId("saved").textContent = box.value.trim() ? "Saving…" : "";
  clearTimeout(timer);
  timer = setTimeout(saveCaption, PAUSE_MS);
}

changes.addEventListener("window", ({ detail: fresh }) => {
  if (fresh.id !== shown?.id) return;
  shown = fresh;
  if (!draftOf(fresh)) {
    const isNew = fresh.captionsVersion !== replacing || !box.value;
    if (isNew) box.value = fresh.captions.join("\n");
    replacing = fresh.captionsVersion;
  }
  describe();
});

box.addEventListener("input", edited);
box.addEventListener("blur", saveCaption);
box.addEventListener("keydown", (event) => {
  const isDone = event.key === "Escape" || (event.key === "Enter" && !event.shiftKey);
  if (!isDone || event.isComposing) return;
  event.preventDefault();
  byId("viewer").focus();
});

byId("keep-mine").addEventListener("click", () => {
  replacing = shown.captionsVersion;
  byId("conflict").hidden = true;
  edited();
  saveCaption();
});
byId("take-theirs").addEventListener("click", () => {
  dropDraft(shown);
  showCaption(shown);
});
byId("revert").addEventListener("click", async () => {
  const window = shown;
  await saving;
  try {
    const fresh = await updated("captions", window, { text: null, replacing });
    dropDraft(window);
    if (window.id === shown.id) showCaption(fresh);
    byId("viewer").focus();
  } catch (error) {
    showRefusal(error.message);
  }
});

addEventListener("beforeunload", (event) => unsavedNames().length && event.preventDefault());
