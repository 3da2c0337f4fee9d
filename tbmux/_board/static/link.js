// The user's place, in the address of TensorBoard's page, so that the address can be sent:
//
//   /#ranks&ranksView=RUN.SETTINGS.VIEW
//
// TensorBoard keeps its own tab and settings there too. It leaves keys alone that it does not know,
// and so does this module. The view comes last, so that a link which is cut off anywhere lacks it.

const KEY = "ranksView=";

/** TensorBoard's window. This page is a frame in it, from the same origin. */
const board = window.parent;

const entries = () => board.location.hash.slice(1).split("&");
const isOurs = (entry) => entry.startsWith(KEY);

/** Escape as URLs do, but with ~ for %: half an escape would stop TensorBoard's whole page. */
function escaped(text) {
  const code = (byte) => `~${byte.toString(16).padStart(2, "0")}`;
  return text.replace(/[^\w-]+/g, (odd) => [...new TextEncoder().encode(odd)].map(code).join(""));
}

const unescaped = (text) => decodeURIComponent(text.replaceAll("~", "%"));

/** Return our part of the address, as it is spelled, or "". */
export function linkText() {
  return entries().findLast(isOurs) ?? "";
}

/** Return the {run, view, settings} in the address, or null if they are mangled. */
export function readLink() {
  try {
    const parts = decodeURIComponent(linkText().slice(KEY.length)).split(".");
    const [run, json, view] = parts.map(unescaped);
    const settings = JSON.parse(json || "{}");
    const isWhole = run && view && Object.getPrototypeOf(settings) === Object.prototype;
    return isWhole ? { run, view, settings } : null;
  } catch {
    return null;
  }
}

/** Put a place in the address. That makes no entry in the browser's history. */
export function writeLink({ run, view, settings }) {
  const chosen = Object.entries(settings).filter(([, value]) => (value ?? null) !== null);
  const json = chosen.length ? JSON.stringify(Object.fromEntries(chosen)) : "";
  const own = KEY + [run, json, view].map(escaped).join(".");
  const url = new URL(board.location.href);
  url.hash = [...entries().filter((entry) => !isOurs(entry)), own].join("&");
  if (url.href !== board.location.href) board.history.replaceState(board.history.state, "", url);
}

/** Call a function when a link is pasted, or the user goes back or forward. */
export function onLink(listener) {
  board.addEventListener("hashchange", listener);
  window.addEventListener("pagehide", () => board.removeEventListener("hashchange", listener));
}
