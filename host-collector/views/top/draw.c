#include "views/top/draw.h"

#include <math.h>
#include <time.h>

#include "analysis/derived.h"
#include "base/clock.h"
#include "base/text.h"

enum style draw_agent_style(enum agent_status status)
{
    if (status == AGENT_CONNECTED)
        return STYLE_GOOD;
    return status == AGENT_NO_VSOCK || status == AGENT_UNREACHABLE ? STYLE_DIM : STYLE_BAD;
}

enum style draw_vpmu_style(enum vpmu_status status)
{
    if (status == VPMU_WORKING || status == VPMU_UNKNOWN)
        return status == VPMU_WORKING ? STYLE_GOOD : STYLE_DIM;
    return status == VPMU_MISCOUNTING ? STYLE_BAD : STYLE_WARNING;
}

void draw_rate(struct canvas *canvas, const struct event_count *event, uint64_t span_ns)
{
    const struct count *count = &event->count;
    double rate = derived_per_second(count->value, span_ns) * (event->unit.scale > 0 ? event->unit.scale : 1);
    char text[FIGURE_TEXT_SIZE];
    const char *mark = count->status == EVENT_SCALED ? "~" : "";
    if (isnan(rate) || count->status == EVENT_SUSPECT)
        canvas_print(canvas, STYLE_WARNING, "%s", event_status_name(count->status));
    else if (derived_event_is_time(event))
        canvas_print(canvas, STYLE_PLAIN, "%s%s CPUs", mark, figure_format(UNIT_CPUS, rate / 1e9, text));
    else
        canvas_print(canvas, STYLE_PLAIN, "%s%s%s%s/s", mark, figure_format(UNIT_PER_SECOND, rate, text),
                     event->unit.name[0] ? " " : "", event->unit.name);
    if (count->status == EVENT_SCALED)
        canvas_print(canvas, STYLE_DIM, " (from %.0f%%)", floor(100 * count->coverage));
}

static void put_number(struct canvas *canvas, enum style style, int width, enum rate_unit unit, double value,
                       bool estimate)
{
    char number[FIGURE_TEXT_SIZE], text[FIGURE_TEXT_SIZE + 1];
    TEXT_FORMAT(text, "%s%s", estimate ? "~" : "", figure_format(unit, value, number));
    canvas_right(canvas, isnan(value) ? STYLE_DIM : style, width, text);
}

void draw_number(struct canvas *canvas, int width, enum rate_unit unit, double value)
{
    put_number(canvas, STYLE_PLAIN, width, unit, value, false);
}

void draw_column(struct canvas *canvas, int width, enum figure_id id, const struct view_row *row)
{
    double value = figure_rate(id, row->vm, row->target);
    const struct delays *delays = row->target ? &row->target->delays : &row->vm->delays;
    bool high = figure_table[id].has_cause && delays_is_problem(delays, figure_table[id].cause);
    put_number(canvas, high ? STYLE_WARNING : STYLE_PLAIN, width, figure_table[id].rate.unit, value,
               figure_is_estimate(id, row->vm, row->target));
}

void draw_history(const struct view *view, struct canvas *canvas, int width, enum figure_id id,
                  const struct view_row *row)
{
    static const double least_full[] = {
        [UNIT_COUNT] = 1, [UNIT_CPUS] = 1, [UNIT_SHARE] = 0.1, [UNIT_PER_SECOND] = 1000, [UNIT_RATIO] = 2};
    width = MIN(MAX(width, 0), HISTORY_LENGTH);
    const float *values = history_get(&view->history, row->vm, row->target, id, width);
    double full = least_full[figure_table[id].rate.unit];
    for (int i = 0; i < width; i++)
        full = fmax(full, values[i]);
    canvas_sparkline(canvas, values, width, full);
}

static void draw_title(struct view *view, struct canvas *canvas)
{
    canvas_print(canvas, STYLE_STRONG, "vmperf top");
    size_t count = view->interval.vms.count;
    if (count > 0) {
        time_t seconds = (time_t)(view->interval.vms.items[0].wall_ns / NS_PER_SECOND);
        struct tm local;
        if (localtime_r(&seconds, &local))
            canvas_print(canvas, STYLE_PLAIN, "  %02d:%02d:%02d", local.tm_hour, local.tm_min, local.tm_sec);
    }
    if (view->paused)
        canvas_print(canvas, STYLE_WARNING, "  PAUSED");
    const struct view_order *order = view_current_order(view);
    canvas_print(canvas, STYLE_PLAIN, "  %zu VM%s  every %g s  sorted by %s%s", count, count == 1 ? "" : "s",
                 (double)view->interval_ns / 1e9,
                 order->column == VIEW_BY_NAME ? "name" : figure_table[order->column].rate.title,
                 order->reversed ? ", reversed" : "");
    canvas_end_line(canvas);
}

static void draw_key(struct canvas *canvas, const char *key, const char *action)
{
    canvas_print(canvas, STYLE_STRONG, "%s", key);
    canvas_print(canvas, STYLE_DIM, " %s  ", action);
}

