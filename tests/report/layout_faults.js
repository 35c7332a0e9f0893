// Gives a description of each fault in the layout of the open page.
(() => {
  const faults = [], all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const box = (part) => part.getBoundingClientRect();
  all("details").forEach((part) => (part.open = true));
  for (const part of all("table, pre").filter((part) => box(part).width)) {
    const card = part.closest(".card, .steps");
    if (card.scrollWidth > card.clientWidth) faults.push(`cut off: ${part.innerText.slice(0, 60)}`);
  }
  for (const chart of all("svg")) {
    const name = chart.getAttribute("aria-label"), [x, y] = [".x-title", ".y-title"].map((s) => chart.querySelector(s));
    const figure = chart.closest("figure");
    if (!x.textContent || !y.textContent) faults.push(`no axis title: ${name}`);
    if (all("text.y", chart).some((tick) => box(tick).left < box(y).right - 1)) faults.push(`ticks on the title: ${name}`);
    if (all("text", chart).some((text) => box(text).right > box(figure).right + 1 || box(text).left < box(figure).left - 1))
      faults.push(`text outside: ${name}`);
    if (chart.querySelector("path.guide") && !figure.querySelector(".legend .guide")) faults.push(`no legend: ${name}`);
  }
  const anchors = all("nav a").map((link) => link.hash.slice(1)), sections = all("nav ~ section").map((part) => part.id);
  if (anchors.join() !== sections.join()) faults.push(`contents: ${anchors} for ${sections}`);
  return faults;
})();
