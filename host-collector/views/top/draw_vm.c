/* The page of one VM. */
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"
#include "views/top/draw.h"

enum {
    LABEL_WIDTH = 9,
    REASON_WIDTH = 24,
    TIME_WIDTH = 9,
    ROWS_SHOWN = 3,
};

static void draw_identity(const struct vm_snapshot *vm, struct canvas *canvas)
{
    canvas_print(canvas, STYLE_STRONG, "%.*s", text_fit(vm->vm.name, 60), vm->vm.name);
    if (vm->vm.pid)
        canvas_print(canvas, STYLE_PLAIN, "  pid %u", vm->vm.pid);
    if (vm->vm.vcpus)
        canvas_print(canvas, STYLE_PLAIN, "  %u vCPU%s", vm->vm.vcpus, vm->vm.vcpus == 1 ? "" : "s");
    if (vm->vm.state == VM_STATE_PAUSED)
        canvas_print(canvas, STYLE_STRONG, "  paused");
    canvas_print(canvas, STYLE_PLAIN, "  agent ");
    canvas_print(canvas, draw_agent_style(vm->agent), "%s", agent_status_name(vm->agent));
    canvas_print(canvas, STYLE_PLAIN, "  vPMU ");
    canvas_print(canvas, draw_vpmu_style(vm->vpmu.status), "%s", vpmu_status_name(vm->vpmu.status));
    if (vm->vpmu.reason[0] && canvas->column + (int)strlen(vm->vpmu.reason) + 3 > canvas->width)
        canvas_end_line(canvas);
    if (vm->vpmu.reason[0])
        canvas_print(canvas, STYLE_PLAIN, " (%s)", vm->vpmu.reason);
    canvas_end_line(canvas);
}

/* Two figures with their histories, side by side. */
static void draw_trends(const struct view *view, const struct vm_snapshot *vm, enum figure_id left,
                        enum figure_id right, struct canvas *canvas)
{
    struct view_row row = {.vm = vm};
    int history_width = canvas->width / 2 - (LABEL_WIDTH + 1) - (DRAW_NUMBER_WIDTH + 1) - 1;
    const enum figure_id ids[] = {left, right};
    for (size_t i = 0; i < ARRAY_COUNT(ids); i++) {
        canvas_left(canvas, STYLE_DIM, LABEL_WIDTH, figure_table[ids[i]].rate.title);
        draw_column(canvas, DRAW_NUMBER_WIDTH, ids[i], &row);
        draw_history(view, canvas, history_width, ids[i], &row);
    }
    canvas_end_line(canvas);
}

static void draw_findings(const struct view *view, const struct vm_snapshot *vm, struct canvas *canvas)
{
    if (!text_equal(view->total.vm.id, vm->vm.id) || view->total.findings.count == 0)
        return;
    char span[TEXT_NUMBER_SIZE];
    canvas_print(canvas, STYLE_BAR, "FINDINGS, over all %s", text_duration(view->total.span_ns, span));
    canvas_restyle_line(canvas, STYLE_BAR);
    canvas_end_line(canvas);
    VEC_EACH(finding, &view->total.findings) {
        canvas_print(canvas, STYLE_WARNING, "* ");
        canvas_paragraph(canvas, STYLE_PLAIN, finding->message);
    }
}

static void draw_heading(struct canvas *canvas, int first_width, const char *first, int width,
                         const char *const *titles)
{
    canvas_left(canvas, STYLE_BAR, first_width, first);
    for (; *titles; titles++)
        canvas_right(canvas, STYLE_BAR, width, *titles);
    canvas_restyle_line(canvas, STYLE_BAR);
    canvas_end_line(canvas);
}

static void draw_time(struct canvas *canvas, uint64_t ns, bool estimate)
{
    char duration[TEXT_NUMBER_SIZE], text[TEXT_NUMBER_SIZE + 1] = "-";
    if (ns != UNMEASURED)
        TEXT_FORMAT(text, "%s%s", estimate ? "~" : "", text_duration(ns, duration));
    canvas_right(canvas, ns == UNMEASURED ? STYLE_DIM : STYLE_PLAIN, TIME_WIDTH, text);
}

/* The largest few, each with its rate. */
static void draw_rows(const struct list *list, const char *label, enum rate_unit unit, uint64_t span_ns,
                      struct canvas *canvas)
{
    for (size_t i = 0; i < MIN(list->count, (size_t)ROWS_SHOWN); i++) {
        char name[CULPRIT_TEXT_SIZE], text[FIGURE_TEXT_SIZE];
        double rate =
            (unit == UNIT_CPUS ? derived_ratio : derived_per_second)(list->items[i].amount, span_ns);
        if (rate < 0.005)
            return;
        canvas_print(canvas, STYLE_DIM, "%s%s: ", label, culprit_describe(&list->items[i], name));
        canvas_print(canvas, STYLE_PLAIN, "%s%s", figure_format(unit, rate, text),
                     unit == UNIT_CPUS ? " CPUs" : "/s");
        canvas_end_line(canvas);
    }
}

