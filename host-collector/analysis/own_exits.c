#include "analysis/own_exits.h"

#include "analysis/derived.h"
#include "base/text.h"

/* In the order in which accesses are assigned to them: Intel's, AMD's, and arm64's. */
static const char *const pmu_reasons[] = {"rdpmc", "msr_write", "msr_read", "msr", "sys64"};

/* The first release's agent counted per task, where each switch reprograms each counter. */
static uint64_t estimate_accesses(const struct vm_snapshot *vm)
{
    double accesses = 0;
    VEC_EACH(target, &vm->targets) {
        double switches = 0, counters = 0;
        VEC_EACH(event, &target->events) {
            if (event->count.value == UNMEASURED || target->kind == TARGET_ALL)
                continue;
            if (derived_event_is(event, "context-switches"))
                switches = MAX(switches, (double)event->count.value);
            counters += derived_event_is(event, "cycles") || derived_event_is(event, "instructions");
        }
        accesses += switches * counters * PMU_ACCESSES_PER_COUNTER_SWITCH;
    }
    return (uint64_t)MIN(accesses, 1e18);
}

/* The accesses that go to `wanted`, or to any reason if that is NULL. */
static uint64_t assign(const struct exits *exits, uint64_t accesses, const struct exit_reason *wanted)
{
    uint64_t assigned = 0;
    for (size_t i = 0; accesses > 0 && i < ARRAY_COUNT(pmu_reasons); i++) {
        const struct exit_reason *reason = exit_reasons_find(&exits->reasons, pmu_reasons[i]);
        uint64_t part = reason ? MIN(reason->count, accesses) : 0;
        accesses -= part;
        assigned += !wanted || reason == wanted ? part : 0;
    }
    return assigned;
}

void own_exits_bound(struct vm_snapshot *interval)
{
    uint64_t *exits = &interval->guest.overhead_exits;
    if (interval->has_guest && *exits != UNMEASURED)
        *exits = interval->has_exits ? assign(&interval->exits, *exits, NULL) : UNMEASURED;
}

uint64_t own_exits_of(const struct vm_snapshot *vm, const struct exit_reason *reason)
{
    if (reason && text_find(pmu_reasons, ARRAY_COUNT(pmu_reasons), reason->name) < 0)
        return 0;
    bool is_reported = vm->has_guest && vm->guest.overhead_exits != UNMEASURED;
    return assign(&vm->exits, is_reported ? vm->guest.overhead_exits : estimate_accesses(vm), reason);
}

uint64_t own_exits_total(const struct vm_snapshot *vm)
{
    return own_exits_of(vm, NULL);
}
