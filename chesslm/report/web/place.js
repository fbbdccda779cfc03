// The reader's place, kept across a reload. A history entry outlives one, even from a file.

const saved = history.state?.place ?? { views: {}, opened: {}, landmarks: [], beingRead: [] };

function remember(state, url) {
  history.replaceState({ ...history.state, ...state }, "", url);
}

// The cards and sections nearest to the top of the screen. The page may grow above them.
function findLandmarks() {
  return [...document.querySelectorAll("main section[id]:not(#rollouts), main figure[id]")]
    .filter((element) => element.offsetHeight && !element.closest("details:not([open])"))
    .map((element) => ({ id: element.id, top: element.getBoundingClientRect().top }))
    .sort((one, other) => Math.abs(one.top) - Math.abs(other.top))
    .slice(0, 5);
}

// A page holds only a few steps' rollouts, so those on the screen travel with the reader.
function findRolloutsBeingRead() {
  return [...document.querySelectorAll("#rollouts details[open]")]
    .filter((step) => {
      const { top, bottom } = step.getBoundingClientRect();
      return top < innerHeight && bottom > 0;
    })
    .map((step) => ({
      id: step.id,
      html: step.outerHTML,
      scrolled: [...step.querySelectorAll(".thinking code")].map((box) => box.scrollTop),
    }));
}

function savePlace(cards) {
  const details = [...document.querySelectorAll("details[id]")];
  const place = {
    views: Object.fromEntries(cards.map(({ card, view }) => [card.id, view])),
    opened: Object.fromEntries(details.map(({ id, open }) => [id, open])),
    landmarks: scrollY ? findLandmarks() : [],
    beingRead: findRolloutsBeingRead(),
    awaited: window.latestReport,
  };
  history.scrollRestoration = "manual";
  // Without its #section, to which the browser would jump back.
  remember({ place }, location.href.split("#")[0]);
}

// They come first, so that no newer step pushes them down the page.
function restoreRollouts() {
  for (const { id, html, scrolled } of [...saved.beingRead].reverse()) {
    document.getElementById(id)?.remove();
    document.querySelector("#rollouts > p")?.insertAdjacentHTML("afterend", html);
    const boxes = document.querySelectorAll(`#${id} .thinking code`);
    boxes.forEach((box, i) => (box.scrollTop = scrolled[i]));
  }
}

function restorePlace() {
  restoreRollouts();
  for (const [id, open] of Object.entries(saved.opened)) {
    document.getElementById(id)?.toggleAttribute("open", open);
  }
  const landmark = saved.landmarks.find(({ id }) => document.getElementById(id));
  if (landmark) {
    scrollBy(0, document.getElementById(landmark.id).getBoundingClientRect().top - landmark.top);
  }
  if (history.state?.place) {
    remember({ place: null });
    // Any sooner, and the browser would go back to its own offset, whatever has grown above it.
    addEventListener("load", () => setTimeout(() => (history.scrollRestoration = "auto")));
  }
}

// So that Back, and a reload, find the same run picked out.
function keepChosenRun() {
  chooseRun(history.state?.run ?? null);
  for (const type of ["run-chosen", "hashchange"]) addEventListener(type, () => remember({ run: chosenRun }));
}
