// Draws the charts from the data that chart_data.c writes. Names come from guests: they go in as text only.
"use strict";

const PARTIAL = 1, ESTIMATE = 2, LOW = 4;
const COLOURS = 8;
const SIZE = 1000; // of a chart's own coordinates, either way

const data = JSON.parse(document.getElementById("data").textContent);
const FORMATS = {"cpus": fixed, "ratio": fixed, "share": percent, "per-second": scaled, "count": scaled};
const KINDS = data.charts.map(chart => ({...chart, format: FORMATS[chart.format]}));
const CHARTS = KINDS.filter(kind => !kind.stacked);
const PARTS = KINDS.filter(kind => kind.stacked);
const edges = data.edges;
const POINTS = edges.length - 1;
// A series has one value for each group of points, and the points' own as characters, which are drawn when few are shown.
const GROUP = data.group, DETAIL_FIRST = 63, DETAIL_STEPS = 28, DETAIL_POINTS_MAX = Math.min(1000, POINTS / 2);

// The points that are shown, from `first` up to but not including `end`; and the one that is being read, or -1.
let first = 0, end = POINTS, current = -1, stride = GROUP, reader = null;
let start, duration, ticks;

function fixed(value) {
    return value.toFixed(2);
}

function percent(value) {
    return `${Number((100 * value).toFixed(1))}%`;
}

function scaled(value) {
    const step = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), 4);
    return Number((value / 1000 ** step).toPrecision(3)) + ["", "k", "M", "G", "T"][step];
}

function add(parent, tag, className = "", text = "") {
    const inSvg = ["svg", "g", "path"].includes(tag);
    const element = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
    if (className)
        element.setAttribute("class", className);
    element.textContent = text;
    return parent.appendChild(element);
}

function addPath(parent, className, outline) {
    if (outline)
        add(parent, "path", className).setAttribute("d", outline);
}

function paint(element, target) {
    element.style.color = `var(--series${target % COLOURS})`;
    element.classList.toggle("dashed", target >= COLOURS);
    return element;
}

function pointAt(series, index) {
    const point = series.points[Math.floor(index / GROUP)];
    if (point === null)
        return null;
    const [mean, least, most, flags] = Array.isArray(point) ? point : [point, point, point, 0];
    if (stride === GROUP)
        return {mean, least, most, flags};
    const step = series.detail.charCodeAt(index) - DETAIL_FIRST, value = least + (most - least) * step / DETAIL_STEPS;
    return step < 0 ? null : {mean: value, least: value, most: value, flags: flags & ~PARTIAL | (step % DETAIL_STEPS ? ESTIMATE : 0)};
}

function endOf(index) {
    return edges[Math.min(index + stride, POINTS)];
}

function across(elapsed) {
    return Number(((elapsed - start) / duration * SIZE).toFixed(2));
}

function clock(elapsed) {
    return new Date(data.origin + elapsed).toISOString();
}

// Round times of the day, about six of them.
function timeTicks() {
    const seconds = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
    const step = seconds.map(s => 1000 * s).find(ms => duration / ms <= (innerWidth < 600 ? 4 : 8)) ?? Math.ceil(duration / 8 / 864e5) * 864e5;
    const [from, to] = step < 1000 ? [11, step < 100 ? 22 : 21] : step < 60e3 ? [11, 19] : duration < 864e5 ? [11, 16] : [5, 16];
    const ticks = [];
    for (let time = Math.ceil((data.origin + start) / step) * step - data.origin; time <= start + duration; time += step)
        ticks.push({x: across(time), label: clock(time).slice(from, to).replace("T", " ")});
    return ticks;
}

function shownPoints() {
    return Array.from({length: Math.ceil((end - first) / stride)}, (_, offset) => first + offset * stride);
}

function roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(value));
    return power * [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8, 10].find(factor => factor * power >= value * 0.9999);
}

