// Draws the flame graph and the table of functions. Names come from guests, so they only ever become textContent.
"use strict";

const ROW_PIXELS = 20;
const NARROWEST_PIXELS = 0.5;
const LABELLED_PIXELS = 28;
const RANKED_FUNCTIONS = 20;

const byId = (id) => document.getElementById(id);
const percent = (part, whole) => (100 * part / whole).toFixed(1) + "%";
const thousands = (number) => number.toLocaleString("en-US");

function element(tag, text) {
    const made = document.createElement(tag);
    made.textContent = text;
    return made;
}

// The data has each frame before its callees. `end` is the index past a frame's last descendant.
function readFrames(data) {
    const names = data.names.map(([text, file, colour]) => ({text, colour, file: data.names[file][0]}));
    const frames = [];
    const stack = [];
    for (let at = 0; at < data.frames.length; at += 4) {
        const [name, depth, samples, weight] = data.frames.slice(at, at + 4);
        const index = frames.length;
        stack[depth] = {name: names[name], depth, index, end: index + 1, parent: stack[depth - 1],
                        selfSamples: samples, selfWeight: weight, samples, weight};
        frames.push(stack[depth]);
    }
    for (const frame of frames.slice(1).reverse()) {
        frame.parent.samples += frame.samples;
        frame.parent.weight += frame.weight;
        frame.parent.end = Math.max(frame.parent.end, frame.end);
    }
    return {names, frames};
}

const {names, frames} = readFrames(JSON.parse(byId("data").textContent));
const root = frames[0];
let zoomed = root;
let matches = new Set();

function frameBox(frame, left, width) {
    const box = element("div", width >= LABELLED_PIXELS ? frame.name.text : "");
    box.className = "frame";
    box.classList.toggle("caller", frame.depth < zoomed.depth);
    box.classList.toggle("match", matches.has(frame.name));
    box.dataset.index = frame.index;
    box.style.cssText = `left:${left}px;width:${width > 3 ? width - 1 : width}px;` +
                        `bottom:${frame.depth * ROW_PIXELS}px;--colour:${frame.name.colour}`;
    return box;
}

function drawGraph() {
    const view = byId("view");
    const graph = byId("graph");
    const fromBottom = view.scrollHeight - view.scrollTop;
    const fullWidth = view.clientWidth;
    const boxes = document.createDocumentFragment();
    for (let caller = zoomed.parent; caller; caller = caller.parent)
        boxes.append(frameBox(caller, 0, fullWidth));

    const nextLeft = {[zoomed.depth]: 0};
    let deepest = 0;
    for (let index = zoomed.index; index < zoomed.end;) {
        const frame = frames[index];
        const width = fullWidth * frame.weight / zoomed.weight;
        const left = nextLeft[frame.depth + 1] = nextLeft[frame.depth];
        nextLeft[frame.depth] += width;
        index = width < NARROWEST_PIXELS ? frame.end : index + 1;
        if (width >= NARROWEST_PIXELS) {
            boxes.append(frameBox(frame, left, width));
            deepest = Math.max(deepest, frame.depth);
        }
    }
    graph.replaceChildren(boxes);
    graph.classList.toggle("searching", matches.size > 0);
    graph.style.height = (deepest + 1) * ROW_PIXELS + "px";
    view.scrollTop = view.scrollHeight - fromBottom;
    byId("reset").disabled = zoomed === root;
    // A scroll bar has come or gone.
    if (view.clientWidth < fullWidth)
        drawGraph();
}

// A stack that has a function several times counts once in its total.
function rankFunctions() {
    const functions = new Map();
    for (const frame of frames.slice(zoomed.index, zoomed.end)) {
        if (!functions.has(frame.name))
            functions.set(frame.name, {name: frame.name, selfWeight: 0, selfSamples: 0, weight: 0, countedUntil: 0});
        const sums = functions.get(frame.name);
        sums.selfWeight += frame.selfWeight;
        sums.selfSamples += frame.selfSamples;
        if (frame.index >= sums.countedUntil) {
            sums.weight += frame.weight;
            sums.countedUntil = frame.end;
        }
    }
    return [...functions.values()].filter((sums) => sums.selfSamples).sort((a, b) => b.selfWeight - a.selfWeight);
}

