// What every screen's script uses: addresses, requests, messages, elements and keys.

const { root, path } = document.documentElement.dataset;

// The cookie has the token now, so it leaves the address bar and the history.
const query = new URLSearchParams(location.search);
if (query.has("token")) {
  query.delete("token");
  history.replaceState(null, "", root + path + (query.size ? `?${query}` : ""));
}

/** The address of a route. An array in the query repeats its name, and null is left out. */
export function link(route, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().filter((value) => value != null).map((value) => [name, value]));
  return root + route + (pairs.length ? `?${new URLSearchParams(pairs)}` : "");
}

/** Fetches an address, and posts any `body` as JSON. A failure throws an Error with the server's message. */
export async function request(address, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, body === undefined ? {} : post).catch(() => {
    throw new Error("vft ui does not answer. If it was stopped, start it again and open its new address.");
  });
  const isJson = response.status !== 204 && response.headers.get("Content-Type")?.startsWith("application/json");
  const content = await (isJson ? response.json() : response.text());
  if (!response.ok) throw Object.assign(new Error(content.message ?? content), { status: response.status });
  return content;
}

/** Shows a message until the next one. Without text, it takes the last one away. */
export function say(text) {
  const toast = document.getElementById("message");
  toast.textContent = text ?? "";
  toast.hidden = !text;
}

addEventListener("unhandledrejection", (event) => say(event.reason?.message));
document.getElementById("message").addEventListener("click", () => say());

/** Makes an element. Children that are strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

const TAKEN_BY = {
  " ": "button, summary, [type=checkbox]",
  Enter: "a, button, summary",
  ...Object.fromEntries(["Left", "Right", "Up", "Down"].map((way) => [`Arrow${way}`, "[type=range]"])),
};

/** Calls `actions[event.key]`, unless the control that has the focus needs that key itself. */
export function onKeys(actions) {
  addEventListener("keydown", (event) => {
    const action = actions[event.key];
    const isTyping = event.target.matches("textarea, select, input:not([type=range], [type=checkbox])");
    const isTaken = event.key in TAKEN_BY && event.target.matches(TAKEN_BY[event.key]);
    if (!action || isTyping || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  });
}

/** Calls `refresh` now and then while the page can be seen. A failure is a message until the next success. */
export function follow(refresh, seconds) {
  let hasFailed = false;
  setTimeout(async function again() {
    try {
      if (!document.hidden) {
        await refresh();
        if (hasFailed) say();
        hasFailed = false;
      }
    } catch (error) {
      hasFailed = true;
      say(error.message);
    }
    setTimeout(again, 1000 * seconds);
  }, 1000 * seconds);
}

export const byId = (id) => document.getElementById(id);