// A value holds for its whole interval, so it is a step. The line is not joined to a gap, nor to a step that has one.
function drawSeries(group, series, top) {
    const up = value => (SIZE * (1 - value / top)).toFixed(0);
    let line = "", partial = "", band = "", area = "", joined = false;
    shownPoints().forEach(index => {
        const point = pointAt(series, index);
        const whole = point && !(point.flags & PARTIAL);
        if (point) {
            const left = across(edges[index]), right = across(endOf(index)), y = up(point.mean);
            if (whole) {
                line += joined ? `V${y}H${right}` : `M${left} ${y}H${right}`;
                area += `M${left} ${SIZE}V${y}H${right}V${SIZE}z`;
            } else {
                partial += `M${left} ${y}H${right}`;
            }
            if (point.most > point.least)
                band += `M${left} ${up(point.least)}V${up(point.most)}H${right}V${up(point.least)}z`;
        }
        joined = whole;
    });
    addPath(group, "area", series.target < 0 ? area : "");
    addPath(group, "band", band);
    addPath(group, "line", line);
    addPath(group, "line partial", partial);
}

function addFrame(charts, className, title, unit) {
    const chart = add(charts, "div", `chart ${className}`);
    add(add(chart, "h3", "", `${title} `), "small", "", unit);
    return chart;
}

function addCanvas(chart) {
    const svg = add(add(chart, "div", "plot"), "svg");
    svg.setAttribute("viewBox", `0 0 ${SIZE} ${SIZE}`);
    svg.setAttribute("preserveAspectRatio", "none");
    return svg;
}

function addScale(chart, format, peak, least) {
    const top = roundUp(Math.max(least, 1.02 * peak));
    const svg = addCanvas(chart);
    addPath(svg, "grid", ticks.map(tick => `M${tick.x} 0V${SIZE}`).join(""));
    add(svg.parentNode, "span", "", format(top)).style.top = "0";
    add(svg.parentNode, "span", "", "0").style.top = "100%";
    return [svg, top];
}

function findSeries(vm, kind, target) {
    return vm.series.find(one => one.column === kind.column && one.target === target);
}

function drawChart(charts, kind, vm) {
    const all = vm.series.filter(series => series.column === kind.column && series.points.some(point => point !== null));
    const chart = addFrame(charts, kind.ofTargets ? "tall" : "", kind.title, all.length ? kind.unit : "not measured");
    chart.dataset.column = kind.column;
    if (!all.length)
        return;
    const peaks = all.map(series => Math.max(...shownPoints().map(index => pointAt(series, index)?.most ?? 0)));
    const [svg, top] = addScale(chart, kind.format, Math.max(...peaks), kind.least);
    for (const series of all.reverse()) {
        const group = add(svg, "g");
        if (kind.ofTargets)
            paint(group, series.target).dataset.target = series.target;
        else
            group.style.color = `var(--${kind.column})`;
        drawSeries(group, series, top);
    }
}

function partsOf(vm, target) {
    return PARTS.map(kind => [kind, findSeries(vm, kind, target)]).filter(([, series]) => series);
}

// The parts of one target's time, one on top of the other.
function drawStack(charts, vm, target) {
    const parts = partsOf(vm, target);
    if (!parts.length)
        return;
    const chart = addFrame(charts, "stack", `Time of ${vm.targets[target]}`, "threads");
    chart.dataset.target = target;
    const legend = add(chart, "p", "legend");
    const total = index => parts.reduce((sum, [, series]) => sum + (pointAt(series, index)?.mean ?? 0), 0);
    const [svg, top] = addScale(chart, fixed, Math.max(...shownPoints().map(total)), PARTS[0].least);
    const floors = new Array(POINTS).fill(0);
    const up = value => (SIZE * (1 - value / top)).toFixed(0);
    for (const [kind, series] of parts) {
        let outline = "";
        for (const index of shownPoints()) {
            const value = pointAt(series, index)?.mean ?? 0;
            if (value > 0)
                outline += `M${across(edges[index])} ${up(floors[index])}V${up(floors[index] + value)}H${across(endOf(index))}V${up(floors[index])}z`;
            floors[index] += value;
        }
        addPath(svg, `part ${kind.column}`, outline);
        if (outline)
            add(legend, "span", kind.column, kind.title);
    }
}

