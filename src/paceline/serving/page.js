"use strict";
const form = document.querySelector("form");
const model = JSON.parse(form.dataset.form);
const answer = document.querySelector("#answer");
const fields = [...form.querySelectorAll("[data-field]")];
const [ask, stop, example, madeUp, progress] = ["ask", "stop", "example", "made-up", "status"].map((id) => document.getElementById(id));
const isWriter = !model.forecast && !model.heads.length;
const SLOW_SECONDS = 5;
const LONGEST_SIDE = 1024;
const UNSCALED_BYTES = Math.min(1e6, model.body_bytes / 2 / fields.length);
const UNREACHABLE = "The server cannot be reached. Check that it is still running, and try again.";
// For each image's field, a promise of what to send.
const images = new Map();
let asking = null;
let ticking = null;

// Its message is meant for the person. `remarks` are each about one field.
class Trouble extends Error {
  constructor(message, remarks = []) {
    super(message);
    this.remarks = remarks;
  }
}

// Children that are strings become text nodes, so no label is ever parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const paragraph = (className, ...children) => element("p", { className }, ...children);
const beside = (field, selector) => field.parentElement.querySelector(selector);
const pathOf = (field) => (model.heads.length ? "rows[0]." : "") + field.dataset.field;
const percent = (probability) => `${(100 * probability).toFixed(1)}%`;
const figure = (value) => value.toLocaleString("en", Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });

// Gives the remarks that are about no field.
function mark(remarks, className) {
  return remarks.filter(({ field: path, message }) => {
    const field = fields.find((entry) => pathOf(entry) === path);
    if (!field) return true;
    beside(field, ".remarks").append(paragraph(className, message));
    if (className === "error") field.setAttribute("aria-invalid", "true");
    return false;
  });
}

function unmark(field) {
  beside(field, ".remarks").replaceChildren();
  field.removeAttribute("aria-invalid");
}

function forgetAnswer() {
  asking?.abort();
  asking = null;
  answer.replaceChildren();
  setBusy(false);
}

const reveal = (part) => part.scrollIntoView({ block: "nearest" });

function setBusy(isBusy) {
  // A button that is disabled or hidden loses the focus, so the other one takes it.
  const [leaving, coming] = isBusy ? [ask, stop] : [stop, ask];
  const hadFocus = document.activeElement === leaving;
  ask.disabled = isBusy;
  stop.hidden = !isBusy;
  if (hadFocus) coming.focus({ preventScroll: true });
  clearInterval(ticking);
  progress.hidden = true;
  let seconds = 0;
  if (isBusy) ticking = setInterval(() => showWaiting(++seconds), 1000);
}

function showWaiting(seconds) {
  progress.hidden = answer.hasChildNodes();
  progress.textContent = seconds < SLOW_SECONDS ? "Waiting for the server…" : `The server has not answered for ${seconds} seconds. Wait, or press Stop and check that it is running.`;
  if (!progress.hidden && [1, SLOW_SECONDS].includes(seconds)) reveal(progress);
}

// Images

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Trouble("This file cannot be read. Choose it again."));
    reader.readAsDataURL(file);
  });
}

// A model sees far fewer pixels than a camera makes. A format that the browser lacks is left to the server.
async function readPicture(file) {
  if (!file.size) throw new Trouble("This file is empty. Choose an image.");
  const bitmap = file.size > UNSCALED_BYTES && (await createImageBitmap(file).catch(() => null));
  if (!bitmap) {
    if (file.size > 0.7 * model.body_bytes) throw new Trouble("This file is too large, and is no image that can be scaled down here. Choose a JPEG or a PNG.");
    return dataUrl(file);
  }
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = element("canvas", { width, height });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}

async function setPicture(field, reading) {
  images.set(field, reading);
  beside(field, ".preview").replaceChildren();
  const src = await reading?.catch(() => null);
  if (!src || images.get(field) !== reading) return;
  const image = element("img", { src, alt: "The chosen image", onerror: () => image.remove() });
  beside(field, ".preview").replaceChildren(image);
}

// Asking

// After Back, a browser restores the chosen file without an event.
function restorePicture(field) {
  if (!images.has(field) && field.files.length) setPicture(field, readPicture(field.files[0]));
}

async function valueOf(field) {
  if (field.type === "file") {
    restorePicture(field);
    return (await images.get(field)) ?? null;
  }
  if (field.type !== "number") return field.value;
  if (!field.validity.valid) throw new Trouble(`Give ${field.dataset.wanted}.`);
  return field.value === "" ? null : field.valueAsNumber;
}

async function readFields() {
  const read = await Promise.allSettled(fields.map(valueOf));
  const wrong = read.flatMap((entry, i) => (entry.reason ? [{ field: pathOf(fields[i]), message: entry.reason.message }] : []));
  if (wrong.length) throw new Trouble("", wrong);
  return Object.fromEntries(read.map((entry, i) => [fields[i].dataset.field, entry.value]));
}

