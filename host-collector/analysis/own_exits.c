#include "analysis/own_exits.h"

#include "base/text.h"

/* In the order in which accesses are assigned to them: Intel's, AMD's, and arm64's. */
static const char *const pmu_reasons[] = {"rdpmc", "msr_write", "msr_read", "msr", "sys64"};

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
    return vm->has_guest ? assign(&vm->exits, quantity_or_zero(vm->guest.overhead_exits), reason) : 0;
}

uint64_t own_exits_total(const struct vm_snapshot *vm)
{
    return own_exits_of(vm, NULL);
}
