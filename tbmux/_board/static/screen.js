// One open view: it loads one request at a time, and says when it is loading or has failed.
//
// A view is a function that takes a Screen and returns {controls, content, load}. It may add
// `close`, and `followsTheClock` if it can change while the run's files do not. Where there is
// nothing to show, `load` returns a sentence that says why.

import { ask } from "./api.js";
import { button, div, element, notice, Region } from "./dom.js";
import { save, settingsOf, state } from "./state.js";

export class Screen {
  #run = state.run;
  #name;
  #open;
  #message = new Region(element("div", { role: "status" }));
  #version = null;
  #loading = null;
  #isStale = false;
  #isClosed = false;

  constructor(name, build, open) {
    [this.#name, this.#open] = [name, open];
    /** The user's choices in this view. They are plain JSON, since the address holds them. */
    this.settings = settingsOf(name);
    this.view = build(this);
    this.view.content.hidden = true;
    this.element = div("screen", this.#message.element, this.view.content);
    this.#say("Loading…");
    this.reload();
  }

  /** Ask a route about this screen's run. */
  ask(route, parameters) {
    return ask(route, { run: this.#run, ...parameters });
  }

  /** Change some settings, and show the result. */
  change(settings) {
    this.remember(settings);
    this.reload();
  }

  /** Change settings whose result already shows. */
  remember(settings) {
    Object.assign(this.settings, settings);
    if (!this.#isClosed) save();
  }

  /** Open another view with these settings. */
  goTo(view, settings) {
    state.settings[view] = settings;
    this.#open(view);
  }

  /** Load again if the run has changed, or the last try has failed. */
  async refresh() {
    if (this.#loading) return;
    const { version } = await this.ask("version").catch(() => ({}));
    if (version !== this.#version || this.view.followsTheClock) this.reload({ quietly: true });
  }

  /** Load now, or right after the load that is under way. */
  reload({ quietly = false } = {}) {
    this.#isStale = true;
    if (!quietly) this.element.ariaBusy = true;
    this.#loading ??= this.#loadWhileStale();
  }

  close() {
    this.#isClosed = true;
    this.view.close?.();
  }

  async #loadWhileStale() {
    do {
      this.#isStale = false;
      try {
        this.#version = (await this.ask("version")).version;
        if (this.#isClosed) return;
        const emptiness = await this.view.load();
        this.view.content.hidden = Boolean(emptiness);
        this.#say(emptiness);
        this.remember({}); // a view may have made a choice, such as its first tag
      } catch (error) {
        this.#version = null;
        this.#say(error.message, "failed");
      }
    } while (this.#isStale && !this.#isClosed);
    this.#loading = null;
    this.element.ariaBusy = false;
  }

  #say(text, tone) {
    // A link may have brought a setting that fails, and that no control can undo.
    const isSet = tone && Object.values(this.settings).some((value) => (value ?? null) !== null);
    const reset = () => button("reset view", () => this.goTo(this.#name, {}), "Reset this view");
    this.#message.show([text, isSet], () => text && [notice(text, tone), isSet && reset()]);
  }
}