function drawRanking() {
    byId("ranking-title").textContent = "Hottest functions" + (zoomed === root ? "" : " under " + zoomed.name.text);
    const rows = rankFunctions().slice(0, RANKED_FUNCTIONS).map((sums) => {
        const own = percent(sums.selfWeight, zoomed.weight);
        const cells = [own, percent(sums.weight, zoomed.weight), thousands(sums.selfSamples), sums.name.text, sums.name.file];
        const row = element("tr", "");
        row.append(...cells.map((text) => element("td", text)));
        row.style.setProperty("--share", own);
        row.onclick = () => {
            search("^" + sums.name.text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + "$");
            byId("search").scrollIntoView({block: "nearest"});
        };
        return row;
    });
    byId("ranking").tBodies[0].replaceChildren(...rows);
}

function describeMatches() {
    let weight = 0;
    for (let index = zoomed.index; index < zoomed.end;) {
        const frame = frames[index];
        weight += matches.has(frame.name) ? frame.weight : 0;
        index = matches.has(frame.name) ? frame.end : index + 1;
    }
    const share = `${percent(weight, zoomed.weight)} of ${zoomed === root ? "the profile" : "this view"} matches`;
    byId("matched").textContent = !byId("search").value ? "" : weight ? share : "nothing matches";
}

// What is typed matches as plain text and, if it is one, as a regular expression.
function search(typed) {
    let pattern = null;
    try {
        pattern = new RegExp(typed, "i");
    } catch {
        // Half-typed, or a name such as "operator[".
    }
    const plain = typed.toLowerCase();
    const fits = (name) => name !== root.name && (name.text.toLowerCase().includes(plain) || pattern?.test(name.text));
    matches = new Set(typed ? names.filter(fits) : []);
    byId("search").value = typed;
    drawGraph();
    describeMatches();
}

function zoom(frame) {
    zoomed = frame;
    byId("tip").hidden = true;
    drawGraph();
    drawRanking();
    describeMatches();
}

function showTip(event) {
    const tip = byId("tip");
    const frame = frames[event.target.dataset.index];
    tip.hidden = !frame;
    if (!frame)
        return;
    const figures = `${percent(frame.weight, root.weight)} of the profile, ${percent(frame.selfWeight, root.weight)} ` +
                    `in itself; ${thousands(frame.samples)} sample${frame.samples === 1 ? "" : "s"}`;
    tip.replaceChildren(element("div", frame.name.text), element("div", figures), element("div", frame.name.file));
    tip.style.left = "0";
    const below = event.clientY + 18;
    tip.style.left = Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24)) + "px";
    tip.style.top = (below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8) + "px";
}

function onKey(event) {
    const box = byId("search");
    if (event.key === "/" && event.target !== box) {
        event.preventDefault();
        box.select();
    } else if (event.key === "Escape" && box.value) {
        search("");
    } else if (event.key === "Escape") {
        zoom(root);
    }
}

byId("graph").onclick = (event) => event.target.dataset.index && zoom(frames[event.target.dataset.index]);
byId("graph").onmousemove = showTip;
byId("graph").onmouseleave = () => (byId("tip").hidden = true);
byId("search").oninput = (event) => search(event.target.value);
byId("reset").onclick = () => zoom(root);
addEventListener("keydown", onKey);
addEventListener("resize", drawGraph);
zoom(root);
// Zooming leaves the root where it is, and with it the frame that was clicked.
byId("graph").style.minHeight = byId("view").clientHeight + "px";
byId("view").scrollTop = byId("view").scrollHeight;
