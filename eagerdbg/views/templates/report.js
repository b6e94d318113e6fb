// The op browser. Text from the trace enters the page only as text nodes and attribute values.
"use strict";

const PAGE_SIZE = 200;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const onPath = new Set(data.path);

function tensorOf(key) {
  const [name, kind, text, bad, counts, values] = data.tensors[key];
  const [type, variable] = data.shared[kind];
  const [holder, slot] = key.split(":").map(Number);
  return { name, type, variable, text, bad, counts, values, producer: slot < 0 ? null : holder };
}

const ops = new Map(
  data.ops.map(([index, name, step, site, inputs, outputs, consumers, totals, forward, element, error]) => {
    const op = { index, name, step, consumers, totals, forward, error, ...data.shared[site] };
    op.inputs = inputs.map(tensorOf);
    op.outputs = outputs.map(tensorOf);
    op.element = element === null ? null : data.shared[element];
    op.bad = Boolean(error) || op.outputs.some((tensor) => tensor.bad);
    op.words = [name, op.type, op.place, op.phase, op.element ?? ""].join(" ").toLowerCase();
    return [index, op];
  }),
);

function make(tag, attributes, ...children) {
  const isSvg = tag === "svg" || tag === "rect";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function link(index, text) {
  if (ops.has(index)) return make("a", { href: `#op-${index}` }, text ?? ops.get(index).name);
  return make("span", {}, text ?? `op ${index}`, make("span", { class: "dim" }, " (not in this page)"));
}

// Tensors

function bars(counts, classes, caption) {
  const top = Math.max(...counts, 1);
  const rects = counts.map((count, x) => {
    const height = count ? Math.max((100 * count) / top, 3) : 0;
    return make("rect", { x, y: 100 - height, width: 0.88, height, class: classes[x] ?? "" });
  });
  const box = { viewBox: `0 0 ${counts.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": caption };
  return make("figure", {}, make("svg", box, rects), make("figcaption", {}, caption));
}

function histogram({ values, counts }) {
  if (!counts) return null;
  const [nan, inf, size, ...signs] = counts;
  const extra = [["nan", nan, "NaN"], ["inf", inf, "infinite"]].filter(([, count]) => count);
  const finite = values?.histogram?.counts ?? signs;
  if (size < 4 || (!values?.histogram && (values || !signs.length))) return null;
  const about = values?.histogram
    ? `${values.histogram.low} to ${values.histogram.high}`
    : `${signs[0]} negative, ${signs[1]} zero, ${signs[2]} positive`;
  return bars(
    [...finite, ...extra.map(([, count]) => count)],
    [...finite.map(() => ""), ...extra.map(([kind]) => kind)],
    [about, ...extra.map(([, count, what]) => `${count} ${what}`)].join(", "),
  );
}

function picture({ values, counts }, longestSide) {
  if (!values?.picture) return null;
  const { url, width, height, caption } = values.picture;
  const zoom = Math.min(longestSide / Math.max(width, height), 22);
  const keys = [counts?.[0] && make("span", { class: "key nan" }, "NaN "), counts?.[1] && make("span", { class: "key inf" }, "infinity ")];
  const size = { width: Math.max(Math.round(width * zoom), 14), height: Math.max(Math.round(height * zoom), 14) };
  const image = make("img", { src: url, alt: `the values: ${caption}`, ...size });
  return make("figure", {}, image, make("figcaption", {}, caption, " ", keys.filter(Boolean)));
}

function tensorView(tensor, { linked, brief }) {
  const name = linked && tensor.producer !== null ? link(tensor.producer, tensor.name) : tensor.name;
  const lines = tensor.values?.lines ?? [];
  const short = lines.length < 3 && lines.every((line) => line.length < 50);
  const listed = lines.length > 0 && (!brief || short || !tensor.values.picture);
  const statistic = (text) => make("span", { class: tensor.bad ? "statistic bad" : "statistic" }, `${text} `);
  return make(
    "div",
    { class: "tensor" },
    make("div", {}, name, tensor.variable && make("span", { class: "dim" }, ` variable ${tensor.variable}`)),
    make("div", {}, `${tensor.type} `, tensor.text.split("  ").map(statistic)),
    listed && make("pre", { tabindex: 0 }, lines.join("\n")),
    make("div", { class: "figures" }, picture(tensor, brief ? 84 : 192), !brief && histogram(tensor)),
  );
}

// The chosen op

function part(title, children, total) {
  const more = total > children.length && make("p", { class: "dim" }, `and ${total - children.length} more`);
  return children.length ? [make("h4", {}, title), ...children, more] : [];
}

function codeView(op) {
  const lines = data.shared[op.code].map(([number, text]) =>
    make(
      "div",
      { class: number === op.line ? "line chosen" : "line" },
      make("span", { class: "number" }, number),
      make("code", {}, text),
    ),
  );
  return op.line === null ? null : make("div", { class: "code" }, make("div", { class: "file" }, op.place), lines);
}

function stackView(op) {
  const frames = data.shared[op.stack].map((frame) => data.shared[frame]);
  const item = ([place, inside, code, mine]) =>
    make("li", { class: mine ? "" : "dim" }, `${place} in ${inside}`, code && make("code", {}, code));
  const own = frames.filter((frame) => frame[3]);
  const whole = make("details", {}, make("summary", {}, `all ${frames.length} frames`), make("ul", {}, frames.map(item)));
  return frames.length ? [make("ul", {}, own.map(item)), ...(own.length < frames.length ? [whole] : [])] : [];
}

function definitions(pairs) {
  const known = pairs.filter(([, value]) => value);
  return make("dl", {}, known.flatMap(([term, value]) => [make("dt", {}, term), make("dd", {}, value)]));
}

function opView(op) {
  const [inputs, outputs, consumers] = op.totals ?? [];
  const onward = data.path[data.path.indexOf(op.index) + 1];
  return [
    make("h3", {}, op.name),
    definitions([
      ["op", `${op.type}, ${op.phase}, step ${op.step}`],
      ["raised", op.error && make("span", { class: "bad" }, op.error)],
      ["input", op.element],
      ["gradient of", op.forward !== null && link(op.forward)],
      ["next on the path", onPath.has(op.index) && onward !== undefined && link(onward)],
    ]),
    codeView(op),
    ...part("Inputs", op.inputs.map((tensor) => tensorView(tensor, { linked: true })), inputs),
    ...part("Outputs", op.outputs.map((tensor) => tensorView(tensor, {})), outputs),
    ...part("Consumers", op.consumers.map((index) => make("div", { class: "consumer" }, link(index))), consumers),
    ...part("Stack", stackView(op)),
    ...part("Details", [definitions([...Object.entries(op.attrs), ["ran on", op.where]])]),
  ].filter(Boolean);
}

let chosen = null;

function choose(index) {
  chosen = index;
  byId("op").replaceChildren(...opView(ops.get(index)));
  byId("op").scrollTop = 0;
  listOps();
}

function revealChosen() {
  const list = document.querySelector(".list");
  const row = list.querySelector("[aria-current]");
  if (row) list.scrollTop += row.getBoundingClientRect().top - list.getBoundingClientRect().top - 120;
}

function followAddress() {
  const index = Number(/^#op-(\d+)$/.exec(location.hash)?.[1]);
  if (!ops.has(index)) return;
  const fromList = byId("rows").contains(document.activeElement);
  choose(index);
  const row = byId("rows").querySelector("[aria-current]");
  if (!fromList) revealChosen();
  (fromList && row ? row.querySelector("a") : byId("op")).focus({ preventScroll: true });
  byId("op").scrollIntoView({ block: "nearest" });
}

// The list

let shown = PAGE_SIZE;

function tests(query) {
  return [...query.matchAll(/layer:"(.*)"|step:(\d+)(?:-(\d+))?|\S+/g)].map(([word, layer, first, last]) => {
    if (layer !== undefined) return (op) => op.layer === layer;
    if (first !== undefined) return (op) => op.step >= Number(first) && op.step <= Number(last ?? first);
    return (op) => op.words.includes(word.toLowerCase());
  });
}

function row(op) {
  const result = op.outputs.find((tensor) => tensor.bad) ?? op.outputs[0];
  const trouble = op.error ? "raised" : result?.counts?.[0] ? "NaN" : result?.counts ? "inf" : "not finite";
  return make(
    "tr",
    op.index === chosen ? { "aria-current": "true" } : {},
    make("td", {}, op.step),
    make("td", {}, link(op.index)),
    make("td", { class: "dim" }, op.place.split("/").pop()),
    make("td", {}, result?.type, op.bad && make("span", { class: "bad" }, ` ${trouble}`)),
  );
}

function listOps() {
  const wanted = tests(byId("search").value);
  if (byId("only-bad").checked) wanted.push((op) => op.bad);
  if (byId("only-path")?.checked) wanted.push((op) => onPath.has(op.index));
  const matches = [...ops.values()].filter((op) => wanted.every((test) => test(op)));
  const position = matches.findIndex((op) => op.index === chosen);
  const start = position < shown ? 0 : position - PAGE_SIZE / 2;
  const listed = matches.slice(start, start + shown);
  byId("rows").replaceChildren(...listed.map(row));
  byId("more").hidden = listed.length === matches.length;
  const [first, last, all] = [start + 1, start + listed.length, matches.length].map((n) => n.toLocaleString("en"));
  const range = listed.length < matches.length ? `${first} to ${last} of ` : "";
  byId("matches").textContent = `${range}${all} op${matches.length === 1 ? "" : "s"}`;
}

function search(query) {
  if (query !== undefined) byId("search").value = query;
  shown = PAGE_SIZE;
  listOps();
}

function searchLayer(event) {
  const layer = event.target.closest("tr")?.dataset.layer;
  const strip = event.target.closest(".strip svg");
  if (!strip && !event.target.closest("a")) return;
  let steps = "";
  if (strip) {
    const columns = JSON.parse(event.currentTarget.dataset.columns);
    const { left, width } = strip.getBoundingClientRect();
    const [first, last] = columns[Math.floor(((event.clientX - left) / width) * columns.length)] ?? columns.at(-1);
    steps = first === last ? ` step:${first}` : ` step:${first}-${last}`;
    byId("ops").scrollIntoView();
  }
  search(`layer:"${layer}"${steps}`);
}

function onKey(event) {
  const line = event.target.closest?.("#rows tr");
  let target = null;
  if (event.key === "/" && event.target !== byId("search")) target = byId("search");
  else if (event.key === "ArrowDown" && event.target === byId("search")) target = byId("rows").querySelector("a");
  else if (event.key === "ArrowDown") target = line?.nextElementSibling?.querySelector("a");
  else if (event.key === "ArrowUp" && line) target = line.previousElementSibling?.querySelector("a") ?? byId("search");
  else if (event.key === "ArrowRight" && line) target = byId("op");
  else if (event.key === "ArrowLeft" && event.target === byId("op")) target = byId("rows").querySelector("[aria-current] a");
  if (!target || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  target.focus();
}

function showEvidence(box) {
  const origin = ops.get(Number(box.dataset.op));
  const views = (tensors, linked) =>
    make("div", { class: "tensors" }, tensors.slice(0, 3).map((tensor) => tensorView(tensor, { linked, brief: true })));
  if (origin.inputs.length) box.append(make("h4", {}, "The op was given"), views(origin.inputs, true));
  if (origin.outputs.length) box.append(make("h4", {}, "It gave"), views(origin.outputs, false));
  choose(origin.index);
  revealChosen();
}

for (const control of document.querySelectorAll(".controls input")) control.addEventListener("input", () => search());
byId("more").addEventListener("click", () => {
  shown *= 2;
  listOps();
});
document.querySelector(".layers tbody")?.addEventListener("click", searchLayer);
document.addEventListener("keydown", onKey);
// A link to the op that is chosen already changes no address.
document.addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && followAddress());
window.addEventListener("hashchange", followAddress);
listOps();
if (byId("evidence")) showEvidence(byId("evidence"));
followAddress();