function isMarked(marks, index) {
    return marks[Math.floor(index / GROUP)] === "1";
}

function drawStrip(charts, className, title, unit, marks) {
    const boxes = shownPoints().filter(index => isMarked(marks, index)).map(index => {
        const left = across(edges[index]);
        return `M${left} 0H${across(endOf(index))}V${SIZE}H${left}z`;
    });
    addPath(addCanvas(addFrame(charts, `strip ${className}`, title, unit)), "mark", boxes.join(""));
}

function drawGap(charts, gap) {
    const [left, right] = gap.map(time => Math.min(Math.max(across(time - data.origin), 0), SIZE));
    if (right > left)
        Object.assign(add(charts, "div", "gap", "no data").style, {left: `${100 * left / SIZE}%`, width: `${100 * (right - left) / SIZE}%`});
}

function describe(vm, kind, target, index) {
    const series = findSeries(vm, kind, target);
    const point = series && pointAt(series, index);
    if (!point)
        return "-";
    const notes = [point.most > point.least && `peak ${kind.format(point.most)}`, point.flags & PARTIAL && "has a gap",
                   point.flags & LOW && "may be low"].filter(Boolean);
    return (point.flags & ESTIMATE ? "~" : "") + kind.format(point.mean) + (notes.length ? ` (${notes.join(", ")})` : "");
}

function fillTip(view, index) {
    const {vm} = view;
    const [from, to] = [edges[index], endOf(index)];
    tip.textContent = "";
    add(tip, "p", "quiet", `${clock(from).slice(11, 23)} to ${clock(to).slice(11, 23)} (+${from / 1000}s)`);
    const rows = add(add(tip, "table"), "tbody");
    const addRow = (name, cells) => {
        const row = add(rows, "tr");
        add(row, "th", "", name);
        cells.forEach(cell => add(row, "td", "", cell));
        return row;
    };
    if (vm.targets.length)
        addRow("", ["CPU, with steal", "IPC"]).className = "quiet";
    vm.targets.forEach((name, target) => {
        if (view.picked !== null && view.picked !== target)
            return;
        const row = addRow(name, CHARTS.filter(kind => kind.ofTargets).map(kind => describe(vm, kind, target, index)));
        row.firstChild.prepend(paint(add(row, "i", "key"), target));
        for (const [kind] of target === (view.picked ?? view.pointedAt ?? 0) ? partsOf(vm, target) : [])
            addRow(kind.title, [describe(vm, kind, target, index)]).className = "inner";
    });
    for (const kind of CHARTS.filter(one => !one.ofTargets))
        addRow(kind.title, [describe(vm, kind, -1, index)]);
    for (const finding of vm.findings.filter(one => isMarked(one.at, index)))
        add(tip, "p", "warning", finding.code);
    if (isMarked(vm.lost, index))
        add(tip, "p", "warning", "the agent was lost");
}

const tip = add(document.body, "div");
tip.id = "tip";
tip.setAttribute("role", "status");

// What the page keeps for each VM. `picked` stays until it is picked again; `pointedAt` is the stack under the pointer.
const views = data.vms.map((vm, number) => {
    const section = document.getElementById(`vm${number}`);
    return {vm, section, charts: section.querySelector(".charts"), picked: null, pointedAt: null};
});

function showPick(view, target) {
    for (const element of view.section.querySelectorAll("g[data-target], .stack"))
        element.classList.toggle("muted", target !== null && Number(element.dataset.target) !== target);
    for (const row of view.section.querySelectorAll("tr[data-target]"))
        row.setAttribute("aria-selected", Number(row.dataset.target) === view.picked);
}

// The cursor moves in every VM's charts, which share one time axis.
function markSpan(from, to) {
    for (const view of views) {
        view.cursor.hidden = from < 0;
        if (from >= 0) {
            view.cursor.style.left = `${100 * across(edges[from]) / SIZE}%`;
            view.cursor.style.width = `${100 * (endOf(to) - edges[from]) / duration}%`;
        }
    }
}

