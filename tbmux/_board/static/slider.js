// A slider through the steps that were logged, which only the server knows, and a box to name one.

import { div, element } from "./dom.js";
import { count } from "./format.js";

export class StepSlider {
  /** Where the user has put the slider, until the answer for that place is shown. */
  place = null;
  #screen;
  #range = element("input", { type: "range", min: 0, ariaLabel: "Step" });
  #box = element("input", { inputMode: "numeric", ariaLabel: "Go to step" });
  #position = element("span", { className: "quiet" });
  #isTyping = false;

  /** It keeps the step in the screen's settings. At the run's last step it keeps none, and follows. */
  constructor(screen) {
    this.#screen = screen;
    this.#range.oninput = () => this.move(0);
    this.#box.oninput = () => {
      this.#isTyping = true;
    };
    this.#box.onchange = () => {
      const typed = this.#box.value.replace(/[\s,_]/g, "");
      this.#isTyping = false;
      const isStep = /^(-?\d+)?$/.test(typed);
      this.#box.setCustomValidity(
        isStep ? "" : "Type a whole number, or nothing for the last step.",
      );
      if (this.#box.reportValidity()) screen.change({ step: typed ? Number(typed) : null });
    };
    this.#box.onkeydown = (event) => {
      const by = { ArrowDown: -1, ArrowUp: 1 }[event.key];
      if (!by) return;
      event.preventDefault();
      this.move(by);
    };
    const arrow = (text, ariaLabel, by) =>
      element("button", { ariaLabel, title: ariaLabel, onclick: () => this.move(by) }, text);
    this.element = div(
      "slider",
      element("label", {}, "Step ", this.#box),
      arrow("‹", "Earlier step (,)", -1),
      this.#range,
      arrow("›", "Later step (.)", 1),
      this.#position,
    );
  }

  /** Go on by some logged steps. */
  move(by) {
    this.#range.valueAsNumber += by;
    [this.place, this.#isTyping] = [this.#range.valueAsNumber, false];
    this.#screen.reload();
  }

  show({ steps, place, step, isLatest }) {
    if (this.place !== null) this.#screen.remember({ step: isLatest ? null : step });
    this.place = null;
    if (!this.#isTyping) this.#box.value = step;
    Object.assign(this.#range, { max: steps - 1, value: place });
    this.#range.ariaValueText = `step ${count(step)}`;
    this.#position.textContent = `${count(place + 1)} of ${count(steps)}`;
  }
}
