"use strict";
// Users' text only ever becomes a text node or an attribute's value, never markup.

const byId = (id) => document.getElementById(id);
const [data, pictures] = ["data", "pictures"].map((id) => JSON.parse(byId(id).textContent));
const samples = data.names.map((_, sample) => sample);
const BLUE = "#1f5fa8", GREY = "#b4bcc8";
const FEW_VALUES = 30;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "background") element.style.background = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const extent = (values) =>
  values.reduce(([low, high], one) => (one === null ? [low, high] : [Math.min(low, one), Math.max(high, one)]), [Infinity, -Infinity]);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const shade = (colours, share) => colours[clamp(Math.floor(share * colours.length), 0, colours.length - 1)];

/** With `digits` digits on the scale of `span`. A whole number stays whole. */
function number(value, span, digits) {
  if (Number.isInteger(value)) return String(value);
  const needed = digits + Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(span || Math.abs(value)));
  return String(Number(value.toPrecision(clamp(needed, 2, 15))));
}

for (const one of [...data.factors, ...data.latents]) {
  [one.low, one.high] = extent(one.values);
}

function label(factor, sample, digits) {
  const value = factor.values[sample];
  if (value === null) return "no label";
  return factor.categories.length ? factor.categories[value] : number(value, factor.high - factor.low, digits);
}

// Axes

