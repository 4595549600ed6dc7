/* The table of one VM's targets. */
#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"
#include "views/top/draw.h"

enum {
    NAME_WIDTH_LEAST = 14,
    HISTORY_WIDTH_LEAST = 8,
    /* What the optional columns leave for the name and the history. */
    ROOM_KEPT = 30,
    NAME_WIDTH_USUAL = 20,
};

struct target_layout {
    int name_width;
    enum figure_id columns[FIGURE_COUNT];
    size_t column_count;
    int history_width; /* of the CPU's, and of the IPC's if it is shown */
    bool has_ipc_history;
};

static int column_width(enum figure_id id)
{
    return MAX(id == FIGURE_processes ? 5 : DRAW_NUMBER_WIDTH, (int)strlen(figure_table[id].rate.title));
}

static bool is_measured(const struct vm_snapshot *vm, enum figure_id id)
{
    VEC_EACH(target, &vm->targets)
        if (!isnan(figure_rate(id, vm, target)))
            return true;
    return false;
}

static struct target_layout lay_out(const struct vm_snapshot *vm, int width)
{
    struct target_layout layout = {.name_width = NAME_WIDTH_LEAST};
    int room = width - 1;
    FIGURES_EACH(figure, SHOWN_IN_TOP, true) {
        if (figure->top.only_if_measured &&
            (!is_measured(vm, figure->id) || room - column_width(figure->id) <= ROOM_KEPT))
            continue;
        layout.columns[layout.column_count++] = figure->id;
        room -= column_width(figure->id) + 1;
    }
    VEC_EACH(target, &vm->targets) {
        layout.name_width = MAX(layout.name_width, text_width(target->name) + 1);
        VEC_EACH(event, &target->events)
            layout.has_ipc_history |=
                derived_event_is(event, "instructions") && event->count.status <= EVENT_NOT_COUNTED;
    }
    layout.name_width =
        MAX(MIN(layout.name_width, MAX(room / 2, MIN(room - HISTORY_WIDTH_LEAST, NAME_WIDTH_USUAL))),
            NAME_WIDTH_LEAST);
    room -= layout.name_width;
    layout.has_ipc_history &= room > 2 * HISTORY_WIDTH_LEAST;
    layout.history_width = MIN(layout.has_ipc_history ? (room - 1) / 2 : room, HISTORY_LENGTH);
    if (layout.history_width < HISTORY_WIDTH_LEAST)
        layout.history_width = 0;
    return layout;
}

static void draw_heading(const struct target_layout *layout, struct canvas *canvas)
{
    canvas_left(canvas, STYLE_BAR, layout->name_width, "TARGET");
    for (size_t i = 0; i < layout->column_count; i++)
        canvas_right(canvas, STYLE_BAR, column_width(layout->columns[i]),
                     figure_table[layout->columns[i]].rate.title);
    bool roomy = layout->history_width >= 11;
    if (layout->history_width)
        canvas_right(canvas, STYLE_BAR, layout->history_width, roomy ? "CPU HISTORY" : "CPU HIST");
    if (layout->has_ipc_history)
        canvas_right(canvas, STYLE_BAR, layout->history_width, roomy ? "IPC HISTORY" : "IPC HIST");
    canvas_restyle_line(canvas, STYLE_BAR);
    canvas_end_line(canvas);
}

static void draw_row(const struct view *view, const struct target_layout *layout, const struct view_row *row,
                     struct canvas *canvas)
{
    bool low = row->target->incomplete != INCOMPLETE_NONE;
    char name[TARGET_NAME_SIZE + 1];
    TEXT_FORMAT(name, "%s%s", row->name, low ? "!" : "");
    canvas_left(canvas, low ? STYLE_WARNING : STYLE_STRONG, layout->name_width, name);
    for (size_t i = 0; i < layout->column_count; i++)
        draw_column(canvas, column_width(layout->columns[i]), layout->columns[i], row);
    draw_history(view, canvas, layout->history_width, FIGURE_cpu_ns, row);
    if (layout->has_ipc_history)
        draw_history(view, canvas, layout->history_width, FIGURE_ipc, row);
    canvas_end_line(canvas);
}

/* Whether the table's columns say all that there is to say about the event. */
static bool has_column(const struct target_snapshot *target, const struct event_count *event)
{
    static const char *const own[] = {"task-clock", "context-switches", "page-faults"};
    if (event->count.status == EVENT_SUSPECT)
        return false;
    if (text_find(own, ARRAY_COUNT(own), event->name) >= 0)
        return true;
    bool in_ipc = text_equal(event->name, "cycles") || text_equal(event->name, "instructions");
    return in_ipc && event_counts_find(&target->events, "cycles") &&
           event_counts_find(&target->events, "instructions");
}

static void draw_event(const struct event_count *event, uint64_t span_ns, struct canvas *canvas)
{
    /* The longest that draw_rate gives is about this. */
    if (canvas->column > 2 && canvas->column + (int)strlen(event->name) + 20 > canvas->width)
        canvas_end_line(canvas);
    canvas_print(canvas, STYLE_DIM, "  %s ", event->name);
    draw_rate(canvas, event, span_ns);
}

static void draw_rows(const struct target_snapshot *target, const process_snapshot_vec *rows,
                      struct canvas *canvas)
{
    VEC_EACH(row, rows) {
        if (row->pid)
            canvas_print(canvas, STYLE_PLAIN, "  %u %s:", row->tid ? row->tid : row->pid, row->name);
        else
            canvas_print(canvas, STYLE_PLAIN, "  the rest:");
        VEC_EACH(event, &row->events)
            if (event->count.value != UNMEASURED)
                draw_event(event, target->span_ns, canvas);
        canvas_end_line(canvas);
    }
}

static void draw_details(const struct target_snapshot *target, struct canvas *canvas)
{
    if (target->incomplete != INCOMPLETE_NONE) {
        canvas_print(canvas, STYLE_WARNING, "  may be low: ");
        canvas_paragraph(canvas, STYLE_WARNING, incomplete_explanation(target->incomplete));
    }
    VEC_EACH(event, &target->events)
        if (!has_column(target, event))
            draw_event(event, target->span_ns, canvas);
    if (canvas->column > 0)
        canvas_end_line(canvas);
    draw_rows(target, &target->by_process, canvas);
    draw_rows(target, &target->by_thread, canvas);
}

static const char *why_none(const struct vm_snapshot *vm)
{
    if (vm->targets.count > 0)
        return "No target passes the filter.";
    return vm->agent == AGENT_CONNECTED ? "No targets yet." : "No targets without an agent; m says why.";
}

void draw_targets(const struct view *view, const struct vm_snapshot *vm, bool details, struct canvas *canvas)
{
    struct target_layout layout = lay_out(vm, canvas->width);
    view_row_vec rows = {0};
    view_target_rows(view, vm, &rows);
    if (rows.count > 0)
        draw_heading(&layout, canvas);
    else
        canvas_paragraph(canvas, STYLE_DIM, why_none(vm));
    VEC_EACH(row, &rows) {
        draw_row(view, &layout, row, canvas);
        if (details)
            draw_details(row->target, canvas);
    }
    VEC_FREE(&rows);
}
