#include "views/top/view.h"

#include <limits.h>
#include <math.h>

#include "base/text.h"

/* What "s" steps through: columns that are in sight at every width. */
static const int vm_orders[] = {FIGURE_vcpu_run_ns, FIGURE_vcpu_wait_ns, FIGURE_exit_rate, VIEW_BY_NAME};
static const int target_orders[] = {FIGURE_cpu_ns, FIGURE_ipc, FIGURE_switch_rate, FIGURE_fault_rate,
                                    VIEW_BY_NAME};

void view_init(struct view *view, uint64_t interval_ns)
{
    *view = (struct view){
        .interval_ns = interval_ns, .vms.column = vm_orders[0], .targets.column = target_orders[0]};
}

void view_deinit(struct view *view)
{
    snapshot_deinit(&view->interval);
    history_deinit(&view->history);
    vm_snapshot_deinit(&view->total);
    VEC_EACH(message, &view->messages)
        free(*message);
    VEC_FREE(&view->messages);
}

void view_take_interval(struct view *view, const struct snapshot *interval)
{
    if (view->paused) {
        view->missed++;
        return;
    }
    for (size_t i = 0; i < MIN(view->missed, HISTORY_LENGTH); i++)
        history_add_gap(&view->history);
    view->missed = 0;
    snapshot_deinit(&view->interval);
    snapshot_copy(&view->interval, interval);
    history_add(&view->history, interval);
}

bool view_wants_totals(const struct view *view)
{
    const struct vm_snapshot *vm = view->is_open ? view_selected_vm(view) : NULL;
    return vm && (!text_equal(view->total.vm.id, vm->vm.id) || view->total.elapsed_ns < vm->elapsed_ns);
}

void view_take_totals(struct view *view, const struct snapshot *totals)
{
    VEC_EACH(vm, &totals->vms) {
        if (!text_equal(vm->vm.id, view->selected))
            continue;
        view->total.vm = vm->vm;
        view->total.elapsed_ns = vm->elapsed_ns;
        view->total.span_ns = vm->span_ns;
        view->total.findings.count = 0;
        VEC_EACH(finding, &vm->findings)
            VEC_PUSH(&view->total.findings, *finding);
    }
}

void view_take_message(struct view *view, const char *text)
{
    if (view->messages.count == VIEW_MESSAGES_MAX) {
        free(view->messages.items[0]);
        VEC_REMOVE(&view->messages, 0);
    }
    VEC_PUSH(&view->messages, memory_copy_string(text));
    if (view->overlay != OVERLAY_MESSAGES)
        view->unread = MIN(view->unread + 1, view->messages.count);
}

/* What was not measured comes last in both directions. */
static int compare_rows(const void *left_row, const void *right_row)
{
    const struct view_row *left = left_row, *right = right_row;
    if (!isnan(left->value) != !isnan(right->value))
        return isnan(left->value) ? 1 : -1;
    int order = (left->value < right->value) - (left->value > right->value);
    if (!order)
        order = strverscmp(left->name, right->name);
    if (!order)
        order = strcmp(left->vm->vm.id, right->vm->vm.id);
    return left->reversed ? -order : order;
}

static void add_row(view_row_vec *rows, const struct view_order *order, const struct vm_snapshot *vm,
                    const struct target_snapshot *target)
{
    double value = order->column == VIEW_BY_NAME ? 0 : figure_rate(order->column, vm, target);
    VEC_PUSH(rows,
             ((struct view_row){vm, target, target ? target->name : vm->vm.name, value, order->reversed}));
}

static bool vm_passes(const struct vm_snapshot *vm, const char *filter)
{
    char pid[TEXT_NUMBER_SIZE];
    TEXT_FORMAT(pid, "%u", vm->vm.pid);
    return strcasestr(vm->vm.name, filter) || text_equal(pid, filter) ||
           text_equal(agent_status_name(vm->agent), filter) ||
           text_equal(vpmu_status_name(vm->vpmu.status), filter);
}

void view_vm_rows(const struct view *view, view_row_vec *rows)
{
    rows->count = 0;
    VEC_EACH(vm, &view->interval.vms)
        if (vm_passes(vm, view->vms.filter))
            add_row(rows, &view->vms, vm, NULL);
    VEC_SORT(rows, compare_rows);
}

void view_target_rows(const struct view *view, const struct vm_snapshot *vm, view_row_vec *rows)
{
    rows->count = 0;
    VEC_EACH(target, &vm->targets)
        if (strcasestr(target->name, view->targets.filter))
            add_row(rows, &view->targets, vm, target);
    VEC_SORT(rows, compare_rows);
}