function read(view, index, y) {
    index -= index < 0 ? 0 : index % stride;
    [current, reader] = [index, view];
    tip.hidden = index < 0;
    markSpan(index, index);
    if (index < 0)
        return;
    fillTip(view, index);
    tip.style.left = "0";
    const box = view.charts.getBoundingClientRect();
    // A narrow screen has no room beside the point, so the values go to the edge that is further from it.
    if (innerWidth < 600) {
        tip.style.top = (y ?? 0) > innerHeight / 2 ? "0" : `${innerHeight - tip.offsetHeight}px`;
        return;
    }
    const x = box.left + box.width * across((edges[index] + endOf(index)) / 2) / SIZE;
    const fitsRight = x + tip.offsetWidth + 40 < innerWidth;
    tip.style.left = `${Math.max(0, fitsRight ? x + 20 : x - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.max(0, Math.min((y ?? box.top) + 24, innerHeight - tip.offsetHeight - 8))}px`;
}

function draw() {
    start = edges[first];
    duration = Math.max(edges[end] - start, 1);
    ticks = timeTicks();
    for (const view of views) {
        const {vm, charts} = view;
        charts.textContent = "";
        vm.findings.forEach(finding => drawStrip(charts, "", finding.code, "finding", finding.at));
        if (vm.lost)
            drawStrip(charts, "lost", "The agent was lost", "nothing in the guest was measured", vm.lost);
        vm.targets.forEach((_, target) => drawStack(charts, vm, target));
        CHARTS.forEach(kind => drawChart(charts, kind, vm));
        const axis = add(charts, "div", "axis");
        for (const tick of ticks)
            add(axis, "span", "", tick.label).style.left = `${100 * tick.x / SIZE}%`;
        data.gaps.forEach(gap => drawGap(charts, gap));
        view.cursor = add(charts, "div", "cursor");
        view.section.querySelector(".reset").disabled = end - first === POINTS;
        view.section.querySelector(".earlier").disabled = first === 0;
        view.section.querySelector(".later").disabled = end === POINTS;
        showPick(view, view.picked);
    }
    read(reader, current >= first && current < end ? current : -1);
}

function zoom(from, count) {
    count = Math.min(Math.max(Math.round(count), 1), POINTS);
    first = Math.min(Math.max(Math.round(from), 0), POINTS - count);
    stride = count > DETAIL_POINTS_MAX ? GROUP : 1;
    end = Math.min(Math.ceil((first + count) / stride) * stride, POINTS);
    first -= first % stride;
    draw();
}

// Around the point that is being read, or else the middle.
function zoomBy(factor) {
    const middle = current >= 0 ? current + 0.5 : (first + end) / 2, count = Math.max((end - first) * factor, 1);
    zoom(middle - count / 2, count);
}

function pan(direction) {
    zoom(first + direction * Math.ceil((end - first) / 2), end - first);
}

function pointOf(time) {
    const after = edges.findIndex(edge => edge > time);
    return after < 0 ? POINTS - 1 : Math.max(after - 1, 0);
}

function pointUnder(view, event) {
    const box = view.charts.getBoundingClientRect();
    return Math.min(Math.max(pointOf(start + duration * (event.clientX - box.left) / box.width), first), end - 1);
}

// A tap or a hover reads a point, and a drag sideways zooms into a span.
function followPointer(view) {
    let pressed = null;
    const isDrag = event => pressed && Math.abs(event.clientX - pressed.x) > 12;
    const readAt = event => {
        const stack = event.target.closest(".stack");
        view.pointedAt = stack && Number(stack.dataset.target);
        read(view, pointUnder(view, event), event.clientY);
    };
    const span = event => [pressed.index, pointUnder(view, event)].sort((one, other) => one - other);
    view.charts.addEventListener("pointerdown", event => {
        pressed = {x: event.clientX, index: pointUnder(view, event)};
        readAt(event);
        view.charts.setPointerCapture(event.pointerId);
    });
    view.charts.addEventListener("pointermove", event => isDrag(event) ? markSpan(...span(event)) : pressed || readAt(event));
    view.charts.addEventListener("pointerup", event => {
        if (isDrag(event)) {
            const [from, to] = span(event);
            zoom(from, to - from + 1);
        }
        pressed = null;
    });
    view.charts.addEventListener("pointercancel", () => {
        pressed = null;
        read(view, -1);
    });
    view.section.addEventListener("pointerleave", event => event.pointerType === "mouse" && read(view, -1));
}