static void draw_reason(const struct vm_snapshot *vm, const struct exit_reason *reason, struct canvas *canvas)
{
    char name[EXIT_NAME_SIZE + 8];
    TEXT_FORMAT(name, "%s%s", reason->name, exit_reason_is_idle(reason->name) ? " (idle)" : "");
    canvas_left(canvas, STYLE_PLAIN, REASON_WIDTH, name);
    draw_number(canvas, TIME_WIDTH, UNIT_PER_SECOND, derived_per_second(reason->count, vm->span_ns));
    draw_number(canvas, TIME_WIDTH, UNIT_SHARE, derived_ratio(reason->count, vm->exits.total));
    draw_number(canvas, TIME_WIDTH, UNIT_CPUS, derived_ratio(reason->time_ns, vm->span_ns));
    draw_time(canvas, exit_reason_percentile(reason, 0.5), true);
    draw_time(canvas, exit_reason_percentile(reason, 0.99), true);
    canvas_end_line(canvas);
    draw_rows(&reason->details, "  ", UNIT_PER_SECOND, vm->span_ns, canvas);
}

static void draw_reasons(const struct vm_snapshot *vm, struct canvas *canvas)
{
    static const char *const titles[] = {"EXITS/s", "SHARE", "vCPUs OUT", "MEDIAN", "P99", NULL};
    draw_heading(canvas, REASON_WIDTH, "EXIT REASON", TIME_WIDTH, titles);
    VEC_EACH(reason, &vm->exits.reasons)
        draw_reason(vm, reason, canvas);
    if (vm->exits.lost)
        draw_reason(
            vm,
            &(struct exit_reason){.name = "(reason lost)", .count = vm->exits.lost, .time_ns = UNMEASURED},
            canvas);
    if (vm->exits.total == 0)
        canvas_paragraph(canvas, STYLE_DIM, "No exits in this interval.");
}

static uint64_t exits_of_vcpu(const struct vm_snapshot *vm, uint32_t vcpu)
{
    VEC_EACH(counted, &vm->exits.by_vcpu)
        if (vm->has_exits && counted->vcpu == vcpu)
            return counted->count;
    return UNMEASURED;
}

static void draw_vcpus(const struct vm_snapshot *vm, struct canvas *canvas)
{
    static const char *const titles[] = {"CPU", "STEAL", "EXITS/s", NULL};
    draw_heading(canvas, REASON_WIDTH, "vCPU", TIME_WIDTH, titles);
    VEC_EACH(times, &vm->host.by_vcpu) {
        char number[TEXT_NUMBER_SIZE];
        TEXT_FORMAT(number, "%u", times->vcpu);
        canvas_left(canvas, STYLE_PLAIN, REASON_WIDTH, number);
        draw_number(canvas, TIME_WIDTH, UNIT_CPUS, derived_ratio(times->run_ns, vm->span_ns));
        draw_number(canvas, TIME_WIDTH, UNIT_SHARE, derived_ratio(times->wait_ns, vm->span_ns));
        draw_number(canvas, TIME_WIDTH, UNIT_PER_SECOND,
                    derived_per_second(exits_of_vcpu(vm, times->vcpu), vm->span_ns));
        canvas_end_line(canvas);
    }
}

static void draw_host_events(const struct vm_snapshot *vm, struct canvas *canvas)
{
    enum {
        RATE_WIDTH = 24
    };
    canvas_left(canvas, STYLE_BAR, REASON_WIDTH, "HOST EVENT");
    canvas_left(canvas, STYLE_BAR, RATE_WIDTH, "IN THE GUEST");
    draw_heading(canvas, RATE_WIDTH, "IN THE HOST", 0, (const char *const[]){NULL});
    VEC_EACH(event, &vm->host.events) {
        canvas_left(canvas, STYLE_PLAIN, REASON_WIDTH, event->name);
        if (event->is_unsplit) {
            draw_rate(canvas, &(struct event_count){.count = event->both}, vm->span_ns);
            canvas_print(canvas, STYLE_DIM, " in both modes");
            canvas_end_line(canvas);
            continue;
        }
        draw_rate(canvas, &(struct event_count){.count = event->guest}, vm->span_ns);
        canvas->column = REASON_WIDTH + RATE_WIDTH + 2;
        draw_rate(canvas, &(struct event_count){.count = event->host}, vm->span_ns);
        canvas_end_line(canvas);
    }
}

void draw_vm(const struct view *view, const struct vm_snapshot *vm, struct canvas *canvas)
{
    draw_identity(vm, canvas);
    if (vm->has_host || vm->has_exits) {
        draw_trends(view, vm, FIGURE_vcpu_run_ns, FIGURE_exit_rate, canvas);
        draw_trends(view, vm, FIGURE_vcpu_wait_ns, FIGURE_exit_overhead, canvas);
        draw_trends(view, vm, FIGURE_vmm_run_ns, FIGURE_throttled_ns, canvas);
        if (quantity_or_zero(vm->host.halt_poll_ns) ||
            (vm->has_guest && vm->guest.overhead_guest_ns != UNMEASURED))
            draw_trends(view, vm, FIGURE_halt_poll_ns, FIGURE_overhead_guest_ns, canvas);
        draw_rows(&vm->host.waited_for, "Waited for ", UNIT_CPUS, vm->span_ns, canvas);
    } else {
        canvas_paragraph(canvas, STYLE_DIM, "No host side: vCPUs, steal and exits are not measured.");
    }
    draw_findings(view, vm, canvas);
    draw_targets(view, vm, true, canvas);
    if (vm->has_host && vm->host.by_vcpu.count > 0)
        draw_vcpus(vm, canvas);
    if (vm->has_exits)
        draw_reasons(vm, canvas);
    if (vm->has_host && vm->host.events.count > 0)
        draw_host_events(vm, canvas);
}
