#include <inttypes.h>
#include <math.h>

#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/text/formats.h"

/* The columns that a run of rows shares. */
struct csv_rows {
    FILE *file;
    const struct vm_snapshot *vm;
    uint64_t span_ns;
    const char *scope, *target;
};

/*
 * A spreadsheet runs a cell that starts like a formula, quoted or not, so such a cell gets an apostrophe
 * first. Some split at semicolons instead of commas, where a cell also starts after each semicolon.
 */
static void write_cell(FILE *file, const char *text)
{
    bool quoted = strpbrk(text, "\",;") != NULL;
    if (quoted)
        fputc('"', file);
    for (const char *next = text; *next; next++) {
        char first = next[strspn(next, " \"")];
        if ((next == text || next[-1] == ';') && first && strchr("=+-@", first))
            fputc('\'', file);
        if (*next == '"')
            fputc('"', file);
        fputc(*next, file);
    }
    fputs(quoted ? "\"," : ",", file);
}

static void write_row(const struct csv_rows *rows, const char *metric, const char *value, const char *unit,
                      const char *status, double coverage)
{
    char time[CLOCK_TEXT_SIZE];
    fprintf(rows->file, "%s,%s,", rows->vm->is_total ? "total" : "interval",
            clock_format(rows->vm->wall_ns, time));
    if (rows->span_ns != UNMEASURED)
        fprintf(rows->file, "%.6f", (double)rows->span_ns / (double)NS_PER_SECOND);
    fputc(',', rows->file);
    const char *const cells[] = {
        rows->vm->vm.name, rows->vm->vm.id, rows->scope, rows->target, metric, value, unit, status};
    for (size_t i = 0; i < ARRAY_COUNT(cells); i++)
        write_cell(rows->file, cells[i]);
    if (!isnan(coverage))
        fprintf(rows->file, "%.6g", floor(coverage * 1e6) / 1e6);
    fputc('\n', rows->file);
}

static void write_judged(const struct csv_rows *rows, const char *metric, uint64_t value, const char *unit,
                         const char *status, double coverage)
{
    char text[TEXT_NUMBER_SIZE] = "";
    if (value != UNMEASURED)
        TEXT_FORMAT(text, "%" PRIu64, value);
    write_row(rows, metric, text, unit, status, coverage);
}

static void write_number(const struct csv_rows *rows, const char *metric, uint64_t value, const char *unit)
{
    write_judged(rows, metric, value, unit, "", NAN);
}

static void write_event(const struct csv_rows *rows, const struct event_count *event)
{
    const char *status = event_status_name(event->count.status);
    const char *unit = derived_event_is_time(event) ? "ns" : event->unit.name[0] ? event->unit.name : "count";
    if (event->unit.scale > 0 && event->count.value != UNMEASURED) {
        char value[TEXT_NUMBER_SIZE];
        TEXT_FORMAT(value, "%.15g", (double)event->count.value * event->unit.scale);
        write_row(rows, event->name, value, unit, status, event->count.coverage);
    } else {
        write_judged(rows, event->name, event->count.value, unit, status, event->count.coverage);
    }
}

static void write_events(const struct csv_rows *rows, const event_count_vec *events)
{
    VEC_EACH(event, events)
        write_event(rows, event);
    struct derived_figure figures[DERIVED_FIGURES_MAX];
    size_t count = derived_figures(events, figures);
    for (size_t i = 0; i < count; i++) {
        char value[TEXT_NUMBER_SIZE];
        TEXT_FORMAT(value, "%.6g", figures[i].value);
        write_row(rows, figures[i].key, value, "ratio",
                  event_status_name(figures[i].estimate ? EVENT_SCALED : EVENT_COUNTED), figures[i].coverage);
    }
}

static void write_of_reason(const struct csv_rows *rows, const struct exit_reason *reason, const char *figure,
                            uint64_t value, const char *unit)
{
    char metric[EXIT_NAME_SIZE + TEXT_NUMBER_SIZE];
    TEXT_FORMAT(metric, "%s.%s", reason->name, figure);
    write_number(rows, metric, value, unit);
}