async function post(route, body, signal) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  const response = await fetch(route, options).catch(() => Promise.reject(new Trouble(UNREACHABLE)));
  if (response.ok) return response;
  // A proxy's own error is no JSON.
  const refusal = await response.json().catch(() => null);
  if (refusal?.errors) throw new Trouble("", refusal.errors);
  if (typeof refusal?.error !== "string" || response.status >= 500) {
    throw new Trouble(`The server could not answer (error ${response.status}). Try again in a moment.`);
  }
  const cause = refusal.error.slice(refusal.field ? refusal.field.length + 2 : 0);
  throw new Trouble("", [{ field: refusal.field, message: cause.replace(/^./, (first) => first.toUpperCase()) }]);
}

function showTrouble(error) {
  const isOurs = error instanceof Trouble;
  const others = mark(error.remarks ?? [], "error").map((entry) => entry.message);
  const wrong = form.querySelectorAll("[aria-invalid]");
  const marked = wrong.length ? [`Fix the ${wrong.length > 1 ? `${wrong.length} fields` : "field"} marked above.`] : [];
  const message = isOurs ? error.message : "The connection broke before the answer was whole. Try again.";
  answer.append(paragraph("error", [message, ...others, ...marked].filter(Boolean).join(" ")));
  wrong[0]?.focus({ preventScroll: true });
  reveal(answer);
  if (wrong.length) [wrong[0], beside(wrong[0], ".remarks")].forEach(reveal);
}

// Predictions

function ranks(head, row) {
  const chosen = row[`${head.name}_predicted`];
  const listed = [];
  for (let rank = 1; `${head.name}_top_${rank}` in row; rank++) {
    listed.push([row[`${head.name}_top_${rank}`], row[`${head.name}_top_${rank}_confidence`]]);
  }
  const isOverruled = head.has_one_class && listed.length && chosen !== null && listed[0][0] !== chosen;
  const shown = isOverruled ? [[chosen, row[`${head.name}_confidence`]], ...listed.filter(([label]) => label !== chosen)] : listed;
  const bars = shown.map(([label, probability]) =>
    element(
      "div",
      { className: !head.has_one_class || label === chosen ? "rank chosen" : "rank" },
      element("span", {}, `${label}`),
      element("progress", { value: probability }),
      element("small", {}, percent(probability)),
    ),
  );
  return isOverruled ? [...bars, paragraph("note", `"${listed[0][0]}" is likelier on its own, but ${head.overruled_by}.`)] : bars;
}

// A reason such as `age=61 (+0.42 yes)` has its effect in log-odds, or else in the target's units.
function inWords(reason) {
  const [, cause, size, label] = reason.match(/^(.*) \(([+-][\d.,e+-]+)(?: (.*))?\)$/s) ?? [];
  if (!cause) return reason;
  const effect = Number(size.replaceAll(",", ""));
  if (!label) return `${cause} ${effect > 0 ? "raises" : "lowers"} it by ${figure(Math.abs(effect))}.`;
  const factor = Math.exp(effect);
  const change = factor >= 2 ? `to ${Number(factor.toPrecision(2))} times as high` : `by ${Math.min(99, Math.round(100 * Math.abs(factor - 1)))}%`;
  return `${cause} makes "${label}" ${effect > 0 ? "more" : "less"} likely: its odds ${effect > 0 ? "rise" : "fall"} ${change}.`;
}

function reasons(title, text, reword = (part) => part) {
  const items = (text ?? "").split(" | ").filter(Boolean).map((part) => element("li", {}, reword(part)));
  return items.length ? [element("h3", {}, title), element("ul", {}, ...items)] : [];
}

function highlighted(text, spans) {
  const characters = [...text]; // offsets count code points
  const pieces = spans.flatMap(({ start, text, label, confidence }, i) => [
    characters.slice(spans[i - 1]?.end ?? 0, start).join(""),
    element("mark", {}, text, element("small", {}, `${label} ${percent(confidence)}`)),
  ]);
  const rest = characters.slice(spans.at(-1)?.end ?? 0).join("");
  return [element("p", { className: "prose" }, ...pieces, rest), ...(spans.length ? [] : [paragraph("note", "Nothing was found.")])];
}

function headCard(head, row) {
  const [value, low, high, why] = ["predicted", "low", "high", "reasons"].map((part) => row[`${head.name}_${part}`]);
  if (Array.isArray(value)) return element("div", {}, element("h2", {}, head.name), ...highlighted(`${row[head.source] ?? ""}`, value));
  const shown = typeof value === "number" && !head.has_one_class ? figure(value) : `${value ?? "Not sure enough to answer"}` || "none";
  const bounded = head.has_interval && low !== null && high !== null;
  const interval = bounded ? [paragraph("interval", `Between ${figure(low)} and ${figure(high)}, ${10 * model.asked.interval} times in 10.`)] : [];
  const title = "What moved it most, compared with a usual value";
  return element("div", {}, element("h2", {}, head.name), paragraph("value", shown), ...interval, ...ranks(head, row), ...reasons(title, why, inWords));
}

