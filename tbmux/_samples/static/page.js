// Filters and sorts the exported page, which has all its rows at hand. In the tab the server does.

export function setUpPage(player) {
  const table = document.querySelector("table");
  const [filter, sort] = ["input", "select"].map((name) => document.querySelector(name));
  const rows = [...table.tBodies];
  const scores = (parent) => [...parent.querySelectorAll(".score")].map((own) => own.dataset);
  const columns = [...table.querySelectorAll("th[data-name]")].map(({ dataset }) => dataset.name);
  const last = columns.length - 1;
  const orders = [null];

  function sortBy({ label, column, since, sign }) {
    const at = (row, wanted) =>
      scores(row).find((own) => own.label === label && own.column === `${wanted}`)?.value;
    const key = (row) => {
      const [value, base] = [at(row, column), since === undefined ? 0 : at(row, since)];
      if (value === undefined || base === undefined) return -Infinity;
      const number = sign * (value - base);
      return Number.isNaN(number) ? Infinity : Math.max(number, -Number.MAX_VALUE);
    };
    const keyed = rows.map((row) => [key(row), row]).sort(([a], [b]) => (a < b) - (a > b));
    table.append(...keyed.map(([, row]) => row));
  }

  for (const label of new Set(scores(table).map((own) => own.label))) {
    const choices = columns.map((name, column) => [last ? `${label} in ${name}` : label, column]);
    if (last) choices.push([`Change in ${label} from ${columns[0]} to ${columns[last]}`, last, 0]);
    for (const [name, column, since] of choices) {
      for (const sign of [1, -1]) {
        sort.add(new Option(`${name}, ${sign > 0 ? "highest" : "lowest"} first`));
        orders.push({ label, column, since, sign });
      }
    }
  }
  sort.onchange = () =>
    sort.selectedIndex ? sortBy(orders[sort.selectedIndex]) : table.append(...rows);

  table.addEventListener("click", ({ target }) => {
    const { label, column } = target.closest(".score")?.dataset ?? {};
    if (!column) return;
    const highest = orders.findIndex((o) => o?.label === label && `${o.column}` === column);
    sort.selectedIndex = highest + (sort.selectedIndex === highest);
    sort.onchange();
    window.scrollTo(0, 0);
  });

  filter.oninput = () => {
    player.pause();
    const wanted = filter.value.trim().toLowerCase();
    const has = (own) => own.textContent.toLowerCase().includes(wanted);
    for (const row of rows) row.hidden = ![...row.querySelectorAll("h2, .words")].some(has);
    const matches = rows.filter((row) => !row.hidden).length;
    document.querySelector("output").value = wanted && `${matches} of ${rows.length} match`;
  };
}
