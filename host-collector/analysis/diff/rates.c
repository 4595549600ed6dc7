#include "analysis/diff/rates.h"

#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"

#define LEAST_CPUS 0.02
#define LEAST_IPC 0.02
#define LEAST_EXITS 200
#define LEAST_EVENTS 50
/* Of cycles and instructions: about a hundredth of a CPU. */
#define LEAST_CYCLES 1e7

static const struct {
    enum column_id column;
    enum rate_role role;
    double least_change;
    const char *label;
} compared_columns[] = {
    {COLUMN_VCPU_CPUS, ROLE_CPU, LEAST_CPUS, "vCPU time, CPUs"},
    {COLUMN_VMM_CPUS, ROLE_OTHER, LEAST_CPUS, "VMM time, CPUs"},
    {COLUMN_STEAL, ROLE_CONTENTION, LEAST_CPUS, "steal"},
    {COLUMN_THROTTLED, ROLE_CONTENTION, LEAST_CPUS, "throttled, CPUs"},
    {COLUMN_EXIT_RATE, ROLE_EXITS, LEAST_EXITS, "exits/s"},
    {COLUMN_EXIT_OVERHEAD, ROLE_EXITS, LEAST_CPUS, "exit overhead"},
    {COLUMN_GUEST_IPC, ROLE_IPC, LEAST_IPC, "IPC"},
    {COLUMN_TARGET_CPUS, ROLE_CPU, LEAST_CPUS, "CPUs"},
    {COLUMN_TARGET_IPC, ROLE_IPC, LEAST_IPC, "IPC"},
    {COLUMN_TARGET_EXIT_RATE, ROLE_EXITS, LEAST_EXITS, "exits/s"},
};

static void take_columns(rate_vec *rates, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    double span = (double)(target ? target->span_ns : vm->span_ns);
    uint64_t cpu_ns = target ? target->cpu_ns : vm->host.vcpu_run_ns;
    for (size_t i = 0; i < ARRAY_COUNT(compared_columns); i++) {
        enum column_id id = compared_columns[i].column;
        if ((id >= COLUMN_FIRST_OF_TARGET) != (target != NULL))
            continue;
        struct rate *rate = VEC_ADD(rates);
        TEXT_COPY(rate->key, column_get(id)->key);
        rate->unit = column_get(id)->unit;
        rate->role = compared_columns[i].role;
        rate->value = column_value(id, vm, target);
        /* A share is of all vCPUs, and one of many that starves is a change too. */
        rate->least_change =
            compared_columns[i].least_change / (rate->unit == UNIT_SHARE ? MAX(vm->vm.vcpus, 1) : 1);
        /* The IPC of an interval in which next to nothing ran says next to nothing. */
        rate->weight = rate->role == ROLE_IPC && cpu_ns != UNMEASURED ? (double)cpu_ns : span;
        rate->estimate = column_is_estimate(id, vm, target);
    }
}

static struct rate *add_per_second(rate_vec *rates, const char *family, const char *name, uint64_t value,
                                   uint64_t span_ns)
{
    struct rate *rate = VEC_ADD(rates);
    TEXT_FORMAT(rate->key, "%s.%s", family, name);
    rate->unit = UNIT_PER_SECOND;
    rate->value = derived_per_second(value, span_ns);
    rate->weight = (double)span_ns;
    return rate;
}

static void take_event(rate_vec *rates, const struct event_count *event, uint64_t span_ns)
{
    uint64_t value = event->count.status == EVENT_SUSPECT ? UNMEASURED : event->count.value;
    struct rate *rate = add_per_second(rates, "events", event->name, value, span_ns);
    rate->role = derived_event_is(event->name, "instructions") ? ROLE_INSTRUCTIONS
                 : derived_event_is(event->name, "cycles")     ? ROLE_CYCLES
                                                               : ROLE_OTHER;
    rate->least_change = rate->role == ROLE_OTHER ? LEAST_EVENTS : LEAST_CYCLES;
    rate->estimate = event->count.status == EVENT_SCALED;
}

void rates_take(rate_vec *rates, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    rates->count = 0;
    take_columns(rates, vm, target);
    if (target) {
        VEC_EACH(event, &target->events)
            if (!derived_event_is_time(event->name))
                take_event(rates, event, target->span_ns);
    } else if (vm->has_exits) {
        VEC_EACH(reason, &vm->exits.reasons) {
            struct rate *rate = add_per_second(rates, "exits", reason->name, reason->count, vm->span_ns);
            rate->role = ROLE_EXIT_REASON;
            rate->least_change = LEAST_EXITS;
        }
    }
}

const char *rate_label(const struct rate *rate, char label[RATE_KEY_SIZE])
{
    for (size_t i = 0; i < ARRAY_COUNT(compared_columns); i++)
        if (text_equal(rate->key, column_get(compared_columns[i].column)->key))
            return compared_columns[i].label;
    text_format(label, RATE_KEY_SIZE, "%s%s/s", strchr(rate->key, '.') + 1,
                rate->role == ROLE_EXIT_REASON ? " exits" : "");
    return label;
}
