// Draws the flame graph and the table of functions. Names come from guests, so they only ever become textContent.
"use strict";

const ROW_PIXELS = matchMedia("(pointer: coarse)").matches ? 30 : 20;
const CHARACTER_PIXELS = 7;
const NARROWEST_PIXELS = 0.5;
const LABELLED_PIXELS = 28;
const RANKED_FUNCTIONS = 20;

const byId = (id) => document.getElementById(id);
const percent = (part, whole) => (100 * part / whole).toFixed(1) + "%";
const thousands = (number) => number.toLocaleString("en-US");

function duration(microseconds) {
    const [size, unit] = microseconds >= 1e6 ? [1e6, "s"] : microseconds >= 1e3 ? [1e3, "ms"] : [1, "µs"];
    return `${(microseconds / size).toLocaleString("en-US", {maximumSignificantDigits: 3})} ${unit}`;
}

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
                        selfSamples: 0, selfWeight: 0, idleWeight: 0, samples, weight};
        frames.push(stack[depth]);
        // Time asleep is the own time of the application's function that called the C library or the kernel.
        const [owner, isIdle] = data.sleeps?.slice(2 * index, 2 * index + 2) ?? [index, false];
        frames[owner].selfSamples += samples;
        frames[owner].selfWeight += weight;
        frames[owner].idleWeight += isIdle ? weight : 0;
    }
    for (const frame of frames.slice(1).reverse()) {
        frame.parent.samples += frame.samples;
        frame.parent.weight += frame.weight;
        frame.parent.end = Math.max(frame.parent.end, frame.end);
    }
    return {names, frames};
}

const data = JSON.parse(byId("data").textContent);
const {names, frames} = readFrames(data);
const root = frames[0];
let zoomed = root;
let selected = root;
let matches = new Set();
let patternError = "";

const isInView = (frame) => frame.index >= zoomed.index && frame.index < zoomed.end;
const boxOf = (frame) => byId("frame-" + frame.index);

function withoutArguments(text) {
    for (let before = ""; text !== before;)
        [before, text] = [text, text.replace(/(?<=\w)<[^<>]*>/g, "")];
    return text;
}

