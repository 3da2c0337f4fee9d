// The user's place: the run, the view, and each view's settings. It lasts as long as the
// browser's tab does.

const KEY = `tbmux:${location.pathname}`;

export const state = {
  run: null,
  view: "overview",
  overview: {},
  scalars: {},
  machines: {},
  profile: {},
  samples: {},
  logs: {},
  ...JSON.parse(sessionStorage.getItem(KEY)),
};

export function save() {
  sessionStorage.setItem(KEY, JSON.stringify(state));
}

/** Another run has other steps and ranks, but most likely the same tags. */
export function pickRun(run) {
  if (run === state.run) return;
  const { scalars } = state;
  Object.assign(state, { run, overview: {}, machines: {}, profile: {}, logs: {} });
  state.scalars = { tag: scalars.tag };
  state.samples = {};
}