static void write_figures(struct csv_rows rows, enum figure_source source,
                          const struct target_snapshot *target)
{
    FIGURES_EACH_OF(figure, source) {
        rows.span_ns = figure_span_ns(figure, rows.vm, target);
        write_number(&rows, figure_shown_name(figure), figure_value(figure, rows.vm, target),
                     figure->unit == QUANTITY_NS ? "ns" : "count");
    }
}

/* The metric of a row's amount is "LIST.KIND:NAME" or "LIST.ADDRESS". Those of its other figures start with
 * "LIST_FIGURE" instead. An exit reason's list goes by the reason's name. */
static void write_list(const struct csv_rows *rows, const struct list_type *type, const char *name,
                       const struct list *list)
{
    VEC_EACH(row, list) {
        char key[ROW_NAME_SIZE + TEXT_NUMBER_SIZE], metric[2 * sizeof key];
        if (type->key != KEY_ADDRESS)
            TEXT_FORMAT(key, "%s%s%s", row_kind_name(row->kind), row->name[0] ? ":" : "", row->name);
        else if (row_has_address(row))
            TEXT_FORMAT(key, "0x%" PRIx64, row->id);
        else
            continue;
        for (size_t i = 0; i < ROW_FIGURES; i++) {
            if (!type->figures[i])
                continue;
            TEXT_FORMAT(metric, "%s%s%s.%s", name, i ? "_" : "", i ? type->figures[i] : "", key);
            write_number(rows, metric, row->figures[i],
                         text_ends_with(type->figures[i], "_ns") ? "ns" : "count");
        }
    }
}

static void write_rows(struct csv_rows rows, const process_snapshot_vec *parts, const char *kind)
{
    char scope[32];
    rows.scope = scope;
    VEC_EACH(part, parts) {
        if (part->pid)
            TEXT_FORMAT(scope, "%s:%u", kind, part->tid ? part->tid : part->pid);
        else
            TEXT_FORMAT(scope, "%s:rest", kind);
        write_events(&rows, &part->events);
    }
}

static void write_target(FILE *file, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    struct csv_rows rows = {file, vm, target->span_ns, "target", target->name};
    const char *cause = incomplete_name(target->incomplete);
    write_figures(rows, SOURCE_TARGET, target);
    write_judged(&rows, "incomplete", cause != NULL, "flag", cause ? cause : "", NAN);
    write_events(&rows, &target->events);
    if (target->method)
        write_judged(&rows, "method", 1, "flag", counting_method_name(target->method), NAN);
    if (target->method_reason[0])
        write_judged(&rows, "method_reason", 1, "flag", target->method_reason, NAN);
    for (size_t i = 0; i < TARGET_LIST_COUNT; i++)
        write_list(&rows, &target_lists[i], target_lists[i].name, &target->lists[i]);
    write_rows(rows, &target->by_process, "process");
    write_rows(rows, &target->by_thread, "thread");
    const struct target_exits *exits = exits_find_target(&vm->exits, target->name);
    if (!exits)
        return;
    rows = (struct csv_rows){file, vm, vm_snapshot_exits_ns(vm), "target-exits", target->name};
    write_number(&rows, "total", exit_reasons_total(&exits->reasons), "count");
    VEC_EACH(reason, &exits->reasons)
        write_of_reason(&rows, reason, "count", reason->count, "count");
}