// A name that does not fit loses its template arguments, and then its outermost scopes.
function label(text, width) {
    const room = width / CHARACTER_PIXELS - 1;
    for (let before = ""; text.length > room && text !== before;)
        [before, text] = [text, text.replace(/(?<=\w)<[^<>]*>/g, "")];
    for (let scope; text.length > room && (scope = /^[^(]+?(::|\/)(?=.)/.exec(text));)
        text = "…" + text.slice(scope[0].length);
    return text;
}

function frameBox(frame, left, width) {
    const box = element("div", width >= LABELLED_PIXELS ? label(frame.name.text, width) : "");
    box.id = "frame-" + frame.index;
    box.className = "frame";
    box.classList.toggle("selected", frame === selected);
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
    byId("reset").disabled = byId("out").disabled = zoomed === root;
    // A scroll bar has come or gone.
    if (view.clientWidth < fullWidth)
        drawGraph();
}

const busyWeight = (sums) => sums.selfWeight - sums.idleWeight;

// A stack that has a function several times counts once in its total. Waits for work come last.
function rankFunctions() {
    const functions = new Map();
    for (const frame of frames.slice(zoomed.index, zoomed.end)) {
        if (!functions.has(frame.name))
            functions.set(frame.name, {name: frame.name, selfWeight: 0, selfSamples: 0, idleWeight: 0, weight: 0,
                                       countedUntil: 0});
        const sums = functions.get(frame.name);
        sums.selfWeight += frame.selfWeight;
        sums.selfSamples += frame.selfSamples;
        sums.idleWeight += frame.idleWeight;
        if (frame.index >= sums.countedUntil) {
            sums.weight += frame.weight;
            sums.countedUntil = frame.end;
        }
    }
    return [...functions.values()].filter((sums) => sums.selfWeight)
        .sort((a, b) => busyWeight(b) - busyWeight(a) || b.selfWeight - a.selfWeight);
}

function drawRanking() {
    byId("ranking-title").textContent = (data.offCpu ? "Functions that sleep longest" : "Hottest functions") +
                                        (zoomed === root ? "" : " under " + label(zoomed.name.text, 500));
    const rows = rankFunctions().slice(0, RANKED_FUNCTIONS).map((sums) => {
        const own = percent(sums.selfWeight, zoomed.weight);
        const amount = data.offCpu ? duration(sums.selfWeight) : thousands(sums.selfSamples);
        const name = label(sums.name.text, 800) + (busyWeight(sums) ? "" : " (waiting for work)");
        const cells = [own, percent(sums.weight, zoomed.weight), amount, name, sums.name.file];
        const row = element("tr", "");
        row.append(...cells.map((text) => element("td", text)));
        row.style.setProperty("--share", own);
        row.onclick = () => {
            search("^" + sums.name.text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + "$");
            byId("search").scrollIntoView({block: "nearest"});
        };
        row.tabIndex = 0;
        row.onkeydown = (event) => event.key === "Enter" && row.click();
        return row;
    });
    byId("ranking").tBodies[0].replaceChildren(...rows);
}

// The outermost frames that match, from `top` up.
function matchingFrames(top) {
    const found = [];
    for (let index = top.index; index < top.end;) {
        const frame = frames[index];
        if (matches.has(frame.name))
            found.push(frame);
        index = matches.has(frame.name) ? frame.end : index + 1;
    }
    return found;
}

function describeMatches() {
    const weightUnder = (top) => matchingFrames(top).reduce((sum, frame) => sum + frame.weight, 0);
    const [inView, inAll] = [weightUnder(zoomed), weightUnder(root)];
    const ofAll = `${percent(inAll, root.weight)} of the profile matches`;
    let caller = zoomed.parent;
    while (caller && !matches.has(caller.name))
        caller = caller.parent;
    byId("next").disabled = !inAll;
    byId("matched").textContent = !byId("search").value ? ""
                                  : !inAll ? "nothing matches" + patternError
                                  : zoomed === root ? ofAll
                                  : caller ? `${ofAll}, and all of this view is under a match`
                                  : inView ? `${ofAll}, and ${percent(inView, zoomed.weight)} of this view`
                                  : `${ofAll}, but nothing in this view`;
}

// Goes through the matches from the heaviest down.
function selectNextMatch() {
    const found = matchingFrames(root).sort((a, b) => b.weight - a.weight);
    if (found.length)
        select(found[(found.indexOf(selected) + 1) % found.length]);
}

// Whether it is the name as a table shortens it: without template arguments, and with "…" or "..." for a part.
function isShortFor(typed, text) {
    let rest = withoutArguments(text);
    return withoutArguments(typed).split(/…|\.\.\./).every((part) => {
        const at = rest.indexOf(part);
        rest = rest.slice(at + part.length);
        return at >= 0;
    });
}

// What is typed matches as plain text and, if it is one, as a regular expression.
function search(typed) {
    let pattern = null;
    patternError = "";
    try {
        pattern = new RegExp(typed, "i");
    } catch (error) {
        // Half-typed, or a name such as "operator[".
        patternError = `, and it is not a valid regular expression: ${error.message.split(": ").pop().toLowerCase()}`;
    }
    const plain = typed.toLowerCase();
    const fits = (name) => name !== root.name && (name.text.toLowerCase().includes(plain) || pattern?.test(name.text) ||
                                                  isShortFor(plain, name.text.toLowerCase()));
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

function describe(frame) {
    const amount = data.offCpu ? `${duration(frame.weight)} asleep`
                               : `${thousands(frame.samples)} sample${frame.samples === 1 ? "" : "s"}`;
    const figures = `${percent(frame.weight, root.weight)} of the profile, ${percent(frame.selfWeight, root.weight)} ` +
                    `in itself; ${amount}`;
    return [element("div", frame.name.text), element("div", figures), element("div", frame.name.file)];
}

// Zooms only as far as is needed to show the frame.
function select(frame) {
    boxOf(selected)?.classList.remove("selected");
    selected = frame;
    if (!boxOf(frame) && !isInView(frame))
        zoom(root);
    if (!boxOf(frame)) {
        let top = frame;
        while (top.parent && byId("view").clientWidth * frame.weight / top.parent.weight >= LABELLED_PIXELS)
            top = top.parent;
        zoom(top);
    }
    byId("selection").replaceChildren(...describe(frame));
    boxOf(frame).classList.add("selected");
    if (frame !== root || document.activeElement === byId("graph"))
        boxOf(frame).scrollIntoView({block: "nearest"});
}

function zoomAndSelect(frame) {
    zoom(frame);
    select(frame);
}

function showTip(event) {
    const tip = byId("tip");
    const frame = frames[event.target.dataset.index];
    tip.hidden = !frame || event.pointerType !== "mouse";
    if (tip.hidden)
        return;
    tip.replaceChildren(...describe(frame));
    tip.style.left = "0";
    const below = event.clientY + 18;
    tip.style.left = Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24)) + "px";
    tip.style.top = (below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8) + "px";
}

