// What the widgets share. Prompts and label names only ever reach the page as text nodes.

const PATIENCE_MS = 4000;
const RESTARTED = "The kernel was restarted. Run this cell again to go on. Every saved label is in the store.";

function element(tag, name, ...children) {
  const node = document.createElement(tag);
  if (name) node.className = `rl-${name}`;
  node.append(...children);
  return node;
}

function button(name, onClick, ...children) {
  const node = element("button", name, ...children);
  node.type = "button";
  node.tabIndex = -1; // Each has a key, and Tab should not walk through hundreds of labels.
  node.addEventListener("mousedown", (event) => event.preventDefault());
  node.addEventListener("click", onClick);
  return node;
}

const keycap = (text) => element("kbd", "", text);
const fold = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
const words = (text) => fold(text.replace(/[_-]/g, " "));

/** The choices that hold every word of the query, the closest names first. */
function matching(choices, query) {
  const wanted = words(query);
  const holdsAll = (text) => wanted.split(" ").every((word) => text.includes(word));
  const distance = ({ name, description }) =>
    [
      fold(name) === fold(query),
      words(name).startsWith(wanted),
      holdsAll(words(name)),
      holdsAll(words(`${name} ${description}`)),
    ].indexOf(true);
  return choices
    .map((choice) => [distance(choice), choice])
    .filter(([rank]) => rank >= 0)
    .sort((a, b) => a[0] - b[0])
    .map(([, choice]) => choice);
}

/** Call back once the kernel that made this widget is gone. */
function onKernelLost(model, callback) {
  model.on("comm_live_update comm:close", callback);
}

/** Chooses a label by its key, by a click or by searching. The kernel assigns the keys. */
class LabelPicker {
  choices = [];
  options = [];
  picked = new Set();
  highlighted = -1;

  /** `onChoose` gets the names, and whether one was added as new. `onLeave` takes the focus back. */
  constructor(onChoose, onLeave, { showsDescriptions = false } = {}) {
    Object.assign(this, { onChoose, onLeave, showsDescriptions });
    this.search = element("input", "label-search");
    this.search.setAttribute("aria-label", "Search the labels, or add one");
    this.search.addEventListener("input", () => this.drawOptions());
    this.list = element("div", "options");
    this.save = button("save-set", () => this.saveSet());
    this.root = element("div", "picker", this.list, element("div", "picker-foot", this.search, this.save));
  }

  /** `choices` holds each label's name, description and key. `current` names the item's labels. */
  draw({ choices, several }, item, current) {
    this.choices = choices.map(([name, description, key]) => ({ name, description, key }));
    this.several = several;
    this.hasKeys = this.choices.some((choice) => choice.key);
    this.search.placeholder = `${this.hasKeys ? "Press / to search" : "Type to search"} the labels, or to add one`;
    const shown = JSON.stringify([item, current]);
    if (shown !== this.shown) {
      this.shown = shown;
      this.picked = new Set(current);
      this.search.value = "";
    }
    this.drawOptions();
  }

  knows(name) {
    return this.choices.some((choice) => fold(choice.name) === fold(name));
  }

  choose(name) {
    this.search.value = "";
    if (!this.several) this.onChoose([name], !this.knows(name));
    else if (!this.picked.delete(name)) this.picked.add(name);
    this.drawOptions();
    this.onLeave();
  }

  saveSet() {
    const names = [...this.picked];
    this.onChoose(names, !names.every((name) => this.knows(name)));
  }

  drawOptions() {
    const query = this.search.value.trim();
    const added = [...this.picked].filter((name) => !this.knows(name));
    const all = [...this.choices, ...added.map((name) => ({ name, description: "" }))];
    this.options = query ? matching(all, query) : all;
    // Enter alone never makes a new label, or each typo would become one.
    const first = query && this.options.length ? 0 : -1;
    if (query && !this.knows(query)) {
      this.options.push({ name: query, description: "Add as a new label", key: "⇧↵", isNew: true });
    }
    const scrolled = this.list.scrollTop;
    this.list.replaceChildren(
      ...this.options.map(({ name, description, key, isNew }) => {
        const parts = [element("bdi", "option-name", name)];
        if (key && (isNew || !query)) parts.unshift(keycap(key));
        if (isNew || this.showsDescriptions) parts.push(element("span", "description", description));
        const node = button("option", () => this.choose(name), ...parts);
        node.title = [name, description].filter(Boolean).join(": ");
        node.setAttribute("aria-pressed", this.picked.has(name));
        return node;
      }),
    );
    this.list.scrollTop = scrolled;
    this.save.hidden = !this.several;
    this.save.replaceChildren(keycap("↵"), ` Save ${[...this.picked].join(", ") || "no labels"}`);
    this.highlight(first);
  }

  highlight(index) {
    this.highlighted = index;
    [...this.list.children].forEach((node, at) => node.classList.toggle("rl-option-next", at === index));
    const node = this.list.children[index];
    if (node) this.list.scrollTop = node.offsetTop - this.list.clientHeight / 2;
  }

  /** What a key does, or nothing if it is not the picker's. */
  actionOf({ key, shiftKey, target }) {
    const isSearching = target === this.search;
    if (isSearching && key === "Escape") {
      return () => {
        this.search.value = "";
        this.drawOptions();
        this.onLeave();
      };
    }
    if (isSearching && this.search.value.trim()) {
      const option = shiftKey ? this.options.find(({ isNew }) => isNew) : this.options[this.highlighted];
      return {
        ArrowDown: () => this.highlight(Math.min(this.highlighted + 1, this.options.length - 1)),
        ArrowUp: () => this.highlight(Math.max(this.highlighted - 1, 0)),
        Enter: () => option && this.choose(option.name),
      }[key];
    }
    if (key === "/") return () => this.search.focus({ preventScroll: true });
    if (key === "Enter" && this.several) return () => this.saveSet();
    if (isSearching || key.length !== 1) return null;
    // Where no label has a key, the letter lands in the search box.
    if (!this.hasKeys) return void this.search.focus({ preventScroll: true });
    const choice = this.choices.find((other) => other.key === key.toLowerCase());
    return () => choice && this.choose(choice.name);
  }
}
