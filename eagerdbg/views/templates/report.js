// The op browser and the layer map. Text from the trace enters the page only as text nodes and attribute values.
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
    const results = op.outputs.flatMap((tensor, slot) => [`${name}:${slot}`, tensor.name, tensor.variable]);
    op.words = [name, op.type, op.place, op.phase, op.element, ...results].join(" ").toLowerCase();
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

// A name that is too long for its line breaks after a scope.
const breakable = (name) => name.split(/(?<=\/)/).flatMap((piece) => [piece, make("wbr", {})]);

function link(index, text) {
  if (ops.has(index)) return make("a", { href: `#op-${index}` }, breakable(text ?? ops.get(index).name));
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
  return op.line === null ? null : make("div", { class: "code" }, make("div", { class: "file" }, breakable(op.place)), lines);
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
    make("h3", {}, breakable(op.name)),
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

const invitation = [...byId("op").children];
let chosen = null;

function choose(index) {
  chosen = index;
  byId("op").replaceChildren(...(index === null ? invitation : opView(ops.get(index))));
  byId("op").scrollTop = 0;
  includeChosen();
  listOps();
}

function revealChosen() {
  const list = document.querySelector(".list");
  const row = list.querySelector("[aria-current]");
  if (row) list.scrollTop += row.getBoundingClientRect().top - list.getBoundingClientRect().top - 120;
}

function showOp(index) {
  const fromList = byId("rows").contains(document.activeElement);
  choose(index);
  const row = byId("rows").querySelector("[aria-current]");
  if (!fromList) revealChosen();
  (fromList && row ? row.querySelector("a") : byId("op")).focus({ preventScroll: true });
  byId("op").scrollIntoView({ block: "nearest" });
}

// The address has the chosen op and the filters, as in #op-12?search=relu&bad=1, so that it opens the same view
// anywhere. Each entry of the history keeps them too, as one for a section, such as #layers, has no place for them.

function currentFilters() {
  return { query: byId("search").value, onlyBad: byId("only-bad").checked, onlyPath: Boolean(byId("only-path")?.checked) };
}

function setFilters({ query = "", onlyBad = false, onlyPath = false, note = "" }) {
  const before = address(null);
  byId("search").value = query;
  byId("only-bad").checked = onlyBad;
  if (byId("only-path")) byId("only-path").checked = onlyPath;
  remark = note;
  if (address(null) !== before) findMatches();
}

function address(index) {
  const { query, onlyBad, onlyPath } = currentFilters();
  const fields = new URLSearchParams();
  if (query) fields.set("search", query);
  if (onlyBad) fields.set("bad", 1);
  if (onlyPath) fields.set("path", 1);
  const place = index === null ? "#ops" : `#op-${index}`;
  return String(fields) ? `${place}?${fields}` : place;
}

function remember(url) {
  history.replaceState({ ...currentFilters(), note: remark, chosen }, "", url);
}

function followAddress() {
  const [place, number, filters] = /^#op(?:s|-(\d+))(?:\?(.*))?$/.exec(location.hash) ?? [];
  const op = ops.get(Number(number));
  if (filters !== undefined) {
    const fields = new URLSearchParams(filters);
    setFilters({ query: fields.get("search") ?? "", onlyBad: fields.has("bad"), onlyPath: fields.has("path") });
  } else if (op && !matches.includes(op)) {
    setFilters({});
  }
  if (op) {
    showOp(op.index);
  } else if (place) {
    if (number) remark = `(op ${number} is not in this page)`;
    listOps();
    byId("ops").scrollIntoView();
  }
  remember(place && address(op ? op.index : null));
}

function followHistory() {
  if (!history.state) return followAddress();
  setFilters(history.state);
  choose(ops.has(history.state.chosen) ? history.state.chosen : null);
  revealChosen();
}

// The search

const TERM = /(?<key>step|layer)\s*[:=]\s*(?<value>\d+\s*(?:-|\.\.)\s*\d+(?!\S)|(["']).*?(?:\3(?!\S)|$)|\S*)|step\s+(?<steps>\d+(?:-\d+)?)(?!\S)|".*?(?:"(?!\S)|$)|\S+/gi;
const layerNames = [...new Set([...ops.values()].map((op) => op.layer))];
const unquoted = (text) => text.replace(/^["']|["']$/g, "");

function stepTerm(value) {
  const [, first, last] = /^(\d+)\s*(?:(?:-|\.\.)\s*(\d*))?$/.exec(value) ?? [];
  if (first === undefined) return { test: () => false, advice: "Write step:3, or step:3-9." };
  const end = last === "" ? Infinity : Number(last ?? first);
  return { test: (op) => op.step >= Number(first) && op.step <= end, advice: "Steps count from 0." };
}

// A layer has the ops of the layers inside it. The start of its name can be left out, and then the end.
function layerTerm(value) {
  const name = value.replace(/\/$/, "");
  const lower = name.toLowerCase();
  const rules = [
    (layer) => `${layer}/`.startsWith(`${name}/`),
    (layer) => `/${layer}/`.toLowerCase().includes(`/${lower}/`),
    (layer) => layer.toLowerCase().includes(lower),
  ];
  const meant = new Set(rules.map((rule) => layerNames.filter(rule)).find((names) => names.length));
  return { test: (op) => meant.has(op.layer), advice: "“Layers by step” has the names of the layers." };
}

function wordTerm(word) {
  const lower = word.toLowerCase();
  const advice = /^[a-z]+[:=]/.test(lower) ? "Only step: and layer: are keys. Write anything else as a plain word." : "";
  return { test: (op) => op.words.includes(lower), advice };
}

function terms(query) {
  return [...query.matchAll(TERM)].map(({ 0: text, groups: { key, value, steps } }) => {
    if (steps !== undefined) return { text, ...stepTerm(steps) };
    if (key === undefined) return { text, ...wordTerm(unquoted(text)) };
    return { text, ...(key.toLowerCase() === "step" ? stepTerm : layerTerm)(unquoted(value)) };
  });
}

const passes = (wanted, op) => wanted.every((term) => term.test(op));

function currentTerms() {
  const { query, onlyBad, onlyPath } = currentFilters();
  const wanted = terms(query);
  if (onlyBad) wanted.push({ text: "went wrong", test: (op) => op.bad, advice: "" });
  if (onlyPath) wanted.push({ text: "on the path", test: (op) => onPath.has(op.index), advice: "" });
  return wanted;
}

function whyNoMatch() {
  const counted = currentTerms().map((term) => ({ ...term, count: [...ops.values()].filter(term.test).length }));
  const unmet = counted.find((term) => !term.count);
  if (unmet) return `No op matches “${unmet.text}”. ${unmet.advice}`;
  const counts = counted.map((term) => `“${term.text}” has ${term.count.toLocaleString("en")}`);
  return counts.length ? `No op matches all of these: ${counts.join(", ")}.` : "";
}

// The list

let matches = [];
// The part of the matches that has rows.
let listed = { start: 0, end: 0 };
// Follows the count of the matches.
let remark = "";

function findMatches() {
  const wanted = currentTerms();
  matches = [...ops.values()].filter((op) => passes(wanted, op));
  listed = { start: 0, end: Math.min(PAGE_SIZE, matches.length) };
}

function includeChosen() {
  const position = matches.findIndex((op) => op.index === chosen);
  if (position < 0 || (position >= listed.start && position < listed.end)) return;
  const start = Math.max(position - PAGE_SIZE / 2, 0);
  listed = { start, end: Math.min(start + PAGE_SIZE, matches.length) };
}

function row(op) {
  const result = op.outputs.find((tensor) => tensor.bad) ?? op.outputs[0];
  const trouble = op.error ? "raised" : result?.counts?.[0] ? "NaN" : result?.counts ? "inf" : "not finite";
  return make(
    "tr",
    op.index === chosen ? { "aria-current": "true" } : {},
    make("td", {}, op.step),
    make("td", {}, make("a", { href: address(op.index) }, breakable(op.name))),
    make("td", { class: "dim" }, op.place.split("/").pop()),
    make("td", {}, result?.type, op.bad && make("span", { class: "bad" }, ` ${trouble}`)),
  );
}

function listOps() {
  const { start, end } = listed;
  const isWhole = end - start === matches.length;
  byId("rows").replaceChildren(...matches.slice(start, end).map(row));
  byId("earlier").hidden = start === 0;
  byId("more").hidden = isWhole;
  const [first, last, all] = [start + 1, end, matches.length].map((n) => n.toLocaleString("en"));
  const range = isWhole ? "" : `${first} to ${last} of `;
  const elsewhere = !matches.length && byId("summarized") ? "among those that this page has" : "";
  byId("matches").textContent = `${range}${all} op${matches.length === 1 ? "" : "s"} ${remark || elsewhere}`.trim();
  byId("hint").textContent = matches.length ? "" : whyNoMatch();
}

// Each of these two adds rows, and puts the focus on the nearest of them.

function showLater() {
  const before = listed.end - listed.start;
  listed.end = Math.min(listed.end + Math.max(before, PAGE_SIZE), matches.length);
  listOps();
  byId("rows").children[before].querySelector("a").focus();
}

function showEarlier() {
  const added = Math.min(Math.max(listed.end - listed.start, PAGE_SIZE), listed.start);
  listed.start -= added;
  listOps();
  byId("rows").children[added - 1].querySelector("a").focus();
}

function onFilter() {
  remark = "";
  findMatches();
  listOps();
  document.querySelector(".list").scrollTop = 0;
  remember(address(chosen));
}

// The layer map

const layerRows = [...document.querySelectorAll(".layers tbody tr")];
const columns = JSON.parse(document.querySelector(".layers tbody")?.dataset.columns ?? "[]");
const stepsOf = ([first, last]) => (first === last ? `${first}` : `${first}-${last}`);
const STATES = { finite: "finite", nan: "NaN", inf: "infinity", raised: "raised" };
// The column that the arrow keys have reached.
let cursor = 0;

function columnAt(svg, x) {
  const { left, width } = svg.getBoundingClientRect();
  return Math.max(0, Math.min(Math.floor(((x - left) / width) * columns.length), columns.length - 1));
}

function listLayer(line, column) {
  const layer = `layer:"${line.dataset.layer}"`;
  const steps = column === null ? null : stepsOf(columns[column]);
  const query = steps === null ? layer : `${layer} step:${steps}`;
  const wanted = terms(query);
  const isEmpty = steps !== null && ![...ops.values()].some((op) => passes(wanted, op));
  history.pushState(null, "", "#ops");
  setFilters(isEmpty ? { query: layer, note: `from other steps: the page has none of this layer in step ${steps}` } : { query });
  listOps();
  remember(address(null));
  byId("ops").scrollIntoView();
  byId("search").focus({ preventScroll: true });
}

function readout(line, column) {
  const [first, last] = columns[column];
  const strip = line.querySelector(".strip");
  const phases = strip.dataset.phases.split(" ");
  const number = (rect, name) => Number(rect.getAttribute(name));
  const states = [...strip.querySelectorAll("rect")]
    .filter((rect) => column >= number(rect, "x") && column < number(rect, "x") + number(rect, "width"))
    .map((rect) => `${phases[number(rect, "y")]} ${STATES[rect.getAttribute("class")]}`);
  const values = [...line.querySelectorAll(".curve")].flatMap(({ dataset }) =>
    Object.entries(JSON.parse(dataset.values))
      .filter(([step]) => step >= first && step <= last)
      .map(([step, text]) => `${dataset.what} ${text}${first === last ? "" : ` in step ${step}`}`),
  );
  const when = String(first) === line.parentElement.dataset.after ? `after step ${first - 1}` : `step ${stepsOf(columns[column])}`;
  return [line.dataset.layer, `${when}: ${states.join(", ") || "did not run"}`, ...values].join("\n");
}

function showReadout(svg, column) {
  const box = byId("readout");
  const { left, width, bottom } = svg.getBoundingClientRect();
  box.textContent = readout(svg.closest("tr"), column);
  box.style.left = "0";
  box.hidden = false;
  const x = Math.min(left + (width * (column + 0.5)) / columns.length, document.documentElement.clientWidth - box.offsetWidth - 4);
  box.style.left = `${Math.max(x, 0) + scrollX}px`;
  box.style.top = `${bottom + scrollY + 4}px`;
}

function sortLayers(button) {
  const heading = button.closest("th");
  const order = { none: "ascending", ascending: "descending", descending: "none" }[heading.getAttribute("aria-sort")];
  for (const each of document.querySelectorAll("[aria-sort]")) each.setAttribute("aria-sort", each === heading ? order : "none");
  const entries = layerRows.map((line) => {
    const cell = line.querySelector(`[data-what="${button.dataset.sort}"]`);
    const size = cell?.dataset.size === "inf" ? Number.MAX_VALUE : Number(cell?.dataset.size ?? 0);
    return { line, group: cell ? Number(cell.classList.contains("passing")) : 2, size: order === "ascending" ? size : -size };
  });
  if (order !== "none") entries.sort((a, b) => a.group - b.group || a.size - b.size);
  document.querySelector(".layers tbody").append(...entries.map(({ line }) => line));
}

function onLayerClick(event) {
  const [svg, button] = [event.target.closest("svg"), event.target.closest("button")];
  if (button) return sortLayers(button);
  if (!svg && !event.target.closest("a")) return;
  event.preventDefault();
  listLayer(event.target.closest("tr"), svg && columnAt(svg, event.clientX));
}

function onStripKey(event) {
  const svg = event.target.closest(".strip svg");
  const reached = { ArrowLeft: cursor - 1, ArrowRight: cursor + 1, Home: 0, End: columns.length - 1 }[event.key];
  const chooses = event.key === "Enter" || event.key === " ";
  if (!svg || event.altKey || event.metaKey || (reached === undefined && !chooses)) return;
  event.preventDefault();
  if (chooses) return listLayer(svg.closest("tr"), cursor);
  cursor = Math.max(0, Math.min(reached, columns.length - 1));
  showReadout(svg, cursor);
}

function watchLayers(table) {
  const hide = () => (byId("readout").hidden = true);
  table.addEventListener("click", onLayerClick);
  table.addEventListener("keydown", onStripKey);
  table.addEventListener("mousemove", (event) => {
    const svg = event.target.closest("svg");
    if (svg) showReadout(svg, columnAt(svg, event.clientX));
    else hide();
  });
  table.addEventListener("focusin", (event) => event.target.matches("svg") && showReadout(event.target, cursor));
  table.addEventListener("focusout", hide);
  table.addEventListener("mouseleave", hide);
}

// The page

function moveDown(line) {
  if (line.nextElementSibling) line.nextElementSibling.querySelector("a").focus();
  else if (listed.end < matches.length) showLater();
}

function moveUp(line) {
  if (line.previousElementSibling) line.previousElementSibling.querySelector("a").focus();
  else if (listed.start > 0) showEarlier();
  else byId("search").focus();
}

function enterOp(line) {
  if (!line.hasAttribute("aria-current")) {
    history.pushState(null, "", line.querySelector("a").hash);
    followAddress();
  }
  byId("op").focus();
}

function enterList() {
  (byId("rows").querySelector("[aria-current] a") ?? byId("rows").querySelector("a") ?? byId("search")).focus();
}

// Gives what the key does where the focus is, if anything.
function actionOf({ key, target }) {
  const line = target.closest?.("#rows tr");
  const move = { ArrowDown: moveDown, ArrowUp: moveUp, ArrowRight: enterOp }[key];
  if (target === byId("search")) return key === "ArrowDown" && (() => byId("rows").querySelector("a")?.focus());
  if (key === "/") return () => byId("search").focus();
  if (line && move) return () => move(line);
  // In a block of values, the arrows scroll.
  return key === "ArrowLeft" && target.matches?.("#op, #op a") && enterList;
}

function onKey(event) {
  const action = actionOf(event);
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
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

for (const control of document.querySelectorAll(".controls input")) control.addEventListener("input", onFilter);
byId("more").addEventListener("click", () => (listed.end < matches.length ? showLater() : showEarlier()));
byId("earlier").addEventListener("click", showEarlier);
if (layerRows.length) watchLayers(document.querySelector(".layers"));
document.addEventListener("keydown", onKey);
// A link to the op that is chosen already changes no address.
document.addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && followAddress());
window.addEventListener("popstate", followHistory);
for (const name of document.querySelectorAll("div.file, .box .title")) name.replaceChildren(...breakable(name.textContent));
findMatches();
listOps();
if (byId("evidence")) showEvidence(byId("evidence"));
followHistory();
