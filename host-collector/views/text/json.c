#include <inttypes.h>
#include <math.h>

#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/clock.h"
#include "base/scope.h"
#include "views/text/formats.h"

static json_t *json_of_quantity(uint64_t value)
{
    return value == UNMEASURED ? json_null() : json_integer((json_int_t)MIN(value, QUANTITY_MAX));
}

/* For a pid or a number of vCPUs, where 0 stands for "none" or "not known". */
static json_t *json_of_nonzero(uint32_t value)
{
    return value ? json_integer(value) : json_null();
}

json_t *json_of_seconds(uint64_t ns)
{
    return ns == UNMEASURED ? json_null() : json_real((double)ns / (double)NS_PER_SECOND);
}

/* Rounded down, so that only full coverage reads as 1. */
static json_t *json_of_coverage(double coverage)
{
    return json_real(floor(coverage * 1e6) / 1e6);
}

static json_t *json_of_time(uint64_t wall_ns)
{
    char text[CLOCK_TEXT_SIZE];
    return wall_ns ? json_string(clock_format(wall_ns, text)) : json_null();
}

json_t *json_of_text(const char *text)
{
    json_t *string = text && text[0] ? json_string(text) : NULL;
    return string ? string : json_null();
}

static json_t *json_of_aliases(const struct vm_identity *vm)
{
    json_t *list = vm->has_aliases ? json_array() : json_null();
    char alias[VM_NAME_SIZE];
    for (size_t cursor = 0; vm_next_alias(vm, &cursor, alias);)
        json_array_append_new(list, json_of_text(alias));
    return list;
}

json_t *json_of_vm(const struct vm_identity *vm)
{
    return json_pack("{so so so so so so ss? so}", "name", json_of_text(vm->name), "id", json_of_text(vm->id),
                     "uuid", json_of_text(vm->uuid), "pid", json_of_nonzero(vm->pid), "exe",
                     json_of_text(vm->exe), "vcpus", json_of_nonzero(vm->vcpus), "state",
                     vm_state_name(vm->state), "aliases", json_of_aliases(vm));
}

json_t *json_of_agent(enum agent_status status)
{
    return json_pack("{ss}", "status", agent_status_name(status));
}

json_t *json_of_vpmu(const struct vpmu_state *vpmu)
{
    return json_pack("{ss so so}", "status", vpmu_status_name(vpmu->status), "reason",
                     json_of_text(vpmu->reason), "checked_at", json_of_time(vpmu->checked_at_ns));
}

static json_t *json_of_value(json_t *value, enum event_status status, double coverage)
{
    return json_pack("{so ss so}", "value", value, "status", event_status_name(status), "coverage",
                     json_of_coverage(coverage));
}

static json_t *json_of_count(const struct count *count)
{
    return json_of_value(json_of_quantity(count->value), count->status, count->coverage);
}

static json_t *json_of_events(const event_count_vec *events)
{
    json_t *object = json_object();
    VEC_EACH(event, events) {
        json_t *count = json_of_count(&event->count);
        if (event->unit.scale > 0)
            json_object_set_new(count, "scale", json_real(event->unit.scale));
        if (event->unit.name[0])
            json_object_set_new(count, "unit", json_of_text(event->unit.name));
        json_object_set_new(object, event->name, count);
    }
    return object;
}

static json_t *json_of_derived(const event_count_vec *events)
{
    struct derived_figure figures[DERIVED_FIGURES_MAX];
    size_t count = derived_figures(events, figures);
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++) {
        enum event_status status = figures[i].estimate ? EVENT_SCALED : EVENT_COUNTED;
        json_object_set_new(object, figures[i].key,
                            json_of_value(json_real(figures[i].value), status, figures[i].coverage));
    }
    return object;
}

static json_t *json_of_reasons(const exit_reason_vec *reasons)
{
    json_t *object = json_object();
    VEC_EACH(reason, reasons)
        json_object_set_new(object, reason->name,
                            json_pack("{so so so so}", "count", json_of_quantity(reason->count), "time_ns",
                                      json_of_quantity(reason->time_ns), "p50_ns",
                                      json_of_quantity(exit_reason_percentile(reason, 0.5)), "p99_ns",
                                      json_of_quantity(exit_reason_percentile(reason, 0.99))));
    return object;
}

