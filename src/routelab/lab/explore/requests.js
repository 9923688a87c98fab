// The list of selected requests, and the one on show.

function answerMark(right) {
  const node = element("span", "mark", { true: "✓", false: "✗" }[right] ?? "");
  node.dataset.right = right;
  return node;
}

function prose(kind, ...parts) {
  const node = element("div", kind, ...parts);
  node.dir = "auto";
  return node;
}

/** A request, with the first place that holds the searched phrase marked. */
function marked(text, phrase) {
  const escaped = phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  const found = phrase && new RegExp(escaped, "i").exec(text);
  if (!found) return prose("request", text);
  const after = found.index + found[0].length;
  return prose("request", text.slice(0, found.index), element("mark", "", found[0]), text.slice(after));
}

class Requests {
  /** The titles of the folds that are open. They stay open from one request to the next. */
  opened = new Set();

  constructor(onMove, onOpen) {
    Object.assign(this, { onMove, onOpen });
    this.list = element("div", "rows");
    this.list.setAttribute("role", "listbox");
    this.card = element("div", "card");
    this.root = element("div", "requests", this.list, this.card);
  }

  draw({ rows, card, start, position, shows_text, conditions, figures }) {
    this.list.replaceChildren(...rows.map((row, index) => this.row(row, start + index, position, figures.classifier)));
    const current = this.list.children[position - start];
    if (current) {
      const lowest = current.offsetTop + current.offsetHeight - this.list.clientHeight;
      this.list.scrollTop = Math.min(Math.max(this.list.scrollTop, lowest), current.offsetTop);
    }
    // Drawing the same card again would drop the reader's place and selected text.
    const drawn = JSON.stringify([card, conditions.search, figures.classifier]);
    if (drawn === this.drawn) return;
    const order = [figures.classifier, ...figures.classifiers.map((row) => row.classifier)];
    const place = (said) => (order.includes(said.classifier) ? order.indexOf(said.classifier) : order.length);
    if (card) card = { ...card, verdicts: card.verdicts.toSorted((a, b) => place(a) - place(b)) };
    const scrolled = card?.item === this.item ? this.card.scrollTop : 0;
    const parts = card ? this.parts(card, shows_text, conditions.search ?? "") : [element("p", "faint", "No request matches.")];
    this.card.replaceChildren(...parts);
    Object.assign(this, { drawn, item: card?.item });
    this.card.scrollTop = scrolled;
    const mark = this.card.querySelector("mark");
    if (mark) mark.parentNode.scrollTop = mark.offsetTop - mark.parentNode.clientHeight / 2;
  }

  row({ preview, label, verdict, right, confidence, matches }, position, current, classifier) {
    const facts = label === null ? [element("span", "", "no label")] : ["label", named(label)];
    if (verdict) facts.push("·", named(classifier, "text"), named(verdict), answerMark(right), confidence?.toFixed(2) ?? "");
    if (!matches) facts.push(element("span", "tag", "no longer matches"));
    const lines = [prose("preview", preview || "(no text)"), element("div", "facts", ...facts)];
    const node = button("entry", () => this.onMove(position), ...lines);
    node.setAttribute("role", "option");
    node.setAttribute("aria-selected", position === current);
    return node;
  }

  parts(card, showsText, phrase) {
    const label = card.label === null ? "no label" : element("span", "", "label ", named(card.label, "label"));
    const about = [named(card.id, "id"), label, element("span", "", card.time)];
    if (card.tie) about.splice(2, 0, element("span", "", `the labellers are tied (${card.tie})`));
    if (card.id_source) about.push(element("span", "", "source ", named(card.id_source)));
    if (card.session) about.push(element("span", "", "session ", named(card.session)));
    const unrecorded = card.verdicts.filter((said) => said.read === null).map((said) => said.classifier);
    const lacking = showsText ? "(no text is stored)" : "(text withheld)";
    return [
      element("div", "facts", ...about),
      card.text ? marked(card.text, phrase) : element("p", "faint", lacking),
      card.cut ? element("p", "faint", "Only this preview was stored. The full prompt was longer.") : "",
      ...card.wrapping.map(([title, size, text]) => this.fold(title, `${title} (${counted(size, "character")})`, text, card)),
      ...card.verdicts.map((verdict) => this.verdict(verdict, card)),
      unrecorded.length ? element("p", "faint", named(`The text given to ${unrecorded.join(", ")} is not on record.`, "whole")) : "",
    ];
  }

  verdict(said, card) {
    const tags = [
      said.outcome !== "answered" && said.outcome,
      said.failed_before && "failed at first",
      said.trained_on && "trained on this text",
    ].filter(Boolean);
    const bars = said.probabilities.map(([name, share]) =>
      sized(element("span", "probability", named(name), share.toFixed(2)), "--share", share),
    );
    const head = [
      named(said.classifier, "classifier"),
      answerMark(said.right),
      said.verdict === null ? "" : named(said.verdict),
      said.confidence?.toFixed(2) ?? "",
      ...tags.map((tag) => element("span", "tag", tag)),
    ];
    let read = said.read ? element("div", "faint", said.read) : "";
    if ("text_read" in said) read = this.fold(`read by ${said.classifier}`, said.read, said.text_read, card);
    return element(
      "div",
      "verdict",
      element("div", "said", ...head),
      bars.length ? element("div", "probabilities", ...bars) : "",
      said.rationale ? prose("rationale", said.rationale) : "",
      read,
    );
  }

  /** The kernel sends what is inside only once a fold is open. */
  fold(key, summary, text, card) {
    const node = element("details", "fold", element("summary", "", summary), prose("folded", text));
    node.open = this.opened.has(key);
    node.addEventListener("toggle", () => {
      this.opened[node.open ? "add" : "delete"](key);
      if (node.open && !card.whole) this.onOpen();
    });
    return node;
  }
}
