// The explorer. It holds only what is on show: the kernel selects, counts and saves.

const TYPING_PAUSE_MS = 120;
const UNANSWERED = "The kernel has not answered. Wait if it is busy. If it was restarted, run this cell again.";
const CHANNEL = "routelab-labels";

function conditionText(name, value) {
  if (name === "ids") return counted(value.length, "id");
  if (name === "confidence") return `confidence ${value.join(" to ")}`;
  if (name === "disagree" && value !== true) return value.join(" ≠ ");
  return value === true ? name.replaceAll("_", " ") : `${name}: ${value}`;
}

class Explorer {
  state = null;
  /** What to ask next. Clicks and keys that come while the kernel works are merged into it. */
  wanted = null;
  /** The message that is under way. */
  asked = null;

  constructor(send, onSaved) {
    Object.assign(this, { send, onSaved });
    this.figures = new Figures((conditions, adds) => this.select(adds ? { ...this.conditions, ...conditions } : conditions));
    this.requests = new Requests((position) => this.ask({ position }), () => this.ask({}));
    this.picker = new LabelPicker((labels, isNew) => this.correct(labels, isNew), () => this.focus());
    this.title = element("div", "line", "Waiting for the kernel…");
    this.find = element("input", "find");
    Object.assign(this.find, { type: "search", placeholder: "Search these requests (Ctrl+F)", hidden: true });
    this.find.setAttribute("aria-label", "Search these requests");
    this.find.addEventListener("input", () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => this.search(), TYPING_PAUSE_MS);
    });
    this.problem = element("div", "problem");
    this.problem.setAttribute("role", "alert");
    this.selection = element("div", "line");
    this.selection.classList.add("rl-selection");
    this.code = element("code", "code");
    this.code.hidden = true;
    this.notes = element("div", "notes");
    this.status = element("span", "outcome");
    this.status.setAttribute("role", "status");
    this.undo = button("undo", () => this.takeBack(), keycap("Ctrl+Z"), " Undo");
    const moves = element("span", "push", keycap("↑"), keycap("↓"), " request  ", keycap("←"), keycap("→"), " page");
    this.footer = element("div", "line", this.undo, this.status, moves);
    this.body = [this.figures.root, this.selection, this.code, this.notes, this.requests.root, this.picker.root, this.footer];
    this.root = element("div", "explorer", element("div", "line", this.title, this.find), this.problem);
    this.root.classList.add("tex2jax_ignore", "mathjax_ignore");
    this.root.tabIndex = 0;
    // JupyterLab reads keys before any widget does, unless it finds this attribute.
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.addEventListener("keydown", (event) => this.onKey(event));
    this.root.addEventListener("click", (event) => {
      if (!event.target.closest("input") && window.getSelection().isCollapsed) this.focus();
    });
    // A label may have been changed by a cell, or by someone else.
    this.root.addEventListener("pointerenter", () => this.refresh());
  }

  get conditions() {
    return this.wanted?.conditions ?? this.asked?.conditions ?? this.state.conditions;
  }

  focus() {
    this.root.focus({ preventScroll: true });
  }

  refresh() {
    if (this.state) this.ask({});
  }

  ask(change) {
    this.wanted = { ...this.wanted, ...change };
    if (this.asked || this.root.dataset.lost) return;
    [this.asked, this.wanted] = [this.wanted, null];
    this.root.dataset.ready = false;
    this.timer = setTimeout(() => this.showProblem(UNANSWERED), PATIENCE_MS);
    this.send({ ...this.asked, whole: this.requests.opened.size > 0 });
  }

  showProblem(text) {
    this.problem.textContent = text;
  }

  lose() {
    clearTimeout(this.timer);
    this.root.dataset.lost = true;
    this.showProblem(RESTARTED);
  }

  select(conditions) {
    this.find.value = conditions.search ?? "";
    this.ask({ conditions, position: 0 });
  }

  search() {
    const { search, ...others } = this.conditions;
    const phrase = this.find.value.trim();
    if (phrase !== (search ?? "")) this.ask({ conditions: phrase ? { ...others, search: phrase } : others, position: 0 });
  }

  move(step) {
    const from = this.wanted?.position ?? this.asked?.position ?? this.state.position;
    this.ask({ position: Math.max(0, Math.min(from + step, this.state.listed - 1)) });
  }

  /** A key is dropped if another request is about to appear, since it is unclear which it meant. */
  get isSettled() {
    return [this.asked, this.wanted].every((message) => !message?.action && message?.position === undefined);
  }

  correct(labels, isNew) {
    if (this.isSettled && this.state.card) this.ask({ action: "correct", item: this.state.card.item, labels, is_new: isNew });
  }

  takeBack() {
    if (this.isSettled && this.state.can_undo) this.ask({ action: "undo" });
  }

  receive({ state, error, saved, is_stale }) {
    clearTimeout(this.timer);
    const wasRefresh = Object.keys(this.asked ?? {}).length === 0;
    this.asked = null;
    if (error || !wasRefresh || this.problem.textContent === UNANSWERED) this.showProblem(error ?? "");
    if (state) this.draw(state);
    if (saved) this.onSaved();
    if (is_stale || this.wanted) this.ask({});
    else this.root.dataset.ready = true;
  }

  draw(state) {
    if (!this.state) {
      this.root.append(...this.body);
      this.find.value = state.conditions.search ?? "";
    }
    const [before, hadFocus] = [this.state, this.root.contains(document.activeElement)];
    this.state = { ...before, ...state };
    // Redrawing what has not changed would swallow a click that is half done.
    if (!state.figures && JSON.stringify(before) === JSON.stringify(this.state)) return;
    if (state.figures) this.figures.draw(state.figures);
    this.figures.mark(state.conditions);
    this.drawTitle();
    this.drawSelection();
    this.requests.draw(this.state);
    this.picker.draw(this.state, state.card?.item, state.card?.labels ?? []);
    this.find.hidden = !state.shows_text;
    this.picker.root.hidden = this.undo.hidden = !state.shows_text;
    this.undo.disabled = !state.can_undo;
    this.status.replaceChildren(named(state.status, "text"));
    if (hadFocus && !this.root.contains(document.activeElement)) this.focus();
  }

  drawTitle() {
    const { figures, period, has_new_verdicts } = this.state;
    const [since, until] = period.map((time) => time?.slice(0, 16).replace("T", " "));
    const facts = [
      counted(figures.requests, "request"),
      counted(figures.labels, "label"),
      figures.uncounted && `${whole(figures.uncounted)} more not given at random`,
      figures.checked && `${whole(figures.checked)} corrected or confirmed`,
      figures.weighted && "accuracy is weighted for sampling",
      since && `from ${since}`,
      until && `until ${until}`,
    ];
    const reload = has_new_verdicts ? button("reload", () => this.ask({ action: "reload" }), "Load new verdicts") : "";
    this.title.replaceChildren(named(figures.axis, "axis"), element("span", "faint", facts.filter(Boolean).join(" · ")), reload);
  }

  drawSelection() {
    const { conditions, matching, listed, start, rows, page_size, notes, code } = this.state;
    const chips = Object.entries(conditions).map(([name, value]) => {
      const { [name]: _, ...others } = conditions;
      const chip = button("condition", () => this.select(others), named(conditionText(name, value), "text"), "×");
      chip.tabIndex = 0;
      return chip;
    });
    const pages = [button("earlier", () => this.move(-page_size), "‹"), button("later", () => this.move(page_size), "›")];
    pages[0].disabled = start === 0;
    pages[1].disabled = start + rows.length >= listed;
    this.selection.replaceChildren(
      element("strong", "matching", counted(matching, "request")),
      ...chips,
      element("span", "faint", chips.length ? "Shift-click a figure to narrow these." : "Click a figure to read its requests."),
      element("span", "push", listed ? `${whole(start + 1)}–${whole(start + rows.length)} of ${whole(listed)}` : ""),
      ...pages,
      button("as-code", () => (this.code.hidden = !this.code.hidden), "As code"),
    );
    this.code.textContent = code;
    this.notes.replaceChildren(...notes.map((note) => element("p", "faint", note)));
  }

  onKey(event) {
    event.stopPropagation();
    if (!this.state || event.altKey || event.isComposing) return;
    const action = this.actionOf(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  }

  actionOf(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey) {
      if (key === "f" && !this.find.hidden) return () => (this.find.focus(), this.find.select());
      return key === "z" && !target.matches("input") ? () => this.takeBack() : null;
    }
    if (target === this.find) {
      return ["Enter", "Escape", "ArrowDown"].includes(key) ? () => (this.search(), this.focus()) : null;
    }
    if (target.matches("button, summary") && ["Enter", " "].includes(key)) return null;
    const picking = this.picker.root.hidden ? null : this.picker.actionOf(event);
    if (picking || target.matches("input")) return picking;
    const request = this.requests.card.querySelector(".rl-request");
    const scroll = (pages) => () => {
      const box = request?.scrollHeight > request?.clientHeight ? request : this.requests.card;
      box.scrollBy(0, pages * box.clientHeight);
    };
    return {
      ArrowDown: () => this.move(1),
      ArrowUp: () => this.move(-1),
      ArrowRight: () => this.move(this.state.page_size),
      ArrowLeft: () => this.move(-this.state.page_size),
      PageDown: scroll(0.9),
      PageUp: scroll(-0.9),
    }[key];
  }
}

export default {
  render({ model, el }) {
    // A reply reaches every view of the widget, and each view has a selection of its own.
    const view = Math.random().toString(36).slice(2);
    // This reaches the other explorers of this browser, whichever kernel is behind them.
    const others = new BroadcastChannel(CHANNEL);
    const explorer = new Explorer((message) => model.send({ ...message, view }), () => others.postMessage("saved"));
    others.onmessage = () => explorer.refresh();
    const receive = (reply) => (reply.view === view ? explorer.receive(reply) : reply.saved && explorer.refresh());
    const close = () => explorer.root.dataset.lost || model.send({ action: "close", view });
    window.addEventListener("pagehide", close);
    model.on("msg:custom", receive);
    onKernelLost(model, () => explorer.lose());
    el.append(explorer.root);
    explorer.ask({});
    return () => {
      model.off("msg:custom", receive);
      clearTimeout(explorer.timer);
      others.close();
      window.removeEventListener("pagehide", close);
      close();
    };
  },
};
