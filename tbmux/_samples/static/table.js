// Makes a table of samples play: one clip at a time, with a playhead, by mouse and by keyboard.
// The exported page has this file in it, so it imports nothing.

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const audioOf = (figure) => figure?.querySelector("audio");
const rowOf = (figure) => figure.closest("tbody");
const figuresIn = (parent) => [...(parent?.querySelectorAll("figure") ?? [])];

function least(candidates, cost) {
  return candidates.map((one) => [cost(one), one]).sort(([a], [b]) => a - b)[0]?.[1];
}

/** Return the next row that is shown, above or below. */
function nextRow(row, down) {
  const step = (from) => (down > 0 ? from.nextElementSibling : from.previousElementSibling);
  let next = step(row);
  while (next && (next.hidden || !next.querySelector("figure"))) next = step(next);
  return next;
}

/** Return whatever is drawn next in a direction. In another column the same field comes first. */
function neighbour(figure, [right, down]) {
  const [row, own] = [rowOf(figure), figure.getBoundingClientRect()];
  const offset = (other) => {
    const { top, left, right: end } = other.getBoundingClientRect();
    return {
      x: left - own.left,
      y: top - own.top,
      gap: Math.max(left - own.left, own.left - end, 0),
    };
  };
  if (right) {
    const far = (other) => right * (other.dataset.column - figure.dataset.column);
    const inCell = figuresIn(row).filter((o) => !far(o) && right * offset(o).x > 0 && !offset(o).y);
    if (inCell.length) return least(inCell, (other) => right * offset(other).x);
    const alike = figuresIn(row).filter((o) => far(o) > 0 && o.className === figure.className);
    return least(alike, (other) => 2 * far(other) + (other.dataset.label !== figure.dataset.label));
  }
  const inLine = figuresIn(row).filter((o) => down * offset(o).y > 1 && !offset(o).gap);
  const candidates = inLine.length ? inLine : figuresIn(nextRow(row, down));
  return least(candidates, (other) => 1000 * offset(other).gap + down * offset(other).y);
}

export class Player {
  #container;
  #playing = null;
  #begun = null;
  #enlarged = null;
  #selected = null;
  #watcher = null;

