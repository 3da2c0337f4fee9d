// A list of a run's tags, with a box that narrows it down.

import { div, element, field, Region, textBox } from "./dom.js";
import { count } from "./format.js";

const ROWS = 10;

const same = (one, other) => one?.tag === other?.tag && one?.kind === other?.kind;

export class TagPicker {
  #screen;
  #view;
  #setting;
  #none;
  #choices = [];
  #list = element("select");
  #options = new Region(this.#list);
  #remark = element("small");

  /** It keeps {tag, kind} in the screen's `setting`. With a label for `none`, that may be null. */
  constructor(screen, view, { label, setting, none, onpick }) {
    [this.#screen, this.#view, this.#setting, this.#none] = [screen, view, setting, none];
    const narrow = (text) => screen.change({ [`${setting}Filter`]: text });
    const filter = textBox(screen.settings[`${setting}Filter`], "Filter tags", narrow);
    filter.ariaLabel = `Filter: ${label}`;
    this.#list.onchange = () => {
      screen.change({ [setting]: this.#choices[this.#list.selectedIndex], ...onpick });
    };
    const labelled = field(label, this.#list);
    this.element = div("tags", labelled, filter, this.#remark);
  }

  /** Bring the list up to date, and return the chosen {tag, kind}, if there is one. */
  async load() {
    const { settings } = this.#screen;
    const find = (text) => this.#screen.ask("tags", { view: this.#view, text });
    const { tags, matches } = await find(settings[`${this.#setting}Filter`]);
    const before = settings[this.#setting];
    const has = (some) => some.some((tag) => same(tag, before));
    const exists = before && (has(tags) || has((await find(before.tag)).tags));
    if (!exists && settings[this.#setting] === before) {
      const likely = tags.find(({ tag }) => /loss/i.test(tag)) ?? tags[0];
      settings[this.#setting] = this.#none ? null : likely;
    }
    const chosen = settings[this.#setting];
    this.#choices = this.#none ? [null, ...tags] : tags;
    this.#options.show(tags, () => this.#choices.map((choice) => this.#option(choice)));
    this.#list.size = Math.max(2, Math.min(this.#choices.length, ROWS));
    this.#list.selectedIndex = this.#choices.findIndex((choice) => same(choice, chosen));
    const isCut = matches > tags.length;
    const cut = `The first ${count(tags.length)} of ${count(matches)}. Filter for the others.`;
    this.#remark.textContent = isCut ? cut : "";
    return chosen;
  }

  #option(choice) {
    const label = choice?.tag ?? this.#none;
    return element("option", { title: label }, label);
  }
}
