// The Media view: one slider through all steps, and every rank's clip or image at that step.

import { urlOf } from "./api.js";
import { div, element, field, notice, pager, Region, ranksField } from "./dom.js";
import { count, ranksNamed } from "./format.js";
import { state } from "./state.js";
import { TagPicker } from "./tags.js";

function card({ kind, tag, step }, { ranks, firstRank: rank, count: size, hosts, digests }) {
  const name = ranksNamed(ranks);
  const file = (digest) => {
    const src = urlOf("file", { run: state.run, kind, tag, step, rank, digest });
    const label = `${tag}, ${name}, step ${count(step)}`;
    if (kind === "audio") {
      return element("audio", { src, controls: true, preload: "metadata", ariaLabel: label });
    }
    const image = element("img", { src, alt: label });
    return element("a", { href: src, target: "_blank", title: "Open at full size" }, image);
  };
  const remarks = [size > 1 && `identical on ${count(size)}`, hosts].filter(Boolean).join(" · ");
  const label = [element("strong", {}, name), element("span", { className: "quiet" }, remarks)];
  return element(
    "figure",
    { className: "card" },
    element("figcaption", {}, label),
    digests.map(file),
  );
}

function pane(shown, step, onpage) {
  const { tag, cards, absent, page } = shown;
  const earlier = shown.step !== null && shown.step !== step;
  return [
    element("h2", {}, tag),
    shown.step === null && notice("No rank had logged this tag by this step."),
    earlier && notice(`Not logged at this step. This is step ${count(shown.step)}.`, "warning"),
    div(
      `cards ${shown.kind}`,
      cards.map((own) => card(shown, own)),
    ),
    shown.step !== null && !cards.length && !absent && notice("None of these ranks logs this tag."),
    shown.step !== null && absent && notice(`${ranksNamed(absent)}: nothing at this step.`),
    pager(page, onpage),
  ];
}

export function mediaView(screen) {
  const { settings } = screen;
  const onpick = { page: 0 };
  const pickers = [
    { label: "Tag", setting: "tag", onpick },
    { label: "Beside it", setting: "otherTag", none: "Nothing", onpick },
  ].map((options) => new TagPicker(screen, "media", options));

  let place = null; // where the user has just put the slider
  const slider = element("input", { type: "range", min: 0, ariaLabel: "Step" });
  const moveSlider = () => {
    place = slider.valueAsNumber;
    screen.reload();
  };
  slider.oninput = moveSlider;
  const stepBox = element("input", { type: "number" });
  stepBox.onchange = () => {
    // The box's arrows add or take one. They lead to the next step that was logged, however far.
    const by = stepBox.valueAsNumber - step;
    if (Math.abs(by) === 1) {
      slider.valueAsNumber += by;
      moveSlider();
    } else {
      screen.change({ step: stepBox.value ? Math.round(stepBox.valueAsNumber) : null });
    }
  };
  const position = element("span", { className: "quiet" });
  const bar = div("card slider", field("Go to step", stepBox), slider, position);
  const panes = [0, 1].map(() => new Region(element("section", { className: "pane" })));
  const both = div(
    "panes",
    panes.map((region) => region.element),
  );
  let step = null;
  let drawnFor = null;

  function isListening() {
    const isBegun = (audio) => !audio.paused || (audio.currentTime > 0 && !audio.ended);
    return [...both.querySelectorAll("audio")].some(isBegun);
  }

  async function load() {
    const [first, other] = await Promise.all(pickers.map((picker) => picker.load()));
    if (!first)
      return settings.tagFilter ? "No tag matches." : "This run has no clips or images yet.";
    // At the slider's end, the view moves on with the run. But not in the middle of a clip.
    const asked = { place, step: settings.step ?? (isListening() ? step : null) };
    const answer = await screen.ask("media", {
      ...{ ...first, otherTag: other?.tag, otherKind: other?.kind },
      ...{ ...asked, ranks: settings.ranks, page: settings.page },
    });
    if (!answer.steps) return "A later launch has replaced all that this tag had.";
    if (place !== asked.place) return; // the slider has moved on, and the next load follows it
    step = answer.step;
    if (place !== null || stepBox !== document.activeElement) stepBox.value = step;
    if (place !== null) {
      place = null;
      screen.remember({ step: answer.place + 1 < answer.steps ? step : null });
    }
    Object.assign(slider, { max: answer.steps - 1, value: answer.place });
    slider.ariaValueText = `step ${count(step)}`;
    position.textContent = `Step ${count(step)} (${count(answer.place + 1)} of ${count(answer.steps)})`;
    const choice = JSON.stringify([step, first, other, settings.ranks, settings.page]);
    if (choice === drawnFor && isListening()) return; // a late rank's card has to wait
    drawnFor = choice;
    panes.forEach((region, at) => {
      const shown = answer.panes[at];
      region.show(
        [shown, step],
        () => shown && pane(shown, step, (page) => screen.change({ page })),
      );
    });
  }

  const controls = element(
    "div",
    {},
    pickers.map((picker) => picker.element),
    ranksField(screen),
  );
  both.addEventListener("ended", () => screen.reload({ quietly: true }), { capture: true });
  return { controls, content: element("div", {}, bar, both), load };
}
