// What the grid and the viewer share: a window's addresses, its badges, and the edits to it.

import { byId, element, link, request } from "./shell.js";

export const { run } = byId("footage").dataset;

/** Sends the event "window", whose detail is a window as the server now has it. */
export const changes = new EventTarget();
const editsSeen = new Map();

export const address = (route, window, query = {}) => link(`/footage/${route}`, { run, window: window.id, ...query });

/** Asks a route that answers with a window, and tells all who show that window. */
export async function updated(route, window, body) {
  const fresh = await request(address(route, window), body);
  if (fresh.edits < editsSeen.get(fresh.id)) return fresh;  // A later answer has overtaken this one.
  editsSeen.set(fresh.id, fresh.edits);
  changes.dispatchEvent(new CustomEvent("window", { detail: fresh }));
  return fresh;
}

export const toggleLabel = (window) => (window.state === "kept" ? "Leave out" : "Bring back");

/** Leaves a window out or brings it back. The second can take a scan, which the button then says. */
export async function toggle(window, button) {
  if (button.ariaBusy) return;
  button.ariaBusy = true;
  if (!window.facts) button.textContent = "Checking…";
  try {
    await updated("keep", window, { isKept: window.state !== "kept" });
  } catch (error) {
    button.textContent = toggleLabel(window);
    throw error;
  } finally {
    button.ariaBusy = null;
  }
}

export function badges(window) {
  const all = [
    [window.state === "leftOut", "warn", "Left out"],
    [window.state === "rejected", "bad", "Rejected"],
    [window.state === "kept" && window.isHeldOut, "good", "Held out"],
    [window.isEdited, "edited", "Edited"],
    [window.furtherWindows, "faint", `${window.furtherWindows + 1} windows`],
    [window.facts?.conditions.lossMask, "faint", "Mask"],
    [window.facts?.hasSound, "faint", "Sound"],
  ];
  return all.filter(([isSo]) => isSo).map(([, kind, text]) => element("span", { className: `badge ${kind}` }, text));
}
