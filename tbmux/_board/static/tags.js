// A list of a run's scalars, with a box that narrows it down. Those with an odd rank come first.
//
// It is made of radio buttons, since the options of a <select> cannot wrap in every browser.

import { div, element, Region, textBox } from "./dom.js";
import { count, ranksNamed } from "./format.js";

/** Let a long tag wrap between its words. */
const breakable = (tag) => tag.split(/(?<=[/_])/).map((part) => [part, element("wbr")]);

export class TagPicker {
  #screen;
  #tags = [];
  #odd = [];
  #revealed;
  #list = element("div", { role: "radiogroup", ariaLabel: "Tag" });
  #choices = new Region(this.#list);
  #remark = element("small");

  /** It keeps {tag} in the screen's setting `tag`. A pick also sets the settings in `onpick`. */
  constructor(screen, onpick) {
    this.#screen = screen;
    const narrow = (tagFilter) => screen.change({ tagFilter });
    const filter = textBox(screen.settings.tagFilter, "Filter tags", narrow);
    filter.ariaLabel = "Filter tags";
    this.#list.onchange = ({ target }) => screen.change({ tag: { tag: target.value }, ...onpick });
    this.element = div("field tags", element("span", {}, "Tag"), filter, this.#list, this.#remark);
  }

  /** Bring the list up to date, and return the chosen tag, if there is one. */
  async load() {
    const { settings } = this.#screen;
    const find = (text) => this.#screen.ask("tags", { text });
    const { tags, matches } = await find(settings.tagFilter);
    const before = settings.tag?.tag;
    const exists = before && (tags.includes(before) || (await find(before)).tags.includes(before));
    if (!exists && settings.tag?.tag === before) {
      const likely = tags.find((tag) => /loss/i.test(tag)) ?? tags[0];
      this.#screen.remember({ tag: likely === undefined ? null : { tag: likely } });
    }
    this.#tags = tags;
    this.#show();
    const cut = `The first ${count(tags.length)} of ${count(matches)}. Filter for the others.`;
    this.#remark.textContent = matches > tags.length ? cut : "";
    return settings.tag?.tag;
  }

  /** `odd` is a list of {tag, ranks}. */
  markOdd(odd) {
    this.#odd = odd;
    this.#show();
  }

  #show() {
    const { tag: chosen, tagFilter } = this.#screen.settings;
    const text = (tagFilter ?? "").toLowerCase();
    const odd = this.#odd.filter(({ tag }) => tag.toLowerCase().includes(text));
    const others = this.#tags.filter((tag) => !odd.some((own) => own.tag === tag));
    const choices = [...odd, ...others.map((tag) => ({ tag }))];
    const hadFocus = this.#list.contains(document.activeElement);
    this.#choices.show(choices, () => choices.map(choice));
    const radios = [...this.#list.querySelectorAll("input")];
    for (const radio of radios) radio.checked = radio.value === chosen?.tag;
    const checked = radios.find((radio) => radio.checked);
    if (hadFocus) checked?.focus({ preventScroll: true });
    if (this.#revealed !== chosen?.tag) checked?.parentElement.scrollIntoView({ block: "nearest" });
    this.#revealed = chosen?.tag;
    const isNews = odd.length > 0 && !this.#list.classList.contains("has-odd");
    if (isNews && !this.#list.matches(":hover")) this.#list.scrollTop = 0;
    this.#list.classList.toggle("has-odd", odd.length > 0);
  }
}

function choice({ tag, ranks }) {
  const radio = element("input", { type: "radio", name: "tag", value: tag });
  const mark = ranks && element("small", { className: "odd" }, ranksNamed(ranks));
  return element("label", {}, radio, element("span", {}, breakable(tag)), mark);
}
