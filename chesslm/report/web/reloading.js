// A page of work under way: reloading when its file is rewritten, and saying when it is stale.

const POLL_MILLISECONDS = 1500;
const QUIET_MILLISECONDS = 1000;
const FIRST_SIGN_MILLISECONDS = 20_000;

function timeOf(milliseconds) {
  return new Date(milliseconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}

// A page that was opened from a file may not fetch another file, but it may run one as a script.
function runScript(path) {
  return new Promise((resolve) => {
    const script = document.createElement("script");
    script.src = `${path}?${Date.now()}`;
    script.onload = script.onerror = () => resolve(script.remove());
    document.head.append(script);
  });
}

// The watcher leaves a sign of life after each look, with how soon the next will come.
class Freshness {
  lastSign = null;
  heardAt = page.writtenAt;

  async check() {
    await runScript("state/watcher.js");
    const sign = window.watcher;
    if (sign && sign.at !== this.lastSign?.at) {
      // A sign that is seen to arrive is timed by this clock, since the watcher's may differ.
      this.heardAt = this.lastSign ? Date.now() : Math.max(sign.at, page.writtenAt);
      this.lastSign = sign;
    }
    const isStale = Date.now() >= this.heardAt + (sign?.nextWithin ?? FIRST_SIGN_MILLISECONDS);
    const warning = document.getElementById("stale");
    warning.textContent = isStale
      ? `This page is stale: nothing has kept it up to date since ${timeOf(this.heardAt)}. ` +
        "What it calls running may have ended. Start chesslm report watch=true again."
      : "";
    warning.hidden = !isStale;
    document.getElementById("written").textContent =
      `${isStale ? "Updated" : "Live, updated"} ${timeOf(page.writtenAt)}`;
  }
}

async function followTheFile(cards) {
  let busyUntil = 0;
  const noteActivity = (event) => {
    if (event.type !== "pointermove" || event.buttons) busyUntil = Date.now() + QUIET_MILLISECONDS;
  };
  for (const type of ["pointerdown", "pointermove", "scroll", "keydown"]) {
    addEventListener(type, noteActivity, { capture: true, passive: true });
  }
  const freshness = new Freshness();
  while (true) {
    await freshness.check();
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    await runScript("version.js");
    // A renamed copy of the page never becomes the awaited version, and must not reload for ever.
    const isNew = window.latestReport > page.writtenAt && window.latestReport !== saved.awaited;
    if (isNew && Date.now() > busyUntil) {
      savePlace(cards);
      return location.reload();
    }
  }
}

function showWhenWritten() {
  const words = page.isWatched ? "Updated" : "Not live: this is how things stood on";
  document.getElementById("written").textContent = `${words} ${timeOf(page.writtenAt)}`;
}
