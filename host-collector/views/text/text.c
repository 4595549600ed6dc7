#include <inttypes.h>
#include <math.h>

#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/text/formats.h"

enum {
    VALUE_WIDTH = 20,
    NAME_WIDTH = 26,
    PAGE_WIDTH = 100,
    REMARK_SIZE = 200,
    WAITS_SHOWN = 5
};

#define LEAST_WAIT_SHARE 0.01

static void write_line(FILE *file, const char *value, const char *unit, const char *name, const char *remark)
{
    if (remark[0])
        fprintf(file, "%*s %-2s  %-*s # %s\n", VALUE_WIDTH, value, unit, NAME_WIDTH, name, remark);
    else
        fprintf(file, "%*s %-2s  %s\n", VALUE_WIDTH, value, unit, name);
}

static const char *format_ms(uint64_t ns, char text[TEXT_NUMBER_SIZE])
{
    uint64_t hundredths = (ns + 5000) / 10000;
    text_thousands(hundredths / 100, text);
    text_append(text, TEXT_NUMBER_SIZE, ".%02u", (unsigned)(hundredths % 100));
    return text;
}

static const char *format_count(const struct event_count *event, char text[TEXT_NUMBER_SIZE])
{
    if (event->count.status == EVENT_NOT_SUPPORTED)
        return "<not supported>";
    if (event->count.status == EVENT_DENIED)
        return "<denied>";
    if (event->count.value == UNMEASURED)
        return "<not counted>";
    if (event->unit.scale > 0) {
        double value = (double)event->count.value * event->unit.scale;
        text_format(text, TEXT_NUMBER_SIZE, value >= 1 && value < 1e15 ? "%.2f" : "%.3g", value);
        return text;
    }
    return derived_event_is_time(event) ? format_ms(event->count.value, text)
                                        : text_thousands(event->count.value, text);
}

static void describe_count(const struct event_count *event, const event_count_vec *events, uint64_t span_ns,
                           char remark[REMARK_SIZE])
{
    remark[0] = '\0';
    if (event->count.status == EVENT_SUSPECT) {
        text_copy(remark, REMARK_SIZE,
                  event->is_for_other_cpu ? "suspect: it is encoded for another CPU model than the host's"
                                          : "suspect: the vPMU's number is not believable");
        return;
    }
    if (event->count.value == UNMEASURED || span_ns == 0 || span_ns == UNMEASURED)
        return;
    struct derived_figure figures[DERIVED_FIGURES_MAX];
    size_t count = derived_figures(events, figures);
    for (const struct derived_figure *figure = figures; figure < figures + count; figure++)
        if (figure->event == event->name)
            text_append(remark, REMARK_SIZE, "%s%s%.2f%s %s", remark[0] ? ", " : "",
                        figure->estimate ? "~" : "", figure->value * (figure->is_share ? 100 : 1),
                        figure->is_share ? "%" : "", figure->label);
    char rate[FIGURE_TEXT_SIZE];
    if (event->unit.scale > 0 || derived_event_is(event, "duration_time"))
        remark[0] = '\0';
    else if (derived_event_is_time(event))
        text_format(remark, REMARK_SIZE, "%.3f CPUs", derived_ratio(event->count.value, span_ns));
    else if (!remark[0])
        text_format(remark, REMARK_SIZE, "%s/s",
                    figure_format(UNIT_PER_SECOND, derived_per_second(event->count.value, span_ns), rate));
    if (event->count.status == EVENT_SCALED)
        text_append(remark, REMARK_SIZE, "  (estimate, from %.1f%% of the time)",
                    floor(event->count.coverage * 1000) / 10);
}

static void write_events(FILE *file, const event_count_vec *events, uint64_t span_ns, const char *suffix)
{
    VEC_EACH(event, events) {
        char value[TEXT_NUMBER_SIZE], name[EVENT_NAME_SIZE + 16], remark[REMARK_SIZE];
        TEXT_FORMAT(name, "%s%s", event->name, suffix);
        describe_count(event, events, span_ns, remark);
        const char *unit = derived_event_is_time(event) ? "ms" : event->unit.name;
        write_line(file, format_count(event, value), event->count.value == UNMEASURED ? "" : unit, name,
                   remark);
    }
}

static int process_column_width(const char *event)
{
    return MAX((int)strlen(event) + 1, 17);
}

/* By the first event, the busiest first. The row for the rest stays last. */
static int busiest_first(const void *left, const void *right)
{
    const struct process_snapshot *one = left, *other = right;
    uint64_t first = one->events.count ? quantity_or_zero(one->events.items[0].count.value) : 0;
    uint64_t second = other->events.count ? quantity_or_zero(other->events.items[0].count.value) : 0;
    if (!one->pid || !other->pid)
        return (one->pid == 0) - (other->pid == 0);
    return first != second ? (first < second) - (first > second)
                           : (one->tid > other->tid) - (one->tid < other->tid);
}

