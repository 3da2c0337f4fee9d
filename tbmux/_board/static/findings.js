// The findings of the Scalars view. They take seconds in a large job, so they are asked for once
// the map is drawn and the user pauses.

const PAUSE_MILLISECONDS = 200;
const LONGER_PAUSE_MILLISECONDS = 1000; // if the tag has been judged before
const RETRY_MILLISECONDS = 2000;

export class Findings {
  /** A list of {tag, ranks}. */
  oddTags = [];
  /** Why the last request has failed, if it has. */
  failure = null;
  #screen;
  #onanswer;
  #byTag = new Map();
  #question = null;
  #timer;
  #isAsking = false;
  #isClosed = false;

  constructor(screen, onanswer) {
    [this.#screen, this.#onanswer] = [screen, onanswer];
  }

  /** Return the latest findings of a tag, or undefined if it has yet to be judged. */
  of(tag) {
    return this.#byTag.get(tag);
  }

  /** Ask about a map soon, and again until the answer is for the run as it is. */
  follow(question, delay = this.of(question.tag) ? LONGER_PAUSE_MILLISECONDS : PAUSE_MILLISECONDS) {
    this.wait();
    if (this.#isClosed) return;
    this.#question = question;
    this.#timer = setTimeout(() => this.#ask(question), delay);
  }

  /** Ask nothing more until the next `follow`. */
  wait() {
    clearTimeout(this.#timer);
    this.#question = null;
  }

  close() {
    this.wait();
    this.#isClosed = true;
  }

  async #ask(question) {
    if (this.#isAsking) return this.follow(question);
    this.#isAsking = true;
    const answer = await this.#screen.ask("findings", question).catch((error) => ({ error }));
    this.#isAsking = false;
    if (this.#isClosed) return;
    this.failure = answer.error?.message;
    this.oddTags = answer.tags ?? this.oddTags;
    this.#byTag.set(question.tag, answer.findings);
    this.#onanswer();
    const isWanted = question === this.#question;
    if (isWanted && !answer.isCurrent) this.follow(question, RETRY_MILLISECONDS);
  }
}
