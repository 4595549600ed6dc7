#include "analysis/figures.h"

#include <math.h>

#include "analysis/computed_rates.h"
#include "analysis/derived.h"

#define TOTAL_IS_PEAK(field) .total = TOTAL_PEAK, .peak_offset = offsetof(struct target_snapshot, field)
#define OF_CAUSE(id) .has_cause = true, .cause = CAUSE_##id
#define UNCERTAIN_BY(field) .uncertainty_offsets[0] = offsetof(struct target_snapshot, field)
#define ALSO_UNCERTAIN_BY(field) .uncertainty_offsets[1] = offsetof(struct target_snapshot, field)

/* A figure counts as an estimate if more than one part in this many is uncertain. */
enum {
    CERTAIN_PARTS = 20
};

/* A row leaves out what it does not need. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
const struct figure figure_table[FIGURE_COUNT] = {
#define HOST_FIGURE(name, storage, ...)                                                                      \
    {FIGURE_##name, #name, false, offsetof(struct host_snapshot, name), __VA_ARGS__},
#define TARGET_FIGURE(name, storage, ...)                                                                    \
    {FIGURE_##name, #name, true, offsetof(struct target_snapshot, name), __VA_ARGS__},
#define GUEST_FIGURE(name, storage, ...)                                                                     \
    {FIGURE_##name, #name, false, offsetof(struct guest_snapshot, name), __VA_ARGS__},
#define VM_RATE(name, ...) {FIGURE_##name, #name, false, __VA_ARGS__},
#define TARGET_RATE(name, ...) {FIGURE_##name, #name, true, __VA_ARGS__},
#include "model/figures.def"
};

static int place_in(enum figure_view view, const struct figure *figure)
{
    const int places[] = {
        [SHOWN_IN_TEXT] = figure->text.place, [SHOWN_IN_TOP] = figure->top.place,
        [SHOWN_IN_PAGE] = figure->page.place, [SHOWN_IN_CHART] = figure->chart.place,
        [SHOWN_IN_DIFF] = figure->diff.place,
    };
    /* Rows with the same place keep the table's order. */
    return places[view] ? places[view] * FIGURE_COUNT + (int)figure->id : 0;
}

const struct figure *figure_next(enum figure_view view, bool of_target, const struct figure *previous)
{
    const struct figure *const end = figure_table + FIGURE_COUNT, *next = NULL;
    if (view == SHOWN_IN_DATA) {
        for (next = previous ? previous + 1 : figure_table; next < end; next++)
            if (next->is_of_target == of_target && figure_fields[next->id].source != SOURCE_DERIVED)
                return next;
        return NULL;
    }
    int after = previous ? place_in(view, previous) : 0;
    for (const struct figure *figure = figure_table; figure < end; figure++)
        if (figure->is_of_target == of_target && place_in(view, figure) > after &&
            (!next || place_in(view, figure) < place_in(view, next)))
            next = figure;
    return next;
}

uint64_t figure_value(const struct figure *figure, const struct vm_snapshot *vm,
                      const struct target_snapshot *target)
{
    if (figure->is_of_target)
        return *figure_in_snapshot(figure, target);
    if (figure_fields[figure->id].source == SOURCE_GUEST)
        return vm->has_guest ? *figure_in_snapshot(figure, &vm->guest) : UNMEASURED;
    return vm->has_host ? *figure_in_snapshot(figure, &vm->host) : UNMEASURED;
}

uint64_t figure_span_ns(const struct figure *figure, const struct vm_snapshot *vm,
                        const struct target_snapshot *target)
{
    if (figure->is_of_target)
        return target->span_ns;
    if (figure_fields[figure->id].source == SOURCE_GUEST)
        return vm->has_guest ? vm->guest.span_ns : UNMEASURED;
    return figure->total == TOTAL_THREAD_TIME ? vm_snapshot_timed_ns(vm) : vm->span_ns;
}

double figure_rate(enum figure_id id, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    const struct figure *figure = &figure_table[id];
    if (figure->rate.compute)
        return figure->rate.compute(vm, target).value;
    uint64_t value = figure_value(figure, vm, target), span_ns = figure_span_ns(figure, vm, target);
    switch (figure->rate.unit) {
    case UNIT_COUNT:
        return derived_ratio(value, 1);
    case UNIT_PER_SECOND:
        return derived_per_second(value, span_ns);
    case UNIT_SHARE:
        return vm->vm.vcpus ? derived_ratio(value, span_ns) / vm->vm.vcpus : NAN;
    default:
        return derived_ratio(value, span_ns);
    }
}

static uint64_t uncertain_part(const struct figure *figure, const struct target_snapshot *target)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < ARRAY_COUNT(figure->uncertainty_offsets) && figure->uncertainty_offsets[i]; i++)
        sum = quantity_add(sum, *(const uint64_t *)((const char *)target + figure->uncertainty_offsets[i]));
    return sum;
}

bool figure_is_estimate(enum figure_id id, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    if (id == FIGURE_vcpu_wait_ns)
        return vm->has_host && quantity_or_zero(vm->host.vcpu_wait_estimate_ns) > 0;
    if (figure_table[id].uncertainty_offsets[0]) {
        uint64_t value = figure_value(&figure_table[id], vm, target);
        return value != UNMEASURED && uncertain_part(&figure_table[id], target) > value / CERTAIN_PARTS;
    }
    if (!figure_table[id].rate.compute)
        return figure_table[id].is_estimate && !isnan(figure_rate(id, vm, target));
    struct rate_value rate = figure_table[id].rate.compute(vm, target);
    return rate.is_estimate && !isnan(rate.value);
}