static void write_host(FILE *file, const struct vm_snapshot *vm)
{
    struct csv_rows rows = {file, vm, vm->span_ns, "host", ""};
    struct csv_rows times = {file, vm, vm_snapshot_timed_ns(vm), "host", ""};
    write_figures(rows, SOURCE_HOST, NULL);
    for (size_t i = 0; i < HOST_LIST_COUNT; i++)
        write_list(&times, &host_lists[i], host_lists[i].name, &vm->host.lists[i]);
    if (vm->vm.state != VM_STATE_UNKNOWN)
        write_judged(&rows, "paused", vm->vm.state == VM_STATE_PAUSED, "flag", vm_state_name(vm->vm.state),
                     NAN);
    static const char *const scopes[HOST_MODE_COUNT] = {"guest-mode", "host-mode", "both-modes"};
    for (enum host_mode mode = 0; mode < HOST_MODE_COUNT; mode++) {
        event_count_vec events = {0};
        derived_host_events(&vm->host, mode, &events);
        rows.scope = scopes[mode];
        write_events(&rows, &events);
        VEC_FREE(&events);
    }
    char scope[32];
    rows.scope = times.scope = scope;
    rows.span_ns = vm->has_exits ? vm_snapshot_exits_ns(vm) : vm->span_ns;
    VEC_EACH(vcpu, &vm->host.by_vcpu) {
        TEXT_FORMAT(scope, "vcpu:%u", vcpu->vcpu);
        write_number(&times, "run_ns", vcpu->run_ns, "ns");
        write_number(&times, "wait_ns", vcpu->wait_ns, "ns");
        write_number(&rows, "exits", output_vcpu_exits(vm, vcpu->vcpu), "count");
    }
}

static void write_exits(FILE *file, const struct vm_snapshot *vm)
{
    const struct csv_rows rows = {file, vm, vm_snapshot_exits_ns(vm), "exits", ""};
    write_number(&rows, "total", vm->exits.total, "count");
    write_number(&rows, "lost", vm->exits.lost, "count");
    VEC_EACH(reason, &vm->exits.reasons) {
        write_of_reason(&rows, reason, "count", reason->count, "count");
        write_of_reason(&rows, reason, "time_ns", reason->time_ns, "ns");
        write_of_reason(&rows, reason, "p50_ns", exit_reason_percentile(reason, 0.5), "ns");
        write_of_reason(&rows, reason, "p99_ns", exit_reason_percentile(reason, 0.99), "ns");
        write_list(&rows, &reason_list, reason->name, &reason->details);
    }
    if (!vm->exits.attributed)
        return;
    write_number(&rows, "unattributed.idle", vm->exits.idle, "count");
    write_number(&rows, "unattributed.other", vm->exits.other, "count");
    write_number(&rows, "unattributed.uncertain", exits_uncertain(&vm->exits), "count");
    write_number(&rows, "clock_error_ns", vm->exits.clock_error_ns, "ns");
}

void csv_write_header(FILE *file)
{
    fputs("type,time,seconds,vm,vm_id,scope,target,metric,value,unit,status,coverage\n", file);
}

void csv_write_vm(FILE *file, const struct vm_snapshot *vm)
{
    struct csv_rows rows = {file, vm, vm->span_ns, "vm", ""};
    write_judged(&rows, "agent_connected", vm->agent == AGENT_CONNECTED, "flag", agent_status_name(vm->agent),
                 NAN);
    bool judged = vm->vpmu.status != VPMU_UNKNOWN && vm->vpmu.status != VPMU_DENIED;
    write_judged(&rows, "vpmu_working", judged ? vm->vpmu.status == VPMU_WORKING : UNMEASURED, "flag",
                 vpmu_status_name(vm->vpmu.status), NAN);
    if (vm->has_guest)
        write_figures(rows, SOURCE_GUEST, NULL);
    const struct csv_rows of_guest = {file, vm, vm->guest.span_ns, "guest", ""};
    for (size_t i = 0; i < GUEST_LIST_COUNT; i++)
        write_list(&of_guest, &guest_lists[i], guest_lists[i].name, &vm->guest.lists[i]);
    VEC_EACH(target, &vm->targets)
        write_target(file, vm, target);
    if (vm->has_host)
        write_host(file, vm);
    if (vm->has_exits)
        write_exits(file, vm);
    rows.scope = "finding";
    VEC_EACH(finding, &vm->findings)
        write_number(&rows, finding->code, 1, "flag");
}
