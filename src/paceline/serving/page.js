"use strict";
const form = document.querySelector("form");
const heads = JSON.parse(form.dataset.heads);

// Children that are strings become text nodes, so no label is ever parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function valueOf(field) {
  if (field.type === "number") return field.valueAsNumber;
  if (field.type !== "file") return field.value;
  if (!field.files.length) return null;
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(field.files[0]);
  });
}

function headCard(head, row) {
  const value = row[`${head}_predicted`];
  const shown = typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value;
  const card = element("div", {}, element("h2", {}, head), element("p", { className: "value" }, `${shown ?? ""}` || "none"));
  for (let rank = 1; `${head}_top_${rank}` in row; rank++) {
    const chance = row[`${head}_top_${rank}_confidence`];
    const label = element("span", {}, `${row[`${head}_top_${rank}`]}`);
    const share = element("small", {}, `${(100 * chance).toFixed(1)}%`);
    card.append(element("div", { className: "rank" }, label, element("progress", { value: chance }), share));
  }
  return card;
}

async function ask() {
  const fields = [...form.querySelectorAll("[data-field]")];
  const values = Object.fromEntries(await Promise.all(fields.map(async (f) => [f.dataset.field, await valueOf(f)])));
  const response = await fetch(heads.length ? "predict" : "generate", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(heads.length ? { rows: [values], top_k: 3 } : values),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  if (heads.length) return heads.map((head) => headCard(head, answer.predictions[0]));
  return [element("p", { className: "prose" }, element("b", {}, answer.prompt), answer.text)];
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  const cards = await ask().catch((error) => [element("p", { className: "error" }, error.message)]);
  document.querySelector("#answer").replaceChildren(...cards);
  button.disabled = false;
});
