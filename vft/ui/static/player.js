// Plays many videos in step, under one scrubber.
//
// A sample's element has its frame rate in data-fps. A video without one only accompanies the samples, from
// data-start on, and does not decide how long the loop is.

import { byId, element, onKeys } from "./shell.js";

const NUDGE_SECONDS = 0.008; // A video that is this far from the leader changes its speed a little.
const REALIGN_SECONDS = 0.2; // At this distance all stop, and start again together.
const INTO_THE_FRAME = 0.002; // A seek to a frame's very start may show the one before it.

const rateOf = (video) => Number(video.dataset.fps);
const startOf = (video) => Number(video.dataset.start ?? 0);
const framesOf = (video) => Math.max(Math.round(video.duration * rateOf(video)), 1);
const next = (video, ...events) => new Promise((resume) => {
  const listening = new AbortController();
  for (const event of events) video.addEventListener(event, () => resume(listening.abort()), { signal: listening.signal });
});

/** Puts a message in the place of a video or a picture that cannot be shown. */
async function explain(media) {
  const answer = await fetch(media.src, { headers: { Range: "bytes=0-0" } }).catch(() => null);
  const reason = answer?.ok ? "This browser cannot show the file." : (await answer?.json().catch(() => null))?.message;
  media.replaceWith(element("p", { className: "unplayable" }, reason ?? "The file cannot be loaded."));
}

export class Player {
  #videos = [];
  #leader;
  #moments = [0]; // Every time at which one of the samples shows a new frame.
  #place = 0;
  #turn = 0; // Rises with each order, so that an earlier one which is still waiting gives up.
  #isPlaying = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  #heard;

  constructor() {
    const toggle = () => this.#go(this.#place, !this.#isPlaying);
    const step = (frames) => () => this.#go(this.#place + frames, false);
    const toggleSound = () => {
      byId("sound").ariaPressed = byId("sound").ariaPressed !== "true";
      this.#route(this.#heard);
    };
    byId("play").addEventListener("click", toggle);
    byId("back").addEventListener("click", step(-1));
    byId("forward").addEventListener("click", step(1));
    byId("sound").addEventListener("click", toggleSound);
    byId("scrubber").addEventListener("input", ({ target }) => this.#go(target.valueAsNumber, false));
    onKeys({ " ": toggle, ",": step(-1), ".": step(1), m: toggleSound, M: toggleSound });
    for (const event of ["pointerover", "focusin"]) {
      addEventListener(event, ({ target }) => this.#route(target.closest?.("figure")?.querySelector("video") ?? this.#heard));
    }
    addEventListener("error", ({ target }) => target.matches?.("video, img") && explain(target), true);
    document.addEventListener("visibilitychange", () => this.#go(this.#place, this.#isPlaying));
  }

  /** Takes over the videos within an element. It returns once they can all be seen. */
  async show(holder, { fromStart = false } = {}) {
    const time = fromStart ? 0 : this.#moments[this.#place];
    this.#turn++;
    for (const video of this.#videos) video.pause();
    const videos = [...holder.querySelectorAll("video")];
    const loading = (this.#videos = []);
    const failed = (media) => media.error || (media.complete && !media.naturalWidth);
    [...holder.querySelectorAll("video, img")].filter(failed).forEach(explain);
    await Promise.all(videos.map((video) => video.readyState || video.error || next(video, "loadedmetadata", "error")));
    if (loading !== this.#videos) return;
    this.#videos = videos.filter((video) => !video.error);
    const samples = this.#videos.filter(rateOf);
    const starts = samples.flatMap((video) => Array.from({ length: framesOf(video) }, (_, frame) => frame / rateOf(video)));
    this.#moments = [...new Set([0, ...starts].map((start) => Number(start.toFixed(5))))].sort((a, b) => a - b);
    this.#leader = samples.toSorted((a, b) => b.duration - a.duration)[0];
    byId("transport").hidden = !this.#leader;
    byId("scrubber").max = this.#moments.length - 1;
    this.#route(samples[0]);
    await this.#go(this.#placeAt(time), this.#isPlaying);
  }

  #placeAt(time) {
    return Math.max(this.#moments.findLastIndex((moment) => moment <= time), 0);
  }

  /** Brings all videos to one moment, and only when all are there lets them play. */
  async #go(place, isPlaying) {
    const turn = ++this.#turn;
    this.#isPlaying = isPlaying;
    if (!this.#leader || !this.#videos.length) return;
    this.#mark((place + this.#moments.length) % this.#moments.length);
    const time = this.#moments[this.#place] + INTO_THE_FRAME;
    this.#videos = this.#videos.filter((video) => !video.error);
    await Promise.all(this.#videos.map(async (video) => {
      video.pause();
      video.currentTime = Math.min(startOf(video) + time, video.duration - INTO_THE_FRAME);
      await next(video, "seeked", "error", "emptied");
    }));
    if (turn !== this.#turn || !isPlaying || document.hidden) return;
    for (const video of this.#videos.filter((video) => startOf(video) + time < video.duration)) {
      video.playbackRate = Number(byId("speed").value);
      video.play().catch(() => {}); // A later pause rejects it.
    }
    requestAnimationFrame(() => this.#keepInStep(turn));
  }

  #keepInStep(turn) {
    if (turn !== this.#turn) return;
    if (this.#leader.ended) return this.#go(0, true);
    // A change of speed would be heard, so the others follow a sample whose sound is on.
    const isAudible = (video) => rateOf(video) && !video.muted && !video.paused;
    const time = (this.#videos.find(isAudible) ?? this.#leader).currentTime;
    const speed = Number(byId("speed").value);
    this.#mark(this.#placeAt(time));
    for (const video of this.#videos.filter((video) => !video.paused && !video.error)) {
      const behind = time - (video.currentTime - startOf(video));
      // It goes on from the next frame, so that a machine which is too slow still gets ahead.
      if (Math.abs(behind) > REALIGN_SECONDS) return this.#go(this.#place + 1, true);
      const rate = speed * (Math.abs(behind) < NUDGE_SECONDS ? 1 : 1 + Math.max(-0.3, Math.min(0.3, 4 * behind)));
      if (Math.abs(video.playbackRate - rate) > (rate === speed ? 0 : 0.02 * speed)) video.playbackRate = rate;
    }
    requestAnimationFrame(() => this.#keepInStep(turn));
  }

  #mark(place) {
    const time = this.#moments[place];
    const frame = Math.floor((time + INTO_THE_FRAME) * rateOf(this.#leader)) + 1;
    this.#place = byId("scrubber").value = place;
    byId("position").value = `Frame ${frame} of ${framesOf(this.#leader)} · ${time.toFixed(2)} s`;
    byId("play").textContent = this.#isPlaying ? "Pause" : "Play";
  }

  /** Only one video is heard at a time. */
  #route(heard) {
    this.#heard = this.#videos.includes(heard) ? heard : this.#heard;
    for (const video of this.#videos) {
      video.muted = video !== this.#heard || byId("sound").ariaPressed !== "true";
      video.classList.toggle("audible", !video.muted);
    }
  }
}

/** Frees the decoders of videos that are about to leave the page. A browser has only so many. */
export function release(holder) {
  for (const video of holder.querySelectorAll("video")) {
    video.removeAttribute("src");
    video.load();
  }
}