  /** It sends `container` the event "pastend" when the keyboard leaves the table, up or down. */
  constructor(container) {
    this.#container = container;
    const on = (type, handle) =>
      container.addEventListener(
        type,
        (event) => {
          const figure = event.target.closest("figure");
          if (figure) handle(figure, event);
        },
        { capture: true }, // the events of <audio> do not bubble
      );
    on("click", (figure, event) => this.#click(figure, event));
    on("keydown", (figure, event) => this.#key(figure, event));
    on("focusin", (figure) => this.#select(figure));
    on("play", (figure) => this.#began(figure));
    on("pause", (figure) => this.#stopped(figure));
    on("error", (figure) => {
      figure.dataset.failed = "";
      this.#stopped(figure);
    });
    this.#select(container.querySelector("figure"));
  }

  get isPlaying() {
    return Boolean(this.#playing);
  }

  /** Show another table. The focus, the sound and an enlarged image go on in the same place. */
  replace(html) {
    const hadFocus = this.#container.contains(document.activeElement);
    const before = [this.#selected, this.#playing, this.#enlarged];
    const seconds = audioOf(this.#playing)?.currentTime;
    this.pause();
    this.#fill(html);
    const [selected, playing, enlarged] = before.map((figure) => figure && this.#twin(figure));
    this.#select(selected ?? this.#container.querySelector("figure"));
    if (hadFocus) this.#selected?.focus({ preventScroll: true });
    if (playing) this.#play(playing, seconds);
    this.#enlarge(enlarged);
  }

  pause() {
    audioOf(this.#playing)?.pause();
    this.#playing = null;
  }

  /** Go on, in the first row or the last, from where the event "pastend" left another page. */
  enter({ down, column, wasPlaying }) {
    const rows = [...this.#container.querySelectorAll("tbody")];
    const figures = figuresIn(rows.at(down > 0 ? 0 : -1));
    const next = least(figures, (figure) => Math.abs(figure.dataset.column - column));
    next?.focus();
    if (wasPlaying && audioOf(next)) this.#play(next, 0);
  }

  /** Fetch only the pictures that are in view, or nearly. A browser's own "lazy" takes them all. */
  #fill(html) {
    const inert = Object.assign(document.createElement("template"), { innerHTML: html });
    const reveal = (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        target.src ||= target.dataset.src;
      }
    };
    this.#watcher?.disconnect();
    this.#watcher = new IntersectionObserver(reveal, {
      root: this.#container,
      rootMargin: "150px",
    });
    const images = inert.content.querySelectorAll("img");
    for (const image of images) {
      image.dataset.src = image.getAttribute("src");
      image.removeAttribute("src");
    }
    this.#container.replaceChildren(inert.content);
    for (const image of images) this.#watcher.observe(image);
  }

  #twin(old) {
    const place = (figure) =>
      JSON.stringify([rowOf(figure).dataset, figure.className, figure.dataset.label]);
    const alike = figuresIn(this.#container).filter((figure) => place(figure) === place(old));
    return least(alike, (figure) => Math.abs(figure.dataset.column - old.dataset.column));
  }

  /** The Tab key stops at one figure, and the arrows lead to the others. */
  #select(figure) {
    if (this.#selected) this.#selected.tabIndex = -1;
    this.#selected = figure;
    if (figure) figure.tabIndex = 0;
  }

  #click(figure, event) {
    const box = event.target.closest(".spectrogram")?.getBoundingClientRect();
    if (box) this.#play(figure, ((event.clientX - box.left) / box.width) * figure.dataset.seconds);
    else if (event.target.closest(".play, img")) this.#toggle(figure);
    figure.focus({ preventScroll: true });
  }

  #key(figure, event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in DIRECTIONS) this.#move(figure, DIRECTIONS[event.key]);
    else if (event.key === " " || event.key === "Enter") this.#toggle(figure);
    else if (event.key === "Home" && audioOf(figure)) this.#play(figure, 0);
    else if (event.key === "Escape") this.#enlarge(null);
    else return;
    event.preventDefault();
  }

  #move(figure, direction) {
    const next = neighbour(figure, direction);
    if (!next) {
      const detail = {
        down: direction[1],
        column: figure.dataset.column,
        wasPlaying: this.isPlaying,
      };
      if (detail.down) this.#container.dispatchEvent(new CustomEvent("pastend", { detail }));
      return;
    }
    if (this.#playing && audioOf(next)) {
      const isSameSample = rowOf(next) === rowOf(this.#playing);
      this.#play(next, isSameSample ? audioOf(this.#playing).currentTime : 0);
    }
    if (this.#enlarged && !audioOf(next)) this.#enlarge(next);
    next.focus({ preventScroll: true });
    if (!this.#enlarged) next.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  #toggle(figure) {
    if (!audioOf(figure)) this.#enlarge(figure === this.#enlarged ? null : figure);
    else if (figure === this.#playing) this.pause();
    else this.#play(figure);
  }

  /** Play from where it was paused, or from some second. A clip that is shorter starts over. */
  #play(figure, seconds) {
    const audio = audioOf(figure);
    this.#turnTo(figure);
    if (seconds !== undefined) audio.currentTime = seconds < figure.dataset.seconds ? seconds : 0;
    audio.play().catch(() => {}); // a pause has come first, or the event "error" tells
  }

  /** Only one clip has a playhead. Any other starts from its beginning. */
  #turnTo(figure) {
    if (this.#begun && this.#begun !== figure) {
      audioOf(this.#begun).pause();
      audioOf(this.#begun).currentTime = 0;
      this.#begun.style.removeProperty("--played");
    }
    this.#begun = this.#playing = figure;
  }

  #began(figure) {
    if (audioOf(figure).paused) return;
    this.#turnTo(figure);
    figure.dataset.playing = "";
    for (const other of rowOf(figure).querySelectorAll("audio")) other.preload = "auto";
    const draw = () => {
      if (figure !== this.#playing) return;
      figure.style.setProperty("--played", audioOf(figure).currentTime / figure.dataset.seconds);
      requestAnimationFrame(draw);
    };
    draw();
  }

  #stopped(figure) {
    const audio = audioOf(figure);
    if (!audio?.paused && !audio?.error) return;
    if (figure === this.#playing) this.#playing = null;
    delete figure.dataset.playing;
    if (audio.ended) figure.style.removeProperty("--played");
  }

  /** Show an image at the table's width, below its row. */
  #enlarge(figure) {
    this.#container.querySelector(".enlarged")?.remove();
    const image = figure?.querySelector("img")?.cloneNode();
    this.#enlarged = image ? figure : null;
    if (!image) return;
    image.src ||= image.dataset.src;
    const line = rowOf(figure).insertRow(figure.closest("tr").sectionRowIndex + 1);
    const cell = line.insertCell();
    line.className = "enlarged";
    cell.colSpan = rowOf(figure).rows[0].cells[0].colSpan;
    cell.append(figure.ariaLabel, image);
    // A whole factor keeps each pixel square and sharp. Only what has to shrink is smoothed.
    const [width, height] = ["width", "height"].map((side) => Number(image.getAttribute(side)));
    const room = [(cell.clientWidth - 16) / width, (0.8 * window.innerHeight) / height];
    const factor = Math.min(room[0], Math.max(Math.floor(Math.min(...room)), 1));
    image.style.width = `${factor * width}px`;
    image.style.imageRendering = factor >= 1 ? "pixelated" : "auto";
    image.onclick = () => this.#enlarge(null);
    line.scrollIntoView({ block: "nearest" });
  }
}