static void write_rows(FILE *file, const struct target_snapshot *target, const process_snapshot_vec *rows,
                       const char *id)
{
    fprintf(file, "\n    %8s  %-16s", id, "name");
    VEC_EACH(event, &target->events)
        if (event->count.value != UNMEASURED)
            fprintf(file, " %*s", process_column_width(event->name), event->name);
    VEC_EACH(process, rows) {
        if (process->pid)
            fprintf(file, "\n    %8u  %-*s", process->tid ? process->tid : process->pid,
                    text_field_width(process->name, 16), process->name);
        else
            fprintf(file, "\n    %8s  %-16s", "-", "(not split)");
        VEC_EACH(event, &target->events) {
            if (event->count.value == UNMEASURED)
                continue;
            const struct event_count *part = event_counts_find(&process->events, event->name);
            char number[TEXT_NUMBER_SIZE], cell[TEXT_NUMBER_SIZE + 8] = "-";
            if (part && part->count.value != UNMEASURED)
                TEXT_FORMAT(cell, "%s%s%s%s", part->count.status == EVENT_SCALED ? "~" : "",
                            format_count(part, number), derived_event_is_time(part) ? " ms" : "",
                            part->count.status == EVENT_SUSPECT ? "?" : "");
            fprintf(file, " %*s", process_column_width(event->name), cell);
        }
    }
    fputc('\n', file);
}

static void write_figure(FILE *file, const struct figure *figure, const struct vm_snapshot *vm,
                         const struct target_snapshot *target)
{
    uint64_t value = figure_value(figure, vm, target);
    if (figure->text.only_if_nonzero && (value == 0 || value == UNMEASURED))
        return;
    if (value == UNMEASURED) {
        write_line(file, "<not measured>", "", figure->text.label, "");
        return;
    }
    char text[TEXT_NUMBER_SIZE], remark[REMARK_SIZE] = "";
    double rate = figure->rate.key ? figure_rate(figure->id, vm, target) : NAN;
    if (isfinite(rate) && figure->rate.unit == UNIT_SHARE)
        TEXT_FORMAT(remark, "%.1f%% %s", rate * 100, figure->rate.key);
    else if (isfinite(rate) && figure->rate.unit == UNIT_CPUS)
        TEXT_FORMAT(remark, "%.3f CPUs", rate);
    else if (isfinite(rate))
        TEXT_FORMAT(remark, "%s/s", figure_format(figure->rate.unit, rate, text));
    if (isfinite(rate) && vm->host.untimed_ns && figure->total == TOTAL_THREAD_TIME)
        TEXT_APPEND(remark, ", in the %.3f s that were measured",
                    (double)vm_snapshot_timed_ns(vm) / (double)NS_PER_SECOND);
    char shown[TEXT_NUMBER_SIZE + 1];
    TEXT_FORMAT(shown, "%s%s", figure_is_estimate(figure->id, vm, target) ? "~" : "",
                figure->unit == QUANTITY_NS ? format_ms(value, text) : text_thousands(value, text));
    write_line(file, shown, figure->unit == QUANTITY_NS ? "ms" : "", figure->text.label, remark);
}

static void write_waits(FILE *file, const struct list *waits, uint64_t whole_ns)
{
    for (size_t i = 0; i < MIN(waits->count, (size_t)WAITS_SHOWN); i++) {
        const struct list_row *wait = &waits->items[i];
        char value[TEXT_NUMBER_SIZE], holder[CULPRIT_TEXT_SIZE];
        if (derived_ratio(wait->amount, whole_ns) >= LEAST_WAIT_SHARE)
            fprintf(file, "%*s ms    for %s%s\n", VALUE_WIDTH, format_ms(wait->amount, value),
                    culprit_describe(wait, holder), wait->kind == ROW_GUEST_PROCESS ? " (an estimate)" : "");
    }
}

static void write_target(FILE *file, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    fprintf(file, "\n  %s: ", target->name);
    if (target->span_ns == UNMEASURED) {
        fputs("no reading", file);
    } else {
        fprintf(file, "%" PRIu64 " process%s, %" PRIu64 " thread%s", target->processes,
                target->processes == 1 ? "" : "es", target->threads, target->threads == 1 ? "" : "s");
        if (target->method == COUNTING_PER_TASK)
            fputs(", with per-task counters", file);
        if (fabs(derived_ratio(target->span_ns, vm->span_ns) - 1) > 0.05)
            fprintf(file, ", over %.3f s", (double)target->span_ns / (double)NS_PER_SECOND);
    }
    fputc('\n', file);
    if (target->span_ns != UNMEASURED && target->method == COUNTING_PER_TASK && target->method_reason[0])
        text_write_wrapped(file, fprintf(file, "    no shared counters:"), 6, target->method_reason);
    if (target->incomplete != INCOMPLETE_NONE)
        fprintf(file, "    incomplete (%s): %s\n", incomplete_name(target->incomplete),
                incomplete_explanation(target->incomplete));
    write_events(file, &target->events, target->span_ns, "");
    FIGURES_EACH(figure, SHOWN_IN_TEXT, true) {
        write_figure(file, figure, vm, target);
        if (figure->id == FIGURE_guest_throttled_ns)
            write_waits(file, &target->waited_for,
                        quantity_add(target->queued_ns, target->guest_throttled_ns));
    }
    if (target->by_process.count && target->span_ns != UNMEASURED)
        write_rows(file, target, &target->by_process, "pid");
    if (target->by_thread.count && target->span_ns != UNMEASURED) {
        process_snapshot_vec sorted = target->by_thread;
        VEC_UNSHARE(&sorted);
        VEC_SORT(&sorted, busiest_first);
        write_rows(file, target, &sorted, "tid");
        VEC_FREE(&sorted);
    }
}

