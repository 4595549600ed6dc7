#include "count/target/grouping.h"

#define GENERIC_MASK UINT64_C(0xffffffff)
#define CACHE_MISS (PERF_COUNT_HW_CACHE_RESULT_MISS << 16)

static bool is_software(const struct plan_event *event)
{
    uint32_t type = event->encoding.attrs[0].type;
    return type == PERF_TYPE_SOFTWARE || type == PERF_TYPE_TRACEPOINT;
}

static bool on_same_pmus(const struct perf_encoding *one, const struct perf_encoding *other)
{
    if (!one->hardware || !other->hardware || one->pinned != other->pinned || one->count != other->count)
        return false;
    for (size_t i = 0; one->count > 1 && i < one->count; i++) {
        const struct perf_event_attr *left = &one->attrs[i], *right = &other->attrs[i];
        if ((left->type >= PERF_TYPE_RAW ? left->type : left->config >> PERF_PMU_TYPE_SHIFT) !=
            (right->type >= PERF_TYPE_RAW ? right->type : right->config >> PERF_PMU_TYPE_SHIFT))
            return false;
    }
    return true;
}

static bool make_a_ratio(const struct perf_event_attr *one, const struct perf_event_attr *other)
{
    if (one->type != other->type || one->exclude_user != other->exclude_user ||
        one->exclude_kernel != other->exclude_kernel)
        return false;
    uint64_t low = MIN(one->config & GENERIC_MASK, other->config & GENERIC_MASK);
    uint64_t high = MAX(one->config & GENERIC_MASK, other->config & GENERIC_MASK);
    if (one->type == PERF_TYPE_HW_CACHE)
        return (low ^ high) == CACHE_MISS;
    return one->type == PERF_TYPE_HARDWARE &&
           ((low == PERF_COUNT_HW_CPU_CYCLES && high == PERF_COUNT_HW_INSTRUCTIONS) ||
            (low == PERF_COUNT_HW_CACHE_REFERENCES && high == PERF_COUNT_HW_CACHE_MISSES) ||
            (low == PERF_COUNT_HW_BRANCH_INSTRUCTIONS && high == PERF_COUNT_HW_BRANCH_MISSES));
}

static bool belongs(const plan_event_vec *events, const struct plan_group *group,
                    const struct plan_event *event)
{
    const struct plan_event *leader = &events->items[group->events[0]];
    if (is_software(leader) || is_software(event))
        return is_software(leader) && is_software(event);
    if (leader->requested_group != event->requested_group ||
        !on_same_pmus(&leader->encoding, &event->encoding))
        return false;
    return event->requested_group ||
           (group->count == 1 && make_a_ratio(&leader->encoding.attrs[0], &event->encoding.attrs[0]));
}

static void place(const plan_event_vec *events, size_t index, plan_group_vec *groups)
{
    struct plan_group *found_group = NULL;
    VEC_EACH(group, groups)
        if (!found_group && belongs(events, group, &events->items[index]))
            found_group = group;
    found_group = found_group ? found_group : VEC_ADD(groups);
    found_group->events[found_group->count++] = (uint8_t)index;
}

/*
 * The first group's enabled time is used as the target's CPU time, so pinned groups, which can lose their
 * counters permanently, come last.
 */
static int group_rank(const struct plan_event *event)
{
    return is_software(event) ? 0 : event->encoding.pinned ? 2 : 1;
}

void grouping_arrange(const plan_event_vec *events, plan_group_vec *groups)
{
    for (int rank = 0; rank <= 2; rank++)
        for (size_t i = 0; i < events->count; i++)
            if (events->items[i].status == EVENT_COUNTED && group_rank(&events->items[i]) == rank)
                place(events, i, groups);
}

static bool is_task_clock(const struct plan_event *event)
{
    const struct perf_event_attr *attr = &event->encoding.attrs[0];
    return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_TASK_CLOCK;
}

void grouping_drop_task_clocks(const plan_event_vec *events, const plan_group_vec *groups,
                               plan_group_vec *rest, int_vec *clocks)
{
    bool another = false;
    VEC_EACH(event, events)
        another |= event->status == EVENT_COUNTED && !is_task_clock(event) && !event->encoding.pinned;
    VEC_EACH(group, groups) {
        struct plan_group kept = {0};
        for (size_t i = 0; i < group->count; i++) {
            if (another && is_task_clock(&events->items[group->events[i]]))
                VEC_PUSH(clocks, group->events[i]);
            else
                kept.events[kept.count++] = group->events[i];
        }
        if (kept.count > 0)
            VEC_PUSH(rest, kept);
    }
}
