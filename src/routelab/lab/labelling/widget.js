// The labelling queue. It runs after shared.js.

// An answer that comes sooner than this after an item appears was meant for the one before.
const SHORTEST_LOOK_MS = 150;
const NO_REPLY =
  "Not saved yet: the kernel has not answered. Wait if it is busy. If it was restarted, run the cell again.";

class Labeller {
  state = null;

  constructor(send) {
    this.send = send;
    this.title = element("strong", "title");
    this.count = element("span", "count");
    this.bar = element("progress", "bar");
    this.cut = element("div", "cut", "Only this preview was stored. The full prompt was longer.");
    this.votes = element("div", "votes");
    this.prompt = element("div", "prompt", "Waiting for the kernel… After a restart, run this cell again.");
    this.prompt.dir = "auto";
    const choose = (labels) => this.answer("label", labels);
    this.picker = new LabelPicker(choose, () => this.focus(), { showsDescriptions: true });
    this.error = element("div", "error");
    this.error.setAttribute("role", "alert");
    this.status = element("span", "status");
    this.status.setAttribute("role", "status");
    this.undo = button("undo", () => this.takeBack(), keycap("←"), "Undo");
    this.skip = button("skip", () => this.answer("skip"), keycap("→"), "Skip");
    this.root = element(
      "div",
      "labeller",
      element("div", "row", this.title, element("span", "hint", "Click here to use the keys"), this.count),
      ...[this.bar, this.prompt, this.cut, this.votes, this.picker.root, this.error],
      element("div", "row", this.undo, this.skip, this.status),
    );
    this.cut.hidden = this.votes.hidden = this.picker.root.hidden = true;
    this.root.classList.add("tex2jax_ignore", "mathjax_ignore");
    this.root.tabIndex = 0;
    // JupyterLab reads keys before any widget does, unless it finds this attribute.
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.addEventListener("keydown", (event) => this.onKey(event));
    this.root.addEventListener("click", (event) => {
      const selecting = !window.getSelection().isCollapsed && this.prompt.contains(event.target);
      if (event.target !== this.picker.search && !selecting) this.focus();
    });
    this.ready = false;
  }

  get ready() {
    return this.root.dataset.ready === "true";
  }

  set ready(value) {
    this.root.dataset.ready = value;
  }

  focus() {
    const target = this.state?.card && !this.picker.hasKeys ? this.picker.search : this.root;
    target.focus({ preventScroll: true });
  }

  stopTimers() {
    clearTimeout(this.timer);
    cancelAnimationFrame(this.frame);
  }

  lose() {
    this.stopTimers();
    this.ready = false;
    this.root.dataset.lost = "true";
    this.error.textContent = RESTARTED;
    this.picker.root.hidden = this.undo.disabled = this.skip.disabled = true;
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

  receive({ state, error }) {
    this.stopTimers();
    this.ready = false;
    this.error.textContent = error ?? "";
    if (state) {
      const moved = state.card?.item !== this.state?.card?.item;
      const hadFocus = this.root.contains(document.activeElement);
      this.state = state;
      this.draw();
      if (moved) this.prompt.scrollTop = 0;
      if (moved && hadFocus) this.focus();
    }
    if (!this.state) return;
    this.frame = requestAnimationFrame(() => {
      this.timer = setTimeout(() => (this.ready = true), SHORTEST_LOOK_MS);
    });
  }

  draw() {
    const { axis, card, certificate, done, earlier, labeller, last, several, size, skipped, ties, votes } = this.state;
    this.title.textContent = [several ? `${axis}: all that apply` : axis, ties && "ties", labeller]
      .filter(Boolean)
      .join(" · ");
    this.count.textContent = [
      `${done} of ${size}`,
      skipped && `${skipped} skipped`,
      earlier && `${earlier} labelled earlier`,
      certificate && `towards a certificate: ${certificate.drawn} of ${certificate.planned} random labels`,
    ]
      .filter(Boolean)
      .join(" · ");
    Object.assign(this.bar, { max: size || 1, value: done });
    const elsewhere = this.state.reserved ? ` ${this.state.reserved} are kept for a sheet or another labeller.` : "";
    const nothing = ties ? "No tie is left to settle." : `No request is left to label.${elsewhere}`;
    const ending = size ? "This round is finished. Run the cell again for another." : nothing;
    const blank = !card?.text.trim();
    this.prompt.textContent = blank ? (card ? "(an empty prompt)" : ending) : card.text;
    this.prompt.classList.toggle("rl-blank", blank);
    this.cut.hidden = !card?.cut;
    this.votes.hidden = !votes;
    this.votes.textContent = `The votes: ${votes}. Your answer settles it.`;
    this.picker.root.hidden = this.skip.disabled = !card;
    this.undo.disabled = !last;
    const saved = last?.labels ? `Saved: ${last.labels.join(", ") || "no labels"}` : "Skipped";
    this.status.textContent = last ? saved : "";
    this.picker.draw(this.state, card?.item, []);
    this.root.classList.toggle("rl-described", this.state.choices.some(([, description]) => description));
  }

  onKey(event) {
    event.stopPropagation();
    if (!this.state || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const isTyping = event.target === this.picker.search && this.picker.search.value.trim();
    const act = this.picker.actionOf(event) ?? (isTyping ? null : this.actionOf(event.key));
    if (!act) return;
    event.preventDefault();
    // A key that is held down must not answer item after item.
    if (!event.repeat || /Up|Down/.test(event.key)) act();
  }

  actionOf(key) {
    const scroll = (pages) => () => this.prompt.scrollBy(0, pages * this.prompt.clientHeight);
    return {
      ArrowLeft: () => this.takeBack(),
      ArrowRight: () => this.answer("skip"),
      ArrowUp: scroll(-0.2),
      ArrowDown: scroll(0.2),
      PageUp: scroll(-0.9),
      PageDown: scroll(0.9),
    }[key];
  }
}

export default {
  render({ model, el }) {
    // A reply reaches every view of the widget, and each view has items of its own.
    const view = Math.random().toString(36).slice(2);
    const labeller = new Labeller((message) => model.send({ ...message, view }));
    const receive = (reply) => reply.view === view && labeller.receive(reply);
    const close = () => labeller.root.dataset.lost || model.send({ action: "close", view });
    window.addEventListener("pagehide", close);
    model.on("msg:custom", receive);
    onKernelLost(model, () => labeller.lose());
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
