// Draws the charts from the data that chart_data.c writes. Names come from guests: they go in as text only.
"use strict";

const PARTIAL = 1, ESTIMATE = 2, LOW = 4;
const COLOURS = 8;
const SIZE = 1000; // of a chart's own coordinates, either way

const data = JSON.parse(document.getElementById("data").textContent);
const FORMATS = {"cpus": fixed, "ratio": fixed, "share": percent, "per-second": scaled, "count": scaled};
const CHARTS = data.charts.map(chart => ({...chart, format: FORMATS[chart.format]}));
const edges = data.edges;
const start = edges[0];
const duration = Math.max(edges[edges.length - 1] - start, 1);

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
    const point = series.points[index];
    if (point === null)
        return null;
    const [mean, least, most, flags] = Array.isArray(point) ? point : [point, point, point, 0];
    return {mean, least, most, flags};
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
    const step = seconds.map(s => 1000 * s).find(ms => duration / ms <= 8) ?? Math.ceil(duration / 8 / 864e5) * 864e5;
    const [from, to] = step < 1000 ? [11, step < 100 ? 22 : 21] : step < 60e3 ? [11, 19] : duration < 864e5 ? [11, 16] : [5, 16];
    const ticks = [];
    for (let time = Math.ceil((data.origin + start) / step) * step - data.origin; time <= start + duration; time += step)
        ticks.push({x: across(time), label: clock(time).slice(from, to).replace("T", " ")});
    return ticks;
}

const ticks = timeTicks();

function roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(value));
    return power * [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8, 10].find(factor => factor * power >= value * 0.9999);
}

// A value holds for its whole interval, so it is a step. The line is not joined to a gap, nor to a step that has one.
function drawSeries(group, series, top) {
    const up = value => (SIZE * (1 - value / top)).toFixed(0);
    let line = "", partial = "", band = "", area = "", joined = false;
    series.points.forEach((_, index) => {
        const point = pointAt(series, index);
        const whole = point && !(point.flags & PARTIAL);
        if (point) {
            const left = across(edges[index]), right = across(edges[index + 1]), y = up(point.mean);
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

function drawChart(charts, kind, vm) {
    const all = vm.series.filter(series => series.column === kind.column && series.points.some(point => point !== null));
    const chart = addFrame(charts, kind.ofTargets ? "tall" : "", kind.title, all.length ? kind.unit : "not measured");
    chart.dataset.column = kind.column;
    if (!all.length)
        return;
    const peaks = all.map(series => Math.max(...series.points.map((_, index) => pointAt(series, index)?.most ?? 0)));
    const top = roundUp(Math.max(kind.least, 1.02 * Math.max(...peaks)));
    const svg = addCanvas(chart);
    addPath(svg, "grid", ticks.map(tick => `M${tick.x} 0V${SIZE}`).join(""));
    add(svg.parentNode, "span", "", kind.format(top)).style.top = "0";
    add(svg.parentNode, "span", "", "0").style.top = "100%";
    for (const series of all.reverse()) {
        const group = add(svg, "g");
        if (kind.ofTargets)
            paint(group, series.target).dataset.target = series.target;
        else
            group.style.color = `var(--${kind.column})`;
        drawSeries(group, series, top);
    }
}

function drawFinding(charts, finding) {
    const marks = [...finding.at.matchAll(/1+/g)].map(
        run => `M${across(edges[run.index])} 0H${across(edges[run.index + run[0].length])}V${SIZE}H${across(edges[run.index])}z`);
    addPath(addCanvas(addFrame(charts, "strip", finding.code, "finding")), "mark", marks.join(""));
}

function describe(vm, kind, target, index) {
    const series = vm.series.find(one => one.column === kind.column && one.target === target);
    const point = series && pointAt(series, index);
    if (!point)
        return "-";
    const notes = [point.most > point.least && `peak ${kind.format(point.most)}`, point.flags & PARTIAL && "has a gap",
                   point.flags & LOW && "may be low"].filter(Boolean);
    return (point.flags & ESTIMATE ? "~" : "") + kind.format(point.mean) + (notes.length ? ` (${notes.join(", ")})` : "");
}

function fillTip(tip, vm, index) {
    const [from, to] = [edges[index], edges[index + 1]];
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
        addRow("", ["CPU", "IPC"]).className = "quiet";
    vm.targets.forEach((name, target) => {
        const row = addRow(name, CHARTS.filter(kind => kind.ofTargets).map(kind => describe(vm, kind, target, index)));
        row.firstChild.prepend(paint(add(row, "i", "key"), target));
    });
    for (const kind of CHARTS.filter(one => !one.ofTargets))
        addRow(kind.title, [describe(vm, kind, -1, index)]);
    for (const finding of vm.findings.filter(one => one.at[index] === "1"))
        add(tip, "p", "warning", finding.code);
}

const tip = add(document.body, "div");
tip.id = "tip";
const cursors = [];

function showHover(shown) {
    [tip, ...cursors].forEach(element => element.hidden = !shown);
}

// The cursor moves in every VM's charts, which share one time axis.
function hover(event, charts, vm) {
    const box = charts.getBoundingClientRect();
    const time = start + duration * (event.clientX - box.left) / box.width;
    const after = edges.findIndex(edge => edge > time);
    showHover(after > 0);
    if (after <= 0)
        return;
    for (const cursor of cursors) {
        cursor.style.left = `${100 * across(edges[after - 1]) / SIZE}%`;
        cursor.style.width = `${100 * (edges[after] - edges[after - 1]) / duration}%`;
    }
    fillTip(tip, vm, after - 1);
    tip.style.left = "0";
    const fitsRight = event.clientX + tip.offsetWidth + 40 < innerWidth;
    tip.style.left = `${Math.max(0, fitsRight ? event.clientX + 20 : event.clientX - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.max(0, Math.min(event.clientY + 12, innerHeight - tip.offsetHeight - 8))}px`;
}

// The table of targets is the legend, and pointing at a row picks out its lines.
function linkLegend(section) {
    const pick = target => section.querySelectorAll("g[data-target]").forEach(
        group => group.classList.toggle("muted", target !== null && group.dataset.target !== target));
    for (const row of section.querySelectorAll("tr[data-target]")) {
        row.firstChild.prepend(paint(add(row, "i", "key"), Number(row.dataset.target)));
        row.addEventListener("pointerenter", () => pick(row.dataset.target));
        row.addEventListener("pointerleave", () => pick(null));
    }
}

data.vms.forEach((vm, number) => {
    const section = document.getElementById(`vm${number}`);
    const charts = section.querySelector(".charts");
    vm.findings.forEach(finding => drawFinding(charts, finding));
    CHARTS.forEach(kind => drawChart(charts, kind, vm));
    const axis = add(charts, "div", "axis");
    for (const tick of ticks)
        add(axis, "span", "", tick.label).style.left = `${100 * tick.x / SIZE}%`;
    cursors.push(add(charts, "div", "cursor"));
    charts.addEventListener("pointermove", event => hover(event, charts, vm));
    charts.addEventListener("pointerleave", () => showHover(false));
    linkLegend(section);
});
showHover(false);
