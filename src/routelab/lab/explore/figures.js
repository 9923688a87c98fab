// The panels of figures. A click selects the requests that its figure counts.

const whole = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const brief = new Intl.NumberFormat("en-US", { notation: "compact" }).format;

/** A name from the user's data, kept from reordering or hiding the text around it. */
function named(text, kind = "term") {
  const node = element("bdi", kind, text.replace(/[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, "\ufffd"));
  node.title = node.textContent;
  return node;
}

function sized(node, property, share) {
  node.style.setProperty(property, `${100 * share}%`);
  return node;
}

class Figures {
  /** Each button, with the conditions that it selects. */
  targets = [];

  constructor(onSelect) {
    this.onSelect = onSelect;
    this.root = element("div", "figures");
    this.root.addEventListener("keydown", (event) => this.onKey(event));
  }

  target(kind, conditions, description, ...children) {
    const node = button(kind, (event) => this.onSelect(conditions, event.shiftKey), ...children);
    node.title = description;
    node.setAttribute("aria-label", description);
    this.targets.push([node, conditions]);
    return node;
  }

  /** Tab stops once in each panel, and the arrows move within it. */
  panel(kind, title, ...children) {
    const node = element("section", kind, ...(title ? [element("h4", "heading", ...title)] : []), ...children);
    node.querySelector("button")?.setAttribute("tabindex", 0);
    return node;
  }

  onKey(event) {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!step) return;
    const buttons = [...event.target.closest("section").querySelectorAll("button")];
    buttons[buttons.indexOf(event.target) + step]?.focus();
    event.preventDefault();
    event.stopPropagation();
  }

  draw(figures) {
    const scrolled = this.root.querySelector(".rl-scroller")?.scrollTop ?? 0;
    this.targets = [];
    const side = [this.confidence(figures), this.nights(figures)];
    this.root.replaceChildren(
      this.panel("tiles", null, ...figures.classifiers.map((row) => this.tile(row, figures))),
      element("div", "panels", this.confusion(figures), element("div", "side", ...side)),
      this.lists(figures),
    );
    this.root.querySelector(".rl-scroller")?.scrollTo(0, scrolled);
  }

  mark(selected) {
    const holds = ([name, value]) => JSON.stringify(selected[name]) === JSON.stringify(value);
    for (const [node, conditions] of this.targets) {
      node.setAttribute("aria-pressed", Object.entries(conditions).every(holds));
    }
  }

  tile({ classifier, shown: [accuracy, low, high], n, wrong, judged }, figures) {
    const detail = n ? `${whole(wrong)} wrong of ${counted(n, "label")}` : counted(judged, "verdict");
    const node = this.target(
      "tile",
      n ? { classifier, wrong: true } : { classifier },
      n ? `${classifier}: ${accuracy} right, with a 95% interval of ${low} to ${high}. ${detail}` : `${classifier}: ${detail}`,
      named(classifier, "classifier"),
      n ? element("span", "faint", element("strong", "accuracy", accuracy), ` (${low} to ${high})`) : "",
      element("span", "faint", detail),
    );
    node.setAttribute("aria-current", classifier === figures.classifier);
    return node;
  }

  confusion({ classifier, confusion }) {
    if (!confusion?.cells.length) {
      const lacking = confusion?.kinds === 0 ? "No mistakes." : "No labelled request has a verdict yet.";
      return this.panel("confusion", ["Confusion"], element("p", "faint", lacking));
    }
    const cell = (kind, [label, verdict, count], ...children) =>
      this.target(kind, { classifier, label, verdict }, `label ${label}, verdict ${verdict}: ${whole(count)}`, ...children);
    const body = confusion.labels ? this.matrix(confusion, cell) : this.mistakes(confusion, cell);
    const about = confusion.labels
      ? "label ↓, verdict →"
      : `label → verdict, ${whole(confusion.cells.length)} of ${counted(confusion.kinds, "kind")} of mistake`;
    const title = ["Confusion of ", named(classifier), element("span", "faint", about)];
    return this.panel("confusion", title, element("div", "scroller", body));
  }

  matrix({ labels, verdicts, cells }, cell) {
    const rows = labels.map((label) => {
      const own = cells.filter((found) => found[0] === label);
      const total = own.reduce((sum, found) => sum + found[2], 0);
      const columns = verdicts.map((verdict) => {
        const found = own.find((other) => other[1] === verdict);
        if (!found) return element("td", "", "·");
        const node = cell("cell", found, brief(found[2]));
        node.dataset.right = label === verdict;
        return element("td", "", sized(node, "--strength", 0.12 + 0.5 * Math.sqrt(found[2] / total)));
      });
      return element("tr", "", element("th", "down", named(label)), ...columns);
    });
    const head = verdicts.map((verdict) => element("th", "across", named(verdict)));
    const table = element("table", "matrix", element("tr", "", element("td", ""), ...head), ...rows);
    table.classList.toggle("rl-narrow", verdicts.length * Math.max(...verdicts.map((name) => name.length)) > 56);
    table.style.setProperty("--row", `${Math.max(20, Math.min(44, 170 / labels.length))}px`);
    return table;
  }

  mistakes({ cells }, cell) {
    const rows = cells.map((found) => {
      const [label, verdict, count] = found;
      const node = cell("mistake", found, named(label), "→", named(verdict), element("b", "", whole(count)));
      return sized(node, "--share", count / cells[0][2]);
    });
    return element("div", "mistakes", ...rows);
  }

  confidence({ classifier, bins }) {
    const most = Math.max(0, ...(bins ?? []).map((bin) => bin.count));
    if (!most) return "";
    const columns = bins.map(({ range, count, n, accuracy, shown }) => {
      const right = n ? `, right ${shown} on ${counted(n, "label")}` : "";
      return this.target(
        "bin",
        { classifier, confidence: range },
        `confidence ${range.join(" to ")}: ${counted(count, "verdict")}${right}`,
        element("span", "over", n ? percent(accuracy) : ""),
        element("span", "track", sized(element("span", count ? "fill" : ""), "height", count / most)),
        element("span", "under", `≤${range[1].toFixed(1)}`),
      );
    });
    const title = ["Confidence", element("span", "faint", "verdicts in each bin, and the share right")];
    return this.panel("confidence", title, element("div", "columns", ...columns));
  }

  nights({ nights }) {
    if (nights.length < 2) return "";
    const most = Math.max(...nights.map((night) => night.count));
    const columns = nights.map(({ night, count, failed = 0, wrong, n }) => {
      const facts = [counted(count, "request"), failed && `${whole(failed)} failed`, n && `${wrong} wrong of ${n}`];
      const fill = element("span", "fill", sized(element("span", failed ? "failed" : ""), "height", failed / count));
      const track = element("span", "track", sized(fill, "height", count / most));
      return this.target("night", { night }, `${night}: ${facts.filter(Boolean).join(", ")}`, track);
    });
    const ends = [nights[0], nights.at(-1)].map(({ night }) => element("span", "under", night));
    const title = ["Nights", element("span", "faint", "requests, with failed calls in orange")];
    return this.panel("nights", title, element("div", "columns", ...columns), element("div", "ends", ...ends));
  }

  lists({ lists }) {
    const chips = lists.map(({ title, count, selection }) =>
      this.target("list", selection, `${title}: ${whole(count)}`, named(title, "text"), element("b", "", whole(count))),
    );
    return this.panel("lists", null, ...chips);
  }
}