static json_t *json_of_target_exits(const struct target_exits *exits)
{
    if (!exits)
        return json_null();
    return json_pack("{so so}", "total", json_of_quantity(exit_reasons_total(&exits->reasons)), "reasons",
                     json_of_reasons(&exits->reasons));
}

static void add_figure(json_t *object, const struct figure *figure, const struct vm_snapshot *vm,
                       const struct target_snapshot *target)
{
    if (figure->json.object && !json_object_get(object, figure->json.object))
        json_object_set_new(object, figure->json.object, json_object());
    json_object_set_new(figure->json.object ? json_object_get(object, figure->json.object) : object,
                        figure->json.key ? figure->json.key : figure_shown_name(figure),
                        json_of_quantity(figure_value(figure, vm, target)));
}

static json_t *json_of_rows(const process_snapshot_vec *rows, bool of_threads)
{
    json_t *list = json_array();
    VEC_EACH(row, rows)
        json_array_append_new(list, json_pack("{so* so so so}", "tid",
                                              of_threads ? json_of_nonzero(row->tid) : NULL, "pid",
                                              json_of_nonzero(row->pid), "name", json_of_text(row->name),
                                              "events", json_of_events(&row->events)));
    return list;
}

static json_t *json_of_key(enum list_key key, const struct list_row *row)
{
    const char *kind = row_kind_name(row->kind);
    if (key == KEY_PROCESS)
        return json_pack("{ss so so}", "kind", kind, "name", json_of_text(row->name), "pid",
                         json_of_nonzero((uint32_t)row->id));
    if (key == KEY_ADDRESS)
        return json_pack("{so ss so}", "address", json_sprintf("0x%" PRIx64, row->id), "kind", kind, "name",
                         json_of_text(row->name));
    return json_pack("{so}", "name", json_of_text(row->name));
}

static json_t *json_of_list(const struct list_type *type, const struct list *list)
{
    json_t *rows = json_array();
    VEC_EACH(row, list) {
        if (type->key == KEY_ADDRESS && !row_has_address(row))
            continue;
        json_t *object = json_of_key(type->key, row);
        for (size_t i = 0; i < ROW_FIGURES; i++)
            if (type->figures[i])
                json_object_set_new(object, type->figures[i], json_of_quantity(row->figures[i]));
        json_array_append_new(rows, object);
    }
    return rows;
}

static void add_lists(json_t *object, const struct list_type *types, const struct list *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, types[i].name,
                            lists[i].is_measured ? json_of_list(&types[i], &lists[i]) : json_null());
}

static json_t *json_of_target(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    json_t *object =
        json_pack("{so ss}", "name", json_of_text(target->name), "kind", target_kind_name(target->kind));
    /* The levels, and then the span with what was counted in it. */
    FIGURES_EACH(figure, SHOWN_IN_DATA, true)
        if (figure->total == TOTAL_PEAK)
            add_figure(object, figure, vm, target);
    json_object_set_new(object, "seconds", json_of_seconds(target->span_ns));
    FIGURES_EACH(figure, SHOWN_IN_DATA, true)
        if (figure->total != TOTAL_PEAK)
            add_figure(object, figure, vm, target);
    json_object_set_new(object, "incomplete", json_of_text(incomplete_name(target->incomplete)));
    json_object_set_new(object, "events", json_of_events(&target->events));
    json_object_set_new(object, "derived", json_of_derived(&target->events));
    json_object_set_new(object, "method", json_of_text(counting_method_name(target->method)));
    json_object_set_new(object, "method_reason", json_of_text(target->method_reason));
    add_lists(object, target_lists, target->lists, TARGET_LIST_COUNT);
    if (target->by_process.count)
        json_object_set_new(object, "by_process", json_of_rows(&target->by_process, false));
    if (target->by_thread.count)
        json_object_set_new(object, "by_thread", json_of_rows(&target->by_thread, true));
    if (vm->exits.attributed)
        json_object_set_new(object, "exits",
                            json_of_target_exits(exits_find_target(&vm->exits, target->name)));
    return object;
}