function ticks(low, high, count) {
  const rough = Math.abs(high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((one) => one * power >= rough);
  const first = Math.ceil(Math.min(low, high) / step), last = Math.floor(Math.max(low, high) / step);
  return Array.from({ length: last - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

/** Fills `box` with axes, each { ends, title, names }, and gives the functions from values to pixels. */
function drawAxes(box, across, up) {
  const width = box.clientWidth, height = box.clientHeight;
  const levels = ticks(...up.ends, height / 45);
  const left = (up.title ? 26 : 8) + 7 * Math.max(2, ...levels.map((one) => String(one).length));
  const right = width - 14, top = 8, bottom = height - (across.title ? 38 : 22);
  const scale = ([low, high], from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
  const x = scale(across.ends, left, right), y = scale(up.ends, bottom, top);
  const plot = svg("svg", { width, height, "aria-hidden": true });
  const text = (attributes, content) => plot.append(svg("text", { "text-anchor": "middle", ...attributes }, content));
  const room = Math.max(2, (right - left) / 70), every = Math.ceil((across.names?.length ?? 0) / room);
  const marks = every
    ? across.names.map((name, place) => [place, shortened(name, 10)]).filter(([place]) => place % every === 0)
    : ticks(...across.ends, room).map((one) => [one, one]);
  for (const [place, name] of marks) {
    plot.append(svg("line", { class: "grid", x1: x(place), x2: x(place), y1: top, y2: bottom }));
    text({ x: x(place), y: bottom + 15 }, name);
  }
  for (const level of levels) {
    plot.append(svg("line", { class: "grid", x1: left, x2: right, y1: y(level), y2: y(level) }));
    text({ x: left - 5, y: y(level) + 4, "text-anchor": "end" }, level);
  }
  plot.append(svg("path", { d: `M${left} ${top}V${bottom}H${right}`, fill: "none", stroke: GREY }));
  if (across.title) text({ x: (left + right) / 2, y: height - 4 }, shortened(across.title, 40));
  if (up.title) text({ transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` }, shortened(up.title, 40));
  box.replaceChildren(plot);
  return { plot, x, y };
}

function padded([low, high], share) {
  const margin = share * (high - low || Math.abs(low) || 1);
  return [low - margin, high + margin];
}

// Pictures: the real samples come first, and then the decoded frames.

const image = (place, alt) => html("img", { src: `data:image/webp;base64,${pictures.each[place]}`, alt, title: alt });

function curve(place) {
  const [low, step] = pictures.scales[place], levels = atob(pictures.each[place]), centred = byId("centred").checked;
  return pictures.average.map((average, column) => (centred ? 0 : average) + low + step * levels.charCodeAt(column));
}

const polyline = (places, values, x, y, stroke) =>
  svg("polyline", { stroke, points: values.map((one, column) => `${x(places[column]).toFixed(1)},${y(one).toFixed(1)}`).join(" ") });

/** The bounds of the columns that the reader asked for, or of all if those are fewer than two. */
function shownColumns() {
  const { places } = data.axis, [least, most] = extent(places);
  const [low, high] = extent([["from", least], ["to", most]].map(([id, usual]) => Number(byId(id)?.value || usual)));
  const inside = places.map((place) => low <= place && place <= high);
  const [first, last] = [inside.indexOf(true), inside.lastIndexOf(true)];
  return places[first] !== places[last] ? [first, last + 1] : [0, places.length];
}

/** `lines` holds [place, colour]. The scale also has room for the curves at the places `others`. */
function drawCurves(box, lines, others = []) {
  const { title, names } = data.axis, bounds = shownColumns(), places = data.axis.places.slice(...bounds);
  const part = (place) => curve(place).slice(...bounds);
  const ends = padded(extent([...lines.map(([place]) => place), ...others].flatMap((place) => extent(part(place)))), 0.04);
  box.classList.add("chart");
  const { plot, x, y } = drawAxes(box, { ends: [places[0], places.at(-1)], title, names }, { ends });
  plot.append(...lines.map(([place, colour]) => polyline(places, part(place), x, y, colour)));
}

function thumbnail(sample) {
  if (!data.axis) return image(sample, "");
  const values = curve(sample), [low, high] = padded(extent(values), 0.1), { places } = data.axis;
  const x = (place) => (52 * (place - places[0])) / (places.at(-1) - places[0]), y = (one) => (36 * (high - one)) / (high - low);
  return svg("svg", { viewBox: "0 0 52 36", preserveAspectRatio: "none" }, polyline(places, values, x, y, BLUE));
}

// Each latent

let start = 0;

function drawStrip(card) {
  const factor = data.factors[card.factor], box = byId(card.name).querySelector(".strip");
  const caption = (sample) => {
    const text = factor ? label(factor, sample, 2) : data.axis ? data.names[sample] : "";
    return text && html("small", { title: `${data.names[sample]}: ${text}` }, text);
  };
  const colour = (column) => shade(data.ramp, (0.92 * column) / (card.strip.length - 1));
  const columns = card.strip.map((column, index) =>
    data.axis
      ? html("div", {}, html("span", { class: "swatch", background: colour(index) }), caption(column[0]))
      : html("div", {}, ...column.flatMap((sample) => [image(sample, data.names[sample]), caption(sample)])),
  );
  box.replaceChildren(html("div", { class: "columns" }, ...columns));
  if (data.axis) {
    drawCurves(box.appendChild(html("div")), card.strip.map((column, index) => [column[0], colour(index)]));
  }
}

function drawFrame(card) {
  const [slider, frame, output] = ["input", ".frame", "output"].map((part) => byId(card.name).querySelector(part));
  const step = Number(slider.value), first = card.frames[start], sample = data.starts[start];
  output.textContent = card.steps[step] + (data.axis ? `, over ${data.names[sample]} in grey` : "");
  slider.setAttribute("aria-valuetext", card.steps[step]);
  if (data.axis) drawCurves(frame, [[sample, GREY], [first + step, BLUE]], card.steps.map((_, one) => first + one));
  else frame.replaceChildren(image(first + step, `${data.names[sample]}, redrawn at ${card.name} = ${card.steps[step]}`));
}

function chooseStart(index) {
  start = index;
  for (const card of data.cards) {
    byId(card.name).querySelector("input").value = card.ownSteps[start];
    drawFrame(card);
  }
}

function setUpSliders() {
  data.starts.forEach((sample, index) => {
    const radio = html("input", { type: "radio", name: "start", autocomplete: "off", "aria-label": data.names[sample] });
    radio.checked = index === 0;
    radio.onchange = () => chooseStart(index);
    byId("starts").append(html("label", { title: data.names[sample] }, radio, thumbnail(sample)));
  });
  for (const card of data.cards) byId(card.name).querySelector("input").oninput = () => drawFrame(card);
  chooseStart(0);
}

// The scatter

let dots = [], ring, pointed = data.starts[0] ?? 0, singledOut = null;
const chosenLatents = () => ["across", "up"].map((id) => data.latents[byId(id).selectedIndex]);
const chosenFactor = () => data.factors[byId("colour").selectedIndex];
const latentTitle = (latent) => (latent.title ? `${latent.name}: ${latent.title}` : latent.name);

/** A number from 0 to 1 that looks random, and is the same each time. */
const noise = (sample, salt) => Math.abs(Math.sin(12.9898 * sample + 78.233 * salt) * 43758.5453) % 1;

/** Where a latent's dots go. Equal values are spread apart, and a stray one cannot squeeze the rest. */
function layOut(latent, salt, remarks) {
  const taken = [...new Set(latent.values)].sort((a, b) => a - b);
  const [least, most] = latent.range[1] > latent.range[0] ? padded(latent.range, 0.5) : [latent.low, latent.high];
  const isCrowded = taken.length <= FEW_VALUES && 3 * taken.length <= samples.length;
  const spread = isCrowded ? (0.4 * (latent.high - latent.low)) / Math.max(taken.length, 5) : 0;
  const strays = latent.values.filter((one) => one < least || one > most).length;
  if (isCrowded) remarks.add(`${latent.name} takes only ${taken.length} values, so its dots are spread a little.`);
  if (strays) remarks.add(`Far out along ${latent.name}, and drawn at the edge: ${strays}.`);
  const places = latent.values.map((one, sample) => clamp(one, least, most) + spread * (noise(sample, salt) - 0.5));
  return { places, ends: padded(extent(places), 0.04), title: latentTitle(latent) };
}

function colourOf(factor, sample) {
  if (!factor) return BLUE;
  const value = factor.values[sample];
  if (value === null) return GREY;
  return shade(factor.colours, (value - factor.ends[0]) / (factor.ends[1] - factor.ends[0]));
}

function drawScatter() {
  const remarks = new Set(), factor = chosenFactor();
  const [across, up] = chosenLatents().map((latent, axis) => layOut(latent, axis, remarks));
  const { plot, x, y } = drawAxes(byId("plot"), across, up);
  const r = byId("plot").clientWidth < 450 ? 2.6 : 3.6;
  dots = samples.map((sample) => {
    const isFaded = singledOut !== null && factor.values[sample] !== singledOut;
    const at = [x(across.places[sample]), y(up.places[sample])];
    const circle = svg("circle", { class: isFaded ? "faded" : "dot", cx: at[0], cy: at[1], r, fill: colourOf(factor, sample), opacity: 0.85 });
    // Shuffled, or the last class would cover the others. Those without a label lie beneath.
    return { sample, at, circle, isFaded, depth: noise(sample, 2) - (factor?.values[sample] === null) };
  });
  ring = svg("circle", { class: "ring", r: r + 4 });
  plot.append(...[...dots].sort((a, b) => a.depth - b.depth).map((dot) => dot.circle), ring);
  byId("plot-remark").textContent = [...remarks].join(" ");
  point(dots[pointed].isFaded ? dots.find((dot) => !dot.isFaded).sample : pointed);
}

function drawKey() {
  const factor = chosenFactor(), key = byId("key");
  singledOut = null;
  key.replaceChildren();
  if (!factor) return;
  const buttons = factor.categories.map((name, value) => {
    const button = html("button", { type: "button", "aria-pressed": false, title: "Show only these" }, html("i", { background: factor.colours[value] }), name);
    button.onclick = () => {
      singledOut = singledOut === value ? null : value;
      buttons.forEach((one, index) => one.setAttribute("aria-pressed", index === singledOut));
      drawScatter();
    };
    return button;
  });
  const end = (value) => html("span", {}, number(value, factor.high - factor.low, 3));
  const ramp = html("span", { class: "swatch", background: `linear-gradient(to right, ${factor.colours})` });
  key.append(html("b", {}, factor.name), ...(buttons.length ? buttons : [end(factor.ends[0]), ramp, end(factor.ends[1])]));
  if (factor.values.includes(null)) key.append(html("span", {}, html("i", { background: GREY }), "no label"));
}

function point(sample) {
  pointed = sample;
  filled(ring, { cx: dots[sample].at[0], cy: dots[sample].at[1] }, []);
  const facts = [
    ...data.factors.map((factor) => [factor.name, label(factor, sample, 4)]),
    ...[...new Set(chosenLatents())].map((one) => [one.name, number(one.values[sample], one.high - one.low, 3)]),
  ];
  const picture = data.axis ? html("div") : image(sample, "");
  const list = html("dl", {}, ...facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  byId("sample").replaceChildren(picture, html("div", {}, html("p", {}, data.names[sample]), list));
  if (data.axis) drawCurves(picture, [[sample, BLUE]]);
}

function pointAtNearest(event) {
  const box = byId("plot").getBoundingClientRect();
  const distance = ({ at, isFaded }) => (isFaded ? Infinity : Math.hypot(at[0] + box.left - event.clientX, at[1] + box.top - event.clientY));
  const nearest = dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
  if (distance(nearest) < 40 && nearest.sample !== pointed) point(nearest.sample);
}

/** Steps through the dots in the order of one axis, so that each of them can be reached. */
function pointByKey(event) {
  const moves = {
    ArrowRight: [0, 1], ArrowLeft: [0, -1], ArrowDown: [1, 1], ArrowUp: [1, -1],
    PageUp: [0, 25], PageDown: [0, -25], End: [0, Infinity], Home: [0, -Infinity],
  };
  if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const [axis, steps] = moves[event.key];
  const order = dots.filter((dot) => !dot.isFaded).sort((a, b) => a.at[axis] - b.at[axis]);
  point(order[clamp(order.indexOf(dots[pointed]) + steps, 0, order.length - 1)].sample);
}

function setUpScatter() {
  const offer = (id, names, chosen) => {
    byId(id).append(...names.map((name) => html("option", {}, name)));
    byId(id).selectedIndex = chosen;
  };
  offer("across", data.latents.map(latentTitle), 0);
  offer("up", data.latents.map(latentTitle), Math.min(1, data.latents.length - 1));
  offer("colour", [...data.factors.map((factor) => factor.name), "(none)"], data.cards[0]?.factor ?? 0);
  byId("across").onchange = byId("up").onchange = drawScatter;
  byId("colour").onchange = () => {
    drawKey();
    drawScatter();
  };
  byId("plot").onpointermove = byId("plot").onpointerdown = pointAtNearest;
  byId("plot").onkeydown = pointByKey;
  drawKey();
}

// Plots are drawn in pixels, so that their text is as large on a phone.
function draw() {
  data.cards.forEach(drawStrip);
  if (data.starts.length) data.cards.forEach(drawFrame);
  if (data.latents.length) drawScatter();
}

document.body.classList.toggle("curves", Boolean(data.axis));
for (const input of document.querySelectorAll("#centred, #from, #to")) input.onchange = draw;
if (!data.axis) document.documentElement.style.setProperty("--aspect", clamp(pictures.aspect, 0.75, 3));
if (data.starts.length) setUpSliders();
if (data.latents.length) setUpScatter();
draw();
addEventListener("resize", draw);
