/* The first page: one line for each VM, and in the room that is left, the targets of the chosen one. */
#include "analysis/merge/verdict.h"
#include "base/text.h"
#include "views/top/draw.h"

enum {
    NAME_WIDTH_LEAST = 16,
    PID_WIDTH = 7,
    REASON_WIDTH = 14,
    VPMU_WIDTH = 11,
    AGENT_WIDTH = 12,
    PREVIEW_LINES_LEAST = 4,
    HELD_UP_SHOWN = 4,
};

struct list_layout {
    int name_width;
    bool has_pid;
    enum figure_id columns[FIGURE_COUNT];
    size_t column_count; /* the first three are always there; the others come as the screen gets wider */
    int history_width;
};

static int column_width(enum figure_id id)
{
    return MAX(DRAW_NUMBER_WIDTH, (int)strlen(figure_table[id].rate.title));
}

/* Takes a field and its blank from the room, if it is there. */
static bool take(int *room, int width)
{
    if (*room <= width)
        return false;
    *room -= width + 1;
    return true;
}

static struct list_layout lay_out(const struct view *view, int width)
{
    struct list_layout layout = {.name_width = NAME_WIDTH_LEAST, .column_count = 3};
    size_t count = 0;
    FIGURES_EACH(figure, SHOWN_IN_TOP, false)
        layout.columns[count++] = figure->id;
    int room = width - (NAME_WIDTH_LEAST + 1) - (REASON_WIDTH + 1) - (VPMU_WIDTH + 1) - AGENT_WIDTH;
    for (size_t i = 0; i < layout.column_count; i++)
        room -= column_width(layout.columns[i]) + 1;
    VEC_EACH(vm, &view->interval.vms)
        layout.name_width = MAX(layout.name_width, text_width(vm->vm.name));
    layout.name_width = MAX(MIN(MIN(layout.name_width, 40), NAME_WIDTH_LEAST + room), 8);
    room -= layout.name_width - NAME_WIDTH_LEAST;
    layout.has_pid = take(&room, PID_WIDTH);
    while (layout.column_count < count && take(&room, column_width(layout.columns[layout.column_count])))
        layout.column_count++;
    layout.history_width = room > 11 ? MIN(room - 1, HISTORY_LENGTH) : 0;
    return layout;
}

static void draw_heading(const struct list_layout *layout, struct canvas *canvas)
{
    canvas_left(canvas, STYLE_BAR, layout->name_width, "VM");
    if (layout->has_pid)
        canvas_right(canvas, STYLE_BAR, PID_WIDTH, "PID");
    for (size_t i = 0; i < layout->column_count; i++)
        canvas_right(canvas, STYLE_BAR, column_width(layout->columns[i]),
                     figure_table[layout->columns[i]].rate.title);
    canvas_left(canvas, STYLE_BAR, REASON_WIDTH, "TOP REASON");
    canvas_left(canvas, STYLE_BAR, VPMU_WIDTH, "vPMU");
    canvas_left(canvas, STYLE_BAR, AGENT_WIDTH, "AGENT");
    if (layout->history_width)
        canvas_right(canvas, STYLE_BAR, layout->history_width, "CPU HISTORY");
    canvas_restyle_line(canvas, STYLE_BAR);
    canvas_end_line(canvas);
}

static bool shares_name(const struct view *view, const struct vm_snapshot *vm)
{
    VEC_EACH(other, &view->interval.vms)
        if (other != vm && text_equal(other->vm.name, vm->vm.name))
            return true;
    return false;
}

