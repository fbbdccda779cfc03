// Bringing the page to life.

const all = (selector) => [...document.querySelectorAll(selector)];
const plots = all(".chart").map((card) => new Plot(card, saved.views[card.id]));
const sheets = all(".sheet:has(table)").map((card) => new Sheet(card, saved.views[card.id]));

setUpChooser();
keepChosenRun();
if (page.writtenAt) showWhenWritten();
restorePlace();
setUpTooltip();
if (page.isWatched) followTheFile([...plots, ...sheets]);
drawAll(plots);