function followKeys(view) {
    const step = index => {
        index = Math.min(Math.max(index, 0), POINTS - 1);
        if (index < first || index >= end)
            zoom(index < first ? index : index + 1 - (end - first), end - first);
        read(view, index);
    };
    const move = points => step(current >= 0 ? current + points : points > 0 ? first : end - 1);
    const tenth = () => stride * Math.ceil((end - first) / stride / 10);
    const keys = {
        "ArrowRight": event => move(event.shiftKey ? tenth() : stride), "ArrowLeft": event => move(event.shiftKey ? -tenth() : -stride),
        "PageDown": () => move(tenth()), "PageUp": () => move(-tenth()),
        "Home": () => step(first), "End": () => step(end - 1), "+": () => zoomBy(0.5), "=": () => zoomBy(0.5),
        "-": () => zoomBy(2), "Escape": () => zoom(0, POINTS),
    };
    view.charts.tabIndex = 0;
    view.charts.setAttribute("role", "group");
    view.charts.setAttribute("aria-label", "Charts. The arrow keys read values, Page Up and Page Down take larger steps, + and - zoom, and Escape resets the zoom.");
    view.charts.addEventListener("keydown", event => {
        if (keys[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
            event.preventDefault();
            keys[event.key](event);
        }
    });
    view.charts.addEventListener("blur", event => event.relatedTarget?.closest(".zoom") || read(view, -1));
}

// The table of targets is the legend. Pointing at a row picks out its lines, and choosing it keeps them so.
function linkLegend(view) {
    for (const row of view.section.querySelectorAll("tr[data-target]")) {
        const target = Number(row.dataset.target);
        const toggle = () => {
            view.picked = view.picked === target ? null : target;
            showPick(view, view.picked);
        };
        row.tabIndex = 0;
        row.firstChild.prepend(paint(add(row, "i", "key"), target));
        row.addEventListener("pointerenter", event => event.pointerType === "mouse" && showPick(view, target));
        row.addEventListener("pointerleave", () => showPick(view, view.picked));
        row.addEventListener("click", toggle);
        row.addEventListener("keydown", event => {
            if (event.key === "Enter" || event.key === " ") {
                event.preventDefault();
                toggle();
            }
        });
    }
}

function addZoomButtons(view) {
    const bar = add(view.section, "p", "zoom");
    view.section.insertBefore(bar, view.charts);
    add(bar, "small", "", "Drag across a chart to zoom.");
    add(bar, "button", "earlier", "Earlier").addEventListener("click", () => pan(-1));
    add(bar, "button", "later", "Later").addEventListener("click", () => pan(1));
    add(bar, "button", "in", "Zoom in").addEventListener("click", () => zoomBy(0.5));
    add(bar, "button", "out", "Zoom out").addEventListener("click", () => zoomBy(2));
    add(bar, "button", "reset", "Reset").addEventListener("click", () => zoom(0, POINTS));
}

for (const view of views) {
    addZoomButtons(view);
    followPointer(view);
    followKeys(view);
    linkLegend(view);
}
for (const link of document.querySelectorAll("#episodes a")) {
    link.addEventListener("click", event => {
        const view = views[Number(link.hash.slice("#vm".length))];
        const [from, to] = [link.dataset.from, link.dataset.to].map(time => time - data.origin);
        const margin = Math.max(pointOf(to) - pointOf(from), 5);
        event.preventDefault();
        zoom(pointOf(from) - margin, pointOf(to) - pointOf(from) + 2 * margin);
        view.section.scrollIntoView();
        read(view, pointOf((from + to) / 2));
    });
}
document.addEventListener("pointerdown", event => event.target.closest(".charts, .zoom, #tip") || read(null, -1));
draw();