static void draw_footer(struct view *view, struct canvas *canvas)
{
    const char *filter = view_current_order(view)->filter;
    if (view->typing || (filter[0] && !view->overlay)) {
        canvas_print(canvas, STYLE_WARNING, "filter: %s%s  ", filter, view->typing ? "_" : "");
        if (view->typing)
            draw_key(canvas, "Enter", "keep");
        draw_key(canvas, "Esc", "clear");
    } else if (view->overlay || view->is_open) {
        draw_key(canvas, "Esc", "back");
    }
    if (view->typing)
        return;
    draw_key(canvas, "q", "quit");
    draw_key(canvas, "?", "help");
    if (!view->overlay) {
        if (!view->is_open)
            draw_key(canvas, "Enter", "open");
        draw_key(canvas, "s", "sort");
        draw_key(canvas, "/", "filter");
        draw_key(canvas, "p", view->paused ? "go on" : "pause");
    }
    if (view->unread)
        canvas_print(canvas, STYLE_WARNING, "m %zu new message%s", view->unread,
                     view->unread == 1 ? "" : "s");
}

static void draw_entry(struct canvas *canvas, const char *term, const char *meaning)
{
    canvas_left(canvas, STYLE_STRONG, 14, term);
    canvas_paragraph(canvas, STYLE_PLAIN, meaning);
}

static void draw_help(struct canvas *canvas)
{
    draw_entry(canvas, "Up Down j k", "choose a VM, or scroll; also PgUp, PgDn, Home and End");
    draw_entry(canvas, "Enter", "open the VM: its findings, targets, exit reasons and vCPUs");
    draw_entry(canvas, "Esc", "clear the filter, or go back");
    draw_entry(canvas, "s  r", "sort by the next column; reverse the order");
    draw_entry(canvas, "/", "filter by part of a name; VMs also by a pid or a state");
    draw_entry(canvas, "p", "pause the screen; measuring goes on");
    draw_entry(canvas, "m", "messages: what is not measured, and how to fix that");
    draw_entry(canvas, "q", "quit");
    canvas_end_line(canvas);
    draw_entry(canvas, "-", "not measured, which is not 0; in a history, a gap");
    draw_entry(canvas, "~1.20", "an estimate, as when an event had a counter for part of the time");
    draw_entry(canvas, "!", "the target's counts may be low; its VM's page says why");
    for (int of_target = 0; of_target < 2; of_target++) {
        canvas_end_line(canvas);
        canvas_paragraph(canvas, STYLE_ACCENT,
                         of_target ? "Of a target, from inside:" : "Of a VM, from the host:");
        for (const struct figure *figure = figure_table; figure < figure_table + FIGURE_COUNT; figure++)
            if (figure->is_of_target == of_target && figure->rate.key)
                draw_entry(canvas, figure->rate.title, figure->rate.help);
    }
}

static void draw_messages(const struct view *view, struct canvas *canvas)
{
    canvas_paragraph(canvas, STYLE_ACCENT, view->messages.count ? "Messages, newest first:" : "No messages.");
    for (size_t i = view->messages.count; i-- > 0;) {
        canvas_print(canvas, STYLE_DIM, "* ");
        canvas_paragraph(canvas, STYLE_PLAIN, view->messages.items[i]);
    }
}

/* Returns the number of its lines. */
static int draw_page_from(const struct view *view, struct canvas *canvas, int row)
{
    canvas->row = row;
    const struct vm_snapshot *vm = view_selected_vm(view);
    if (view->overlay == OVERLAY_HELP)
        draw_help(canvas);
    else if (view->overlay == OVERLAY_MESSAGES)
        draw_messages(view, canvas);
    else if (vm)
        draw_vm(view, vm, canvas);
    else
        canvas_paragraph(canvas, STYLE_WARNING, "This VM has gone.");
    return canvas->row - row;
}

/* Returns the number of lines that are left below. */
static int draw_page(struct view *view, struct canvas *canvas)
{
    int lines = draw_page_from(view, canvas, canvas->bottom); /* out of sight, for its length */
    view->page_scroll = MAX(MIN(view->page_scroll, lines - view->page_lines), 0);
    draw_page_from(view, canvas, canvas->top - view->page_scroll);
    return lines - view->page_scroll - view->page_lines;
}

void draw_screen(struct view *view, struct canvas *canvas)
{
    draw_title(view, canvas);
    canvas->top = 1;
    canvas->bottom = canvas->height - 1;
    view->page_lines = MAX(canvas->bottom - canvas->top, 1);
    int below = view->is_open || view->overlay ? draw_page(view, canvas) : draw_list(view, canvas);

    canvas->top = 0;
    canvas->bottom = canvas->height;
    if (below > 0) {
        canvas->row = 0;
        canvas->column = MAX(canvas->width - 11, 0);
        canvas_print(canvas, STYLE_ACCENT, "%5d below", below);
    }
    canvas->row = canvas->height - 1;
    canvas->column = 0;
    draw_footer(view, canvas);
}
