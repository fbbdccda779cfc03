// One table: choosing a row's run, sorting, and saying when there is more to scroll to.

class Sheet {
  // `view` is what the reader has changed: the sorted column, and how far the table is scrolled.
  constructor(card, view = { sort: null, left: 0, top: 0 }) {
    this.card = card;
    this.view = view;
    this.scroller = card.querySelector(".scroll");
    this.headings = [...card.querySelectorAll("th")];
    this.body = card.querySelector("tbody");
    if (view.sort) this.sort();
    this.showCue();
    this.scroller.scrollTo(view.left, view.top);
    this.listen();
  }

  listen() {
    this.headings.forEach((heading, column) => {
      heading.addEventListener("click", () => this.sortBy(column));
      heading.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();  // a space would scroll
        this.sortBy(column);
      });
    });
    this.body.addEventListener("click", (event) => toggleRun(event.target.closest("tr")?.dataset.run));
    this.scroller.addEventListener("scroll", () => {
      Object.assign(this.view, { left: this.scroller.scrollLeft, top: this.scroller.scrollTop });
      this.showCue();
    });
    addEventListener("resize", () => this.showCue());
    addEventListener("run-chosen", () => this.showChosen());
  }

  sortBy(column) {
    const { sort } = this.view;
    this.view.sort = { column, sign: sort?.column === column ? -sort.sign : 1 };
    this.sort();
  }

  sort() {
    const { column, sign } = this.view.sort;
    const compare = (one, other) => {
      const [a, b] = [one, other].map((row) => row.cells[column]);
      if (!a || !b) return 0;
      const [hasA, hasB] = [a, b].map((cell) => "number" in cell.dataset);
      if (hasA !== hasB) return hasB - hasA;  // empty cells go last either way
      if (hasA) return sign * (a.dataset.number - b.dataset.number);
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    };
    this.body.append(...[...this.body.rows].sort(compare));
    this.headings.forEach((heading, i) => {
      heading.ariaSort = i !== column ? null : sign > 0 ? "ascending" : "descending";
    });
  }

  showChosen() {
    for (const row of this.body.rows) row.classList.toggle("chosen", row.dataset.run === chosenRun);
    const row = this.body.querySelector(".chosen");
    if (!row) return;
    const { scrollTop, clientHeight } = this.scroller;
    const isAbove = row.offsetTop < scrollTop + this.headings[0].offsetHeight;
    const isBelow = row.offsetTop + row.offsetHeight > scrollTop + clientHeight;
    if (isAbove || isBelow) this.scroller.scrollTop = row.offsetTop - clientHeight / 2;
  }

  showCue() {
    const { scrollWidth, scrollHeight, clientWidth, clientHeight, scrollLeft } = this.scroller;
    const hasMoreColumns = scrollLeft + clientWidth < scrollWidth - 2;
    const words = [];
    if (scrollHeight > clientHeight + 2) words.push(`${this.body.rows.length} rows ↓`);
    if (scrollWidth > clientWidth + 2) words.push(hasMoreColumns ? "more columns →" : "← more columns");
    const cue = this.card.querySelector(".cue");
    cue.textContent = `Scroll: ${words.join(", ")}`;
    cue.hidden = !words.length;
    this.card.classList.toggle("has-more-columns", hasMoreColumns);
  }
}
