// The labelling queue. It runs after shared.js.

const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
// An answer that comes sooner than this after an item appears was meant for the one before.
const SHORTEST_LOOK_MS = 150;
const NO_REPLY =
  "Not saved yet: the kernel has not answered. Wait if it is busy. If it was restarted, run the cell again.";

class Labeller {
  state = null;
  picked = new Set();
  options = [];
  highlighted = -1;

  constructor(send) {
    this.send = send;
    this.title = element("strong", "title");
    this.count = element("span", "count");
    this.bar = element("progress", "bar");
    this.cut = element("div", "cut", "Only this preview was stored. The full prompt was longer.");
    this.prompt = element("div", "prompt", "Waiting for the kernel…");
    this.prompt.dir = "auto";
    this.search = element("input", "search");
    this.search.setAttribute("aria-label", "Search the labels, or add one");
    this.list = element("div", "choices");
    this.error = element("div", "error");
    this.error.setAttribute("role", "alert");
    this.status = element("span", "status");
    this.status.setAttribute("role", "status");
    this.undo = button("undo", () => this.takeBack(), keycap("←"), "Undo");
    this.skip = button("skip", () => this.answer("skip"), keycap("→"), "Skip");
    this.save = button("save", () => this.answer("label", [...this.picked]));
    this.root = element(
      "div",
      "labeller",
      element("div", "row", this.title, element("span", "hint", "Click here to use the keys"), this.count),
      ...[this.bar, this.prompt, this.cut, this.search, this.list, this.error],
      element("div", "row", this.undo, this.skip, this.save, this.status),
    );
    this.cut.hidden = this.save.hidden = true;
    this.root.classList.add("tex2jax_ignore", "mathjax_ignore");
    this.root.tabIndex = 0;
    // JupyterLab reads keys before any widget does, unless it finds this attribute.
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.addEventListener("keydown", (event) => this.onKey(event));
    this.root.addEventListener("click", (event) => {
      const selecting = !window.getSelection().isCollapsed && this.prompt.contains(event.target);
      if (event.target !== this.search && !selecting) this.focus();
    });
    this.search.addEventListener("input", () => this.drawChoices());
    this.ready = false;
  }

  get ready() {
    return this.root.dataset.ready === "true";
  }

  set ready(value) {
    this.root.dataset.ready = value;
  }

  get hasKeys() {
    const count = this.state.choices.length;
    return count > 0 && count <= KEYS.length;
  }

  focus() {
    const target = this.state?.card && !this.hasKeys ? this.search : this.root;
    target.focus({ preventScroll: true });
  }

  stopTimers() {
    clearTimeout(this.timer);
    cancelAnimationFrame(this.frame);
  }

  /** Keys pressed while a message is under way are dropped: their item is not on show yet. */
  ask(message) {
    this.ready = false;
    this.stopTimers();
    if (this.state) this.timer = setTimeout(() => (this.error.textContent = NO_REPLY), PATIENCE_MS);
    this.send(message);
  }

  answer(action, labels) {
    if (this.ready && this.state.card) this.ask({ action, item: this.state.card.item, labels });
  }

  takeBack() {
    if (this.ready && this.state.last) this.ask({ action: "undo", item: this.state.last.item });
  }

  choose(name) {
    if (!this.ready) return;
    if (!this.state.several) return this.answer("label", [name]);
    if (!this.picked.delete(name)) this.picked.add(name);
    this.search.value = "";
    this.drawChoices();
    this.focus();
  }

  receive({ state, error }) {
    this.stopTimers();
    this.ready = false;
    this.error.textContent = error ?? "";
    if (state) {
      const moved = state.card?.item !== this.state?.card?.item;
      const hadFocus = this.root.contains(document.activeElement);
      this.state = state;
      if (moved) {
        this.picked.clear();
        this.search.value = "";
      }
      this.draw();
      if (moved) this.prompt.scrollTop = this.list.scrollTop = 0;
      if (moved && hadFocus) this.focus();
    }
    if (!this.state) return;
    this.frame = requestAnimationFrame(() => {
      this.timer = setTimeout(() => (this.ready = true), SHORTEST_LOOK_MS);
    });
  }