static json_t *json_of_host(const struct vm_snapshot *vm)
{
    const struct host_snapshot *host = &vm->host;
    json_t *events = json_object();
    VEC_EACH(event, &host->events)
        json_object_set_new(events, event->name,
                            json_pack("{so so so*}", "guest", json_of_count(&event->guest), "host",
                                      json_of_count(&event->host), "both",
                                      event->is_unsplit ? json_of_count(&event->both) : NULL));
    json_t *object = json_pack("{so}", "seconds", json_of_seconds(vm_snapshot_timed_ns(vm)));
    FIGURES_EACH_OF(figure, SOURCE_HOST)
        add_figure(object, figure, vm, NULL);
    json_object_set_new(object, "events", events);
    add_lists(object, host_lists, host->lists, HOST_LIST_COUNT);
    if (host->by_vcpu.count) {
        json_t *rows = json_array();
        VEC_EACH(vcpu, &host->by_vcpu)
            json_array_append_new(rows, json_pack("{so so so so}", "vcpu", json_integer(vcpu->vcpu), "run_ns",
                                                  json_of_quantity(vcpu->run_ns), "wait_ns",
                                                  json_of_quantity(vcpu->wait_ns), "exits",
                                                  json_of_quantity(output_vcpu_exits(vm, vcpu->vcpu))));
        json_object_set_new(object, "by_vcpu", rows);
    }
    return object;
}

static json_t *json_of_exits(const struct vm_snapshot *vm)
{
    const struct exits *exits = &vm->exits;
    json_t *object = json_pack("{so so so so}", "seconds", json_of_seconds(vm_snapshot_exits_ns(vm)), "total",
                               json_of_quantity(exits->total), "lost", json_of_quantity(exits->lost),
                               "reasons", json_of_reasons(&exits->reasons));
    VEC_EACH(reason, &exits->reasons)
        if (exits->detailed)
            json_object_set_new(json_object_get(json_object_get(object, "reasons"), reason->name),
                                reason_list.name, json_of_list(&reason_list, &reason->details));
    if (exits->attributed) {
        json_object_set_new(object, "unattributed",
                            json_pack("{so so so}", "idle", json_of_quantity(exits->idle), "other",
                                      json_of_quantity(exits->other), "uncertain",
                                      json_of_quantity(exits_uncertain(exits))));
        json_object_set_new(object, "clock_error_ns", json_of_quantity(exits->clock_error_ns));
    }
    return object;
}

void json_write_line(FILE *file, json_t *value)
{
    AUTO_FREE char *line = json_dumps(value, JSON_REAL_PRECISION(15));
    if (line)
        fprintf(file, "%s\n", line);
    json_decref(value);
}

void json_write_vm(FILE *file, const struct vm_snapshot *vm)
{
    json_t *targets = json_array(), *findings = json_array();
    VEC_EACH(target, &vm->targets)
        json_array_append_new(targets, json_of_target(vm, target));
    VEC_EACH(finding, &vm->findings)
        json_array_append_new(
            findings, json_pack("{ss so}", "code", finding->code, "message", json_of_text(finding->message)));
    json_t *object = json_pack("{si ss so so so so so so so so so}", "schema", OUTPUT_SCHEMA, "type",
                               vm->is_total ? "total" : "interval", "time", json_of_time(vm->wall_ns),
                               "seconds", json_of_seconds(vm->span_ns), "vm", json_of_vm(&vm->vm), "agent",
                               json_of_agent(vm->agent), "vpmu", json_of_vpmu(&vm->vpmu), "targets", targets,
                               "host", vm->has_host ? json_of_host(vm) : json_null(), "exits",
                               vm->has_exits ? json_of_exits(vm) : json_null(), "findings", findings);
    FIGURES_EACH_OF(figure, SOURCE_GUEST)
        add_figure(object, figure, vm, NULL);
    if (vm->has_guest)
        add_lists(json_object_get(object, "guest"), guest_lists, vm->guest.lists, GUEST_LIST_COUNT);
    json_write_line(file, object);
}

json_t *json_of_target_figures(const struct target_snapshot *target, const char *object)
{
    json_t *holder = json_object();
    FIGURES_EACH_OF(figure, SOURCE_TARGET)
        add_figure(holder, figure, NULL, target);
    json_t *parts = json_incref(json_object_get(holder, object));
    json_decref(holder);
    return parts;
}