size_t view_cursor(const struct view *view, const view_row_vec *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        if (text_equal(rows->items[i].vm->vm.id, view->selected))
            return i;
    return 0;
}

const struct vm_snapshot *view_selected_vm(const struct view *view)
{
    VEC_EACH(vm, &view->interval.vms)
        if (text_equal(vm->vm.id, view->selected))
            return vm;
    return NULL;
}

struct view_order *view_current_order(struct view *view)
{
    return view->is_open ? &view->targets : &view->vms;
}

/* Returns whether there is a row. */
static bool move_cursor(struct view *view, int lines)
{
    view_row_vec rows = {0};
    view_vm_rows(view, &rows);
    bool any = rows.count > 0;
    if (any) {
        long index = (long)view_cursor(view, &rows) + lines;
        TEXT_COPY(view->selected, rows.items[MIN((size_t)MAX(index, 0), rows.count - 1)].vm->vm.id);
    }
    VEC_FREE(&rows);
    return any;
}

/* By how many lines the key moves, or 0. */
static int lines_of(const struct view *view, int key)
{
    switch (key) {
    case VIEW_KEY_UP:
    case 'k':
        return -1;
    case VIEW_KEY_DOWN:
    case 'j':
        return 1;
    case VIEW_KEY_PAGE_UP:
        return -view->page_lines;
    case VIEW_KEY_PAGE_DOWN:
        return view->page_lines;
    case VIEW_KEY_HOME:
    case 'g':
        return -SHRT_MAX;
    case VIEW_KEY_END:
    case 'G':
        return SHRT_MAX;
    default:
        return 0;
    }
}

static void type_filter(struct view *view, int key)
{
    struct view_order *order = view_current_order(view);
    size_t length = strlen(order->filter);
    if (key == VIEW_KEY_BACKSPACE) {
        while (length > 0 && (order->filter[--length] & 0xc0) == 0x80)
            continue;
    } else if (key >= ' ' && key <= UCHAR_MAX) {
        if (length + 1 < sizeof order->filter)
            order->filter[length++] = (char)key;
    } else {
        view->typing = false;
        length = key == VIEW_KEY_ESCAPE ? 0 : length;
    }
    order->filter[length] = '\0';
}

static void sort_by_next(struct view *view)
{
    const int *columns = view->is_open ? target_orders : vm_orders;
    struct view_order *order = view_current_order(view);
    size_t index = 0;
    while (columns[index] != order->column)
        index++;
    order->column = columns[order->column == VIEW_BY_NAME ? 0 : index + 1];
    order->reversed = false;
}

static void toggle_overlay(struct view *view, enum view_overlay overlay)
{
    view->overlay = view->overlay == overlay ? OVERLAY_NONE : overlay;
    view->page_scroll = 0;
    if (view->overlay == OVERLAY_MESSAGES)
        view->unread = 0;
}

static void go_back(struct view *view)
{
    struct view_order *order = view_current_order(view);
    if (view->overlay)
        toggle_overlay(view, view->overlay);
    else if (order->filter[0])
        order->filter[0] = '\0';
    else
        view->is_open = false;
}

static void take_page_key(struct view *view, int key)
{
    if (key == 's') {
        sort_by_next(view);
    } else if (key == 'r') {
        view_current_order(view)->reversed ^= true;
    } else if (key == '/') {
        view->typing = true;
    } else if ((key == VIEW_KEY_ENTER || key == VIEW_KEY_RIGHT) && !view->is_open) {
        view->is_open = move_cursor(view, 0);
        view->page_scroll = 0;
    }
}

void view_take_key(struct view *view, int key)
{
    int lines = lines_of(view, key);
    if (view->typing)
        type_filter(view, key);
    else if (lines && (view->is_open || view->overlay))
        view->page_scroll = MIN(MAX(view->page_scroll + lines, 0), SHRT_MAX);
    else if (lines)
        move_cursor(view, lines);
    else if (key == 'q' || key == 'Q')
        view->done = true;
    else if (key == 'p' || key == ' ')
        view->paused ^= true;
    else if (key == '?' || key == 'h')
        toggle_overlay(view, OVERLAY_HELP);
    else if (key == 'm')
        toggle_overlay(view, OVERLAY_MESSAGES);
    else if (key == VIEW_KEY_ESCAPE || key == VIEW_KEY_LEFT || key == VIEW_KEY_BACKSPACE)
        go_back(view);
    else if (!view->overlay)
        take_page_key(view, key);
}