static void write_vcpus(FILE *file, const struct vm_snapshot *vm)
{
    fprintf(file, "\n    %6s %16s %16s %14s\n", "vCPU", "running, ms", "waiting, ms", "exits");
    VEC_EACH(vcpu, &vm->host.by_vcpu) {
        char run[TEXT_NUMBER_SIZE], wait[TEXT_NUMBER_SIZE], count[TEXT_NUMBER_SIZE];
        uint64_t exits = output_vcpu_exits(vm, vcpu->vcpu);
        fprintf(file, "    %6u %16s %16s %14s\n", vcpu->vcpu,
                vcpu->run_ns == UNMEASURED ? "-" : format_ms(vcpu->run_ns, run),
                vcpu->wait_ns == UNMEASURED ? "-" : format_ms(vcpu->wait_ns, wait),
                exits == UNMEASURED ? "-" : text_thousands(exits, count));
    }
}

static void write_host(FILE *file, const struct vm_snapshot *vm)
{
    fputs("\n  The whole VM, from the host:\n", file);
    FIGURES_EACH(figure, SHOWN_IN_TEXT, false) {
        write_figure(file, figure, vm, NULL);
        if (figure->id == FIGURE_vcpu_wait_ns)
            write_waits(file, &vm->host.waited_for, vm->host.vcpu_wait_ns);
    }
    static const char *const suffixes[HOST_MODE_COUNT] = {", guest mode", ", host mode", ", both modes"};
    for (enum host_mode mode = 0; mode < HOST_MODE_COUNT; mode++) {
        event_count_vec events = {0};
        derived_host_events(&vm->host, mode, &events);
        write_events(file, &events, vm->span_ns, suffixes[mode]);
        VEC_FREE(&events);
    }
    if (vm->host.by_vcpu.count)
        write_vcpus(file, vm);
}

static void write_overhead(FILE *file, const struct vm_snapshot *vm)
{
    char text[TEXT_NUMBER_SIZE];
    fprintf(file, "\n  Measuring took about %s of the guest's CPU time",
            text_duration(vm->guest.overhead_guest_ns, text));
    if (quantity_or_zero(vm->guest.overhead_exits))
        fprintf(file, ", and caused about %s of the exits", text_thousands(vm->guest.overhead_exits, text));
    fputs(".\n", file);
}

void text_write_wrapped(FILE *file, int column, int indent, const char *text)
{
    for (const char *word = text; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (column + 1 + length > PAGE_WIDTH)
            column = fprintf(file, "\n%*s", indent - 1, "");
        column += fprintf(file, " %.*s", length, word);
        word += length;
    }
    fputc('\n', file);
}

static void write_heading(FILE *file, const struct vm_snapshot *vm)
{
    double seconds = (double)vm->span_ns / (double)NS_PER_SECOND;
    if (vm->is_total)
        fprintf(file, "\n%s: total of %.3f s (", vm->vm.name, seconds);
    else
        fprintf(file, "\n%s: %.3f s to %.3f s (", vm->vm.name,
                (double)quantity_rise(vm->span_ns, vm->elapsed_ns) / (double)NS_PER_SECOND,
                (double)vm->elapsed_ns / (double)NS_PER_SECOND);
    if (vm->vm.pid)
        fprintf(file, "pid %u, ", vm->vm.pid);
    if (vm->vm.vcpus)
        fprintf(file, "%u vCPU%s, ", vm->vm.vcpus, vm->vm.vcpus == 1 ? "" : "s");
    if (vm->vm.state == VM_STATE_PAUSED)
        fputs("paused, ", file);
    fprintf(file, "agent %s, vPMU %s)\n", agent_status_name(vm->agent), vpmu_status_name(vm->vpmu.status));
}

void text_write_vm(FILE *file, const struct vm_snapshot *vm)
{
    write_heading(file, vm);
    VEC_EACH(target, &vm->targets)
        write_target(file, vm, target);
    if (vm->has_host)
        write_host(file, vm);
    text_write_resources(file, vm);
    if (vm->has_exits)
        text_write_exits(file, vm);
    if (vm->has_guest && vm->guest.overhead_guest_ns != UNMEASURED)
        write_overhead(file, vm);
    if (vm->findings.count)
        fputs("\n  Findings:\n", file);
    VEC_EACH(finding, &vm->findings)
        text_write_wrapped(file, fprintf(file, "    %s:", finding->code), 6, finding->message);
}