// A finger cannot hover, so its first tap only shows the frame's figures.
let pointerType = "mouse";
function onClick(event) {
    const frame = frames[event.target.dataset.index];
    if (frame && (pointerType === "mouse" || frame === selected))
        zoomAndSelect(frame);
    else if (frame)
        select(frame);
}

function heaviestCallee(frame) {
    const candidates = frames.slice(frame.index + 1, frame.end).filter((other) => other.parent === frame && boxOf(other));
    return candidates.sort((a, b) => b.weight - a.weight)[0];
}

function neighbour(frame, step) {
    const row = frames.slice(zoomed.index, zoomed.end).filter((other) => other.depth === frame.depth && boxOf(other));
    return row[row.indexOf(frame) + step];
}

const GRAPH_KEYS = {
    ArrowUp: () => select(heaviestCallee(selected) ?? selected),
    ArrowDown: () => select(selected.parent ?? selected),
    ArrowLeft: () => select(neighbour(selected, -1) ?? selected),
    ArrowRight: () => select(neighbour(selected, 1) ?? selected),
    Enter: () => zoomAndSelect(selected),
    Backspace: () => zoomAndSelect(zoomed.parent ?? root),
};

function onKey(event) {
    const box = byId("search");
    if (event.altKey || event.ctrlKey || event.metaKey)
        return;
    if (event.key === "/" && event.target !== box) {
        event.preventDefault();
        box.select();
    } else if (event.key === "Enter" && event.target === box) {
        selectNextMatch();
    } else if (event.key === "Escape" && box.value) {
        search("");
    } else if (event.key === "Escape") {
        zoom(root);
    } else if (event.target === byId("graph") && Object.hasOwn(GRAPH_KEYS, event.key)) {
        event.preventDefault();
        GRAPH_KEYS[event.key]();
    }
}

byId("graph").style.setProperty("--row", ROW_PIXELS - 1 + "px");
byId("graph").onpointerdown = (event) => (pointerType = event.pointerType);
byId("graph").onclick = onClick;
byId("graph").onpointermove = showTip;
byId("graph").onpointerleave = () => (byId("tip").hidden = true);
byId("search").oninput = (event) => search(event.target.value);
byId("next").onclick = selectNextMatch;
byId("out").onclick = GRAPH_KEYS.Backspace;
byId("reset").onclick = () => zoom(root);
addEventListener("keydown", onKey);
addEventListener("resize", drawGraph);
zoomAndSelect(root);
// Zooming leaves the root where it is, and with it the frame that was clicked.
byId("graph").style.minHeight = byId("view").clientHeight + "px";
byId("view").scrollTop = byId("view").scrollHeight;
// Idle threads fill most of an off-CPU graph, so it opens at the longest wait that is not one for work.
if (data.offCpu)
    select(frames.reduce((longest, frame) => busyWeight(frame) > busyWeight(longest) ? frame : longest));