  draw() {
    const { axis, card, certificate, done, earlier, last, several, size, skipped } = this.state;
    this.title.textContent = several ? `${axis}: all that apply` : axis;
    this.count.textContent = [
      `${done} of ${size}`,
      skipped && `${skipped} skipped`,
      earlier && `${earlier} labelled earlier`,
      certificate && `towards a certificate: ${certificate.drawn} of ${certificate.planned} random labels`,
    ]
      .filter(Boolean)
      .join(" · ");
    Object.assign(this.bar, { max: size || 1, value: done });
    const ending = size ? "This round is finished. Run the cell again for another." : "No request is left to label.";
    const blank = !card?.text.trim();
    this.prompt.textContent = blank ? (card ? "(an empty prompt)" : ending) : card.text;
    this.prompt.classList.toggle("rl-blank", blank);
    this.cut.hidden = !card?.cut;
    this.search.hidden = this.list.hidden = this.skip.disabled = !card;
    this.search.placeholder = `${this.hasKeys ? "Press / to search" : "Type to search"}, or to add a label`;
    this.save.hidden = !several || !card;
    this.undo.disabled = !last;
    const saved = last?.labels ? `Saved: ${last.labels.join(", ") || "no labels"}` : "Skipped";
    this.status.textContent = last ? saved : "";
    this.drawChoices();
  }

  drawChoices() {
    const query = this.search.value.trim();
    const all = this.state.choices.map(([name, description], index) => ({
      name,
      description,
      key: this.hasKeys ? KEYS[index] : "",
    }));
    for (const name of this.picked) {
      if (!all.some((it) => it.name === name)) all.push({ name, description: "" });
    }
    this.options = query ? matching(all, query) : all;
    // Enter alone never makes a new label, or each typo would become one.
    const first = query && this.options.length ? 0 : -1;
    if (query && !all.some((it) => fold(it.name) === fold(query))) {
      this.options.push({ name: query, description: "Add as a new label", key: "⇧↵", isNew: true });
    }
    this.list.replaceChildren(
      ...this.options.map(({ name, description, key, isNew }) => {
        const parts = [element("span", "name", name), element("span", "description", description)];
        if (key && (isNew || !query)) parts.unshift(keycap(key));
        const node = button("choice", () => this.choose(name), ...parts);
        if (this.state.several) node.setAttribute("aria-pressed", this.picked.has(name));
        return node;
      }),
    );
    this.list.classList.toggle("rl-described", !!query || all.some((it) => it.description));
    this.save.replaceChildren(keycap("↵"), `Save ${[...this.picked].join(", ") || "no labels"}`);
    this.highlight(first);
  }

  highlight(index) {
    this.highlighted = index;
    [...this.list.children].forEach((node, at) => node.classList.toggle("rl-highlighted", at === index));
    const node = this.list.children[index];
    if (node) this.list.scrollTop = node.offsetTop - this.list.clientHeight / 2;
  }

  onKey(event) {
    event.stopPropagation();
    if (!this.state || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const act = event.target === this.search ? this.searchAction(event) : this.cardAction(event);
    if (!act) return;
    event.preventDefault();
    // A key that is held down must not answer item after item.
    if (!event.repeat || /Up|Down/.test(event.key)) act();
  }

  commonAction(key) {
    const scroll = (pages) => () => this.prompt.scrollBy(0, pages * this.prompt.clientHeight);
    return {
      ArrowLeft: () => this.takeBack(),
      ArrowRight: () => this.answer("skip"),
      ArrowUp: scroll(-0.2),
      ArrowDown: scroll(0.2),
      PageUp: scroll(-0.9),
      PageDown: scroll(0.9),
      Enter: () => this.state.several && this.answer("label", [...this.picked]),
    }[key];
  }

  cardAction({ key }) {
    if (key === "/") return () => this.search.focus();
    if (key.length !== 1) return this.commonAction(key);
    if (!this.hasKeys) return void this.focus(); // The letter then lands in the search box.
    const choice = this.state.choices[KEYS.indexOf(key.toLowerCase())];
    return () => choice && this.choose(choice[0]);
  }

  searchAction({ key, shiftKey }) {
    if (key === "Escape") {
      return () => {
        this.search.value = "";
        this.drawChoices();
        this.focus();
      };
    }
    if (!this.search.value.trim()) return this.commonAction(key);
    const option = shiftKey ? this.options.find((it) => it.isNew) : this.options[this.highlighted];
    return {
      ArrowDown: () => this.highlight(Math.min(this.highlighted + 1, this.options.length - 1)),
      ArrowUp: () => this.highlight(Math.max(this.highlighted - 1, 0)),
      Enter: () => option && this.choose(option.name),
    }[key];
  }
}

export default {
  render({ model, el }) {
    // A reply reaches every view of the widget, and each view has items of its own.
    const view = Math.random().toString(36).slice(2);
    const labeller = new Labeller((message) => model.send({ ...message, view }));
    const receive = (reply) => reply.view === view && labeller.receive(reply);
    const close = () => model.send({ action: "close", view });
    window.addEventListener("pagehide", close);
    model.on("msg:custom", receive);
    el.append(labeller.root);
    labeller.ask({ action: "show" });
    return () => {
      model.off("msg:custom", receive);
      labeller.stopTimers();
      window.removeEventListener("pagehide", close);
      close();
    };
  },
};