static void draw_row(const struct view *view, const struct list_layout *layout, const struct view_row *row,
                     struct canvas *canvas)
{
    const struct vm_snapshot *vm = row->vm;
    char pid[TEXT_NUMBER_SIZE] = "-", name[VM_NAME_SIZE + TEXT_NUMBER_SIZE];
    if (vm->vm.pid)
        TEXT_FORMAT(pid, "%u", vm->vm.pid);
    TEXT_COPY(name, vm->vm.name);
    if (!layout->has_pid && vm->vm.pid && shares_name(view, vm))
        TEXT_APPEND(name, ":%s", pid);
    canvas_left(canvas, STYLE_STRONG, layout->name_width, name);
    if (layout->has_pid)
        canvas_right(canvas, STYLE_DIM, PID_WIDTH, pid);
    for (size_t i = 0; i < layout->column_count; i++)
        draw_column(canvas, column_width(layout->columns[i]), layout->columns[i], row);
    bool has_reason = vm->has_exits && vm->exits.reasons.count > 0 && vm->exits.reasons.items[0].count > 0;
    canvas_left(canvas, has_reason ? STYLE_PLAIN : STYLE_DIM, REASON_WIDTH,
                has_reason ? vm->exits.reasons.items[0].name : "-");
    canvas_left(canvas, draw_vpmu_style(vm->vpmu.status), VPMU_WIDTH, vpmu_status_name(vm->vpmu.status));
    if (vm->vm.state == VM_STATE_PAUSED)
        canvas_left(canvas, STYLE_STRONG, AGENT_WIDTH, "VM paused");
    else
        canvas_left(canvas, draw_agent_style(vm->agent), AGENT_WIDTH, agent_status_name(vm->agent));
    draw_history(view, canvas, layout->history_width, FIGURE_vcpu_run_ns, row);
}

typedef VEC(struct verdict) verdict_vec;

/* The VMs that are held up in this interval, the worst first. */
static verdict_vec find_held_up(const view_row_vec *rows)
{
    static const episode_vec no_episodes;
    verdict_vec verdicts = {0};
    VEC_EACH(row, rows) {
        struct verdict verdict;
        verdict_init(&verdict, row->vm, &no_episodes, false);
        if (verdict.problems.count > 0)
            VEC_PUSH(&verdicts, verdict);
    }
    VEC_SORT(&verdicts, verdict_worst_first);
    return verdicts;
}

/* One line for each of the first few. It releases the verdicts. */
static void draw_held_up(verdict_vec *verdicts, int lines, struct canvas *canvas)
{
    VEC_EACH(verdict, verdicts) {
        const struct problem *problem = verdict->problems.items;
        if (verdict - verdicts->items < lines) {
            canvas_print(canvas, STYLE_WARNING, "%s%s%s: %s%.0f%% ", verdict->vm->vm.name,
                         problem->target ? ", " : "", problem->target ? problem->target : "",
                         problem->cause.is_estimate ? "~" : "", 100 * problem->cause.share);
            canvas_print(canvas, STYLE_PLAIN, "%s", problem->cause.message);
            canvas_end_line(canvas);
        }
        verdict_deinit(verdict);
    }
    VEC_FREE(verdicts);
}

int draw_list(struct view *view, struct canvas *canvas)
{
    struct list_layout layout = lay_out(view, canvas->width);
    draw_heading(&layout, canvas);
    view_row_vec rows = {0};
    view_vm_rows(view, &rows);
    int count = (int)rows.count, cursor = (int)view_cursor(view, &rows);
    verdict_vec held_up = find_held_up(&rows);
    int held_up_lines = MIN(MIN((int)held_up.count, HELD_UP_SHOWN), (canvas->bottom - canvas->row) / 3);
    int lines = view->page_lines = MAX(canvas->bottom - canvas->row - held_up_lines, 1);
    int first = MAX(MIN(MIN(view->list_scroll, cursor), count - lines), MAX(cursor - lines + 1, 0));
    view->list_scroll = first;

    for (int i = first; i < MIN(count, first + lines); i++) {
        draw_row(view, &layout, &rows.items[i], canvas);
        if (i == cursor)
            canvas_restyle_line(canvas, STYLE_SELECTED);
        canvas_end_line(canvas);
    }
    draw_held_up(&held_up, held_up_lines, canvas);
    if (count == 0) {
        canvas_paragraph(canvas, STYLE_DIM,
                         view->interval.vms.count ? "No VM passes the filter."
                                                  : "Waiting for a VM's readings.");
    } else if (canvas->bottom - canvas->row >= PREVIEW_LINES_LEAST) {
        canvas_end_line(canvas);
        canvas_print(canvas, STYLE_ACCENT, "In %s:", rows.items[cursor].name);
        canvas_end_line(canvas);
        draw_targets(view, rows.items[cursor].vm, false, canvas);
    }
    VEC_FREE(&rows);
    return count - first - lines;
}
