// The plugin's routes. Their URLs are relative, so they hold under any --path_prefix.

/** Parameters that are null or undefined are left to the server's defaults. */
export function urlOf(route, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? null) !== null);
  return `api/${route}?${new URLSearchParams(given)}`;
}

/** Return a route's answer, or throw an error that can be shown to the user. */
export async function ask(route, parameters) {
  const response = await fetch(urlOf(route, parameters)).catch(() => {
    throw new Error("TensorBoard does not answer. This page keeps trying.");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `TensorBoard answered with status ${response.status}.`);
}
