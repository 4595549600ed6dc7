#include "analysis/diff/rates.h"

#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"

#define LEAST_EVENTS 50
/* Of cycles and instructions: about a hundredth of a CPU. */
#define LEAST_CYCLES 1e7

static void take_figures(rate_vec *rates, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    double span = (double)(target ? target->span_ns : vm->span_ns);
    uint64_t cpu_ns = target ? target->cpu_ns : vm->host.vcpu_run_ns;
    FIGURES_EACH(figure, SHOWN_IN_DIFF, target != NULL) {
        enum figure_id id = figure->id;
        struct rate *rate = VEC_ADD(rates);
        TEXT_COPY(rate->key, figure->rate.key);
        rate->unit = figure->rate.unit;
        rate->role = figure->diff.role;
        rate->has_cause = figure->has_cause;
        rate->cause = figure->cause;
        rate->value = figure_rate(id, vm, target);
        /* A share is of all vCPUs, and one of many that starves is a change too. */
        rate->least_change =
            figure->diff.least_change / (rate->unit == UNIT_SHARE ? MAX(vm->vm.vcpus, 1) : 1);
        /* The IPC of an interval in which next to nothing ran says next to nothing. */
        rate->weight = rate->role == ROLE_IPC && cpu_ns != UNMEASURED ? (double)cpu_ns : span;
        rate->estimate = figure_is_estimate(id, vm, target);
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
    rate->role = derived_event_is(event, "instructions") ? ROLE_INSTRUCTIONS
                 : derived_event_is(event, "cycles")     ? ROLE_CYCLES
                                                         : ROLE_OTHER;
    rate->least_change = rate->role == ROLE_OTHER ? LEAST_EVENTS : LEAST_CYCLES;
    rate->estimate = event->count.status == EVENT_SCALED;
}

static void take_causes(rate_vec *rates, const struct delays *delays)
{
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        if (!cause_is_delay(id) || !delays->is_measured[id])
            continue;
        struct rate *rate = VEC_ADD(rates);
        *rate = (struct rate){.unit = UNIT_CPUS,
                              .role = ROLE_CAUSE,
                              .value = delays_cpus(delays, id),
                              .weight = (double)delays->span_ns,
                              .least_change = LEAST_CPUS,
                              .estimate = delays_is_estimate(delays, id),
                              .has_cause = true,
                              .cause = id};
        TEXT_FORMAT(rate->key, "causes.%s", cause_table[id].code);
    }
}

void rates_take(rate_vec *rates, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    rates->count = 0;
    take_figures(rates, vm, target);
    if (target) {
        VEC_EACH(event, &target->events)
            if (!derived_event_is_time(event))
                take_event(rates, event, target->span_ns);
    } else if (vm->has_exits) {
        VEC_EACH(reason, &vm->exits.reasons) {
            struct rate *rate =
                add_per_second(rates, "exits", reason->name, reason->count, vm_snapshot_exits_ns(vm));
            rate->role = ROLE_EXIT_REASON;
            rate->least_change = LEAST_EXITS;
        }
    }
    take_causes(rates, target ? &target->delays : &vm->delays);
}

const char *rate_label(const struct rate *rate, char label[RATE_KEY_SIZE])
{
    for (const struct figure *figure = figure_table; figure < figure_table + FIGURE_COUNT; figure++)
        if (figure->diff.place && text_equal(rate->key, figure->rate.key))
            return figure->diff.label;
    text_format(label, RATE_KEY_SIZE, "%s%s", strchr(rate->key, '.') + 1,
                rate->role == ROLE_CAUSE         ? ", CPUs"
                : rate->role == ROLE_EXIT_REASON ? " exits/s"
                                                 : "/s");
    return label;
}
