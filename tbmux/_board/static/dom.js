// Building blocks for the page. Strings only ever become text nodes, so users' text stays text.

import { count } from "./format.js";

const TYPING_MILLISECONDS = 300;

function nodes(children) {
  return [children].flat(Infinity).filter((child) => child || child === 0);
}

/** element("a", {href: "x"}, "text"). Children may be nested lists; empty ones are left out. */
export function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...nodes(children));
  return made;
}

export function div(className, ...children) {
  return element("div", { className }, children);
}

/** An element that is rebuilt only when its data changes, so that a refresh disturbs nothing. */
export class Region {
  #shown;

  constructor(container) {
    this.element = container;
  }

  /** The focus moves to the new control that has the same `name`. */
  show(data, build) {
    const text = JSON.stringify(data);
    if (text === this.#shown) return;
    this.#shown = text;
    const focused = this.element.contains(document.activeElement) && document.activeElement.name;
    this.element.replaceChildren(...nodes(build()));
    const controls = [...this.element.querySelectorAll("[name]")];
    controls.find((control) => control.name === focused)?.focus({ preventScroll: true });
  }
}

export function notice(text, tone = "") {
  return element("p", { className: `notice ${tone}` }, text);
}

export function field(label, control) {
  control.ariaLabel = label;
  return element("label", { className: "field" }, element("span", {}, label), control);
}

export function button(name, onclick, ...children) {
  return element("button", { name, onclick }, children);
}

/** A text box that reports its value once the user pauses. */
export function textBox(value, placeholder, onvalue) {
  let timer;
  const box = element("input", { type: "search", value: value ?? "", placeholder });
  box.spellcheck = false;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => onvalue(box.value.trim() || null), TYPING_MILLISECONDS);
  };
  return box;
}

/** The box that each view has for "only these ranks". */
export function ranksField(screen) {
  const onvalue = (ranks) => screen.change({ ranks, page: 0 });
  return field("Ranks", textBox(screen.settings.ranks, "all, or like 0-7,12", onvalue));
}

/** `choices` is a list of [value, label]. */
export function dropdown(choices, value, onvalue) {
  const options = choices.map(([own, label]) => element("option", { value: own }, label));
  const made = element("select", { onchange: () => onvalue(made.value) }, options);
  made.value = value ?? choices[0][0];
  return made;
}

export function checkbox(label, checked, onvalue) {
  const box = element("input", { type: "checkbox", checked: Boolean(checked) });
  box.onchange = () => onvalue(box.checked);
  return element("label", { className: "check" }, box, label);
}

/** "101–200 of 1,024", between two buttons. Nothing if there is only one page. */
export function pager({ number, size, total }, onpage) {
  if (total <= size) return null;
  const last = Math.min((number + 1) * size, total);
  const turn = (name, page, isOff) =>
    element("button", { name, ariaDisabled: isOff, onclick: () => isOff || onpage(page) }, name);
  return div(
    "pager",
    turn("Previous", number - 1, number === 0),
    `${count(number * size + 1)}–${count(last)} of ${count(total)}`,
    turn("Next", number + 1, last === total),
  );
}