async function predict(values, signal) {
  const reply = await (await post("predict", { rows: [values], check: true, ...model.asked }, signal)).json();
  signal.throwIfAborted();
  const row = reply.predictions[0];
  mark(reply.warnings, "warning");
  const noted = fields.filter((field) => beside(field, ".warning")).map((field) => field.dataset.field);
  const names = noted.length > 3 ? `${noted.length} fields` : noted.join(" and ");
  const caution = noted.length ? [paragraph("warning", `This answer may be less reliable: see the notes on ${names} above.`)] : [];
  const weighed = Object.entries(model.weighed).flatMap(([column, title]) => reasons(title, row[column]));
  answer.replaceChildren(...caution, ...model.heads.map((head) => headCard(head, row)), ...(weighed.length ? [element("div", {}, ...weighed)] : []));
  reveal(answer);
}

// Forecasts

const SHOWN_STEPS = 200;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

// The server lays a chart out as the report does.
function chartCard(chart) {
  const grid = chart.y_ticks.flatMap(([y, label]) => [shape("path", { class: "grid", d: `M62,${y}H326` }), shape("text", { class: "y", x: 56, y }, label)]);
  const dates = chart.x_ticks.map(([x, label]) => shape("text", { x, y: 196 }, label));
  const lines = chart.paths.map(([classes, d]) => shape("path", { class: classes, d }));
  const titles = [shape("text", { class: "x-title", x: 194, y: 215 }, chart.x_title), shape("text", { class: "y-title", transform: "rotate(-90)", x: -95, y: 10 }, chart.y_title)];
  const drawing = shape("svg", { viewBox: "0 0 340 220", role: "img", "aria-label": chart.title }, ...grid, ...dates, ...titles, ...lines);
  return element("figure", {}, element("h2", {}, chart.title), drawing);
}

async function forecast(values, signal) {
  const { predictions, warnings, charts } = await (await post("forecast", { ...values, interval: 0.9, charts: true }, signal)).json();
  signal.throwIfAborted();
  const names = Object.keys(predictions[0]);
  const shown = (row) => names.map((name, i) => (i >= names.length - 3 && row[name] !== null ? figure(row[name]) : `${row[name] ?? ""}`));
  const breakable = (text) => text.split(/(?<=_)/).flatMap((part) => [part, element("wbr", {})]);
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...breakable(cell))));
  const table = element("table", {}, line("th", names), ...predictions.slice(0, SHOWN_STEPS).map((row) => line("td", shown(row))));
  const rest = predictions.length > SHOWN_STEPS ? ` The table has the first ${SHOWN_STEPS} of ${figure(predictions.length)} rows.` : "";
  const note = paragraph("note", `The true value should lie in the band 9 times in 10.${rest}`);
  const plots = element("div", { className: "plots" }, ...charts.map(chartCard));
  answer.replaceChildren(...warnings.map(({ message }) => paragraph("warning", message)), plots, element("div", { className: "steps" }, note, table));
  reveal(answer);
}

for (const picker of form.querySelectorAll("[data-fills]")) {
  picker.addEventListener("change", async () => {
    const field = fields.find((entry) => entry.dataset.field === picker.dataset.fills);
    field.value = (await picker.files[0]?.text()) ?? "";
    field.dispatchEvent(new Event("input"));
  });
}

// Writing

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part; !(part = await reader.read()).done; ) {
    const lines = (unread + part.value).split("\n");
    unread = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function write(values, signal) {
  const seed = values.seed ?? Math.floor(Math.random() * 1e6);
  const text = paragraph("prose", element("b", {}, values.prompt));
  const card = element("div", {}, text, paragraph("note", `Seed ${seed}`));
  for await (const event of events(await post("generate", { ...values, seed, stream: true }, signal))) {
    signal.throwIfAborted();
    mark(event.warnings ?? [], "warning");
    text.append(event.text);
    if (!card.isConnected) {
      answer.append(card);
      reveal(card);
    }
    if (event.done) reveal(card);
    if (event.done) return;
  }
  throw new Error("cut short");
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  forgetAnswer();
  fields.forEach(unmark);
  const request = (asking = new AbortController());
  setBusy(true);
  try {
    await (model.forecast ? forecast : isWriter ? write : predict)(await readFields(), request.signal);
  } catch (error) {
    if (!request.signal.aborted) showTrouble(error);
  }
  if (asking === request) setBusy(false);
});

// An answer belongs to the input that it was given for. A written text shows its own prompt and seed, and stays.
for (const field of fields) {
  field.addEventListener(field.type === "file" ? "change" : "input", () => {
    if (!isWriter || answer.querySelector(".error")) forgetAnswer();
    madeUp.hidden = true;
    unmark(field);
    if (field.type === "file") setPicture(field, field.files.length ? readPicture(field.files[0]) : null);
  });
}

addEventListener("pageshow", () => fields.filter((field) => field.type === "file").forEach(restorePicture));

stop.addEventListener("click", () => asking.abort());

example?.addEventListener("click", () => {
  for (const field of fields.filter((entry) => Object.hasOwn(model.example, entry.dataset.field))) {
    const value = model.example[field.dataset.field];
    field.value = field.type === "file" ? "" : (value ?? "");
    if (field.type === "file") setPicture(field, Promise.resolve(value));
  }
  madeUp.hidden = isWriter;
  form.requestSubmit();
});
