// The screen Samples: plays the grid, and opens one sample beside its scores and its nearest window.

import { Player, release } from "./player.js";
import { byId, follow, link, request } from "./shell.js";

const [view, grid, closer] = ["view", "grid", "closer"].map(byId);

// A change loads the page anew, and the control that made it gets the focus back.
view.addEventListener("change", ({ target }) => {
  sessionStorage.actualSize = byId("actual-size").checked || "";
  if (!target.name) return;
  sessionStorage.focus = target.id;
  view.submit();
});
byId(sessionStorage.focus)?.focus();
delete sessionStorage.focus;
if (sessionStorage.actualSize && byId("actual-size")) byId("actual-size").checked = true;

follow(async () => {
  const steps = await request(link("/samples/steps", { run: new FormData(view).getAll("run") }));
  byId("newer").hidden = steps.join() === view.dataset.steps;
}, 20);

if (grid) {
  const player = new Player();
  const content = closer.querySelector("div");
  grid.style.setProperty("--columns", grid.querySelector("table").dataset.columns);
  grid.addEventListener("click", (event) => {
    const template = event.target.closest(".sample")?.parentElement.querySelector("template");
    if (!template || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    content.replaceChildren(document.importNode(template.content, true));
    closer.append(byId("transport"));
    closer.showModal();
    content.focus();
    player.show(content);
  });
  closer.addEventListener("click", ({ target, offsetX, offsetY }) => {
    const isOutside = Math.min(offsetX, offsetY, closer.offsetWidth - offsetX, closer.offsetHeight - offsetY) < 0;
    if (target === closer && isOutside) closer.close();
  });
  closer.addEventListener("close", () => {
    closer.before(byId("transport"));
    player.show(grid);
    release(content);
    content.replaceChildren();
  });
  await player.show(grid);
}
