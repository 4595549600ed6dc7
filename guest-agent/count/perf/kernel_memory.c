#include "count/perf/kernel_memory.h"

#include "base/proc.h"
#include "system/available_memory.h"

/* A struct perf_event with what the allocator adds to it. */
enum {
    EVENT_BYTES = 1400
};

bool kernel_memory_reserve(const struct event_plan *plan, enum plan_part part, ssize_t threads)
{
    static ssize_t used, allowance;
    if (!used)
        allowance = (ssize_t)available_kernel_memory();
    ssize_t events = 0;
    VEC_EACH(group, &plan->task_groups)
        if (plan_part_of(plan, group) == part)
            events += (ssize_t)(group->count * plan_encoding(plan, group, 0)->count);
    if (threads > 0 && used + threads * events * EVENT_BYTES > allowance)
        return false;
    used += threads * events * EVENT_BYTES;
    return true;
}
