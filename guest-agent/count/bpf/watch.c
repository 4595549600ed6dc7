#include "count/bpf/watch.h"

#include <strings.h>

#include "base/memory.h"
#include "count/target/counter_turns.h"
#include "perf/late_close.h"
#include "perf/namespace.h"

static enum event_origin origin_of(const struct plan_event *event)
{
    const struct perf_event_attr *attr = &event->encoding.attrs[0];
    if (event->status != EVENT_COUNTED)
        return FROM_NOWHERE;
    if (perf_attr_is_clock(attr) || event->encoding.tool != TOOL_NONE)
        return FROM_CLOCK;
    if (attr->type != PERF_TYPE_SOFTWARE || attr->exclude_kernel)
        return FROM_COUNTER;
    switch (attr->config) {
    case PERF_COUNT_SW_CONTEXT_SWITCHES:
        return FROM_SWITCHES;
    case PERF_COUNT_SW_CPU_MIGRATIONS:
        return FROM_MIGRATIONS;
    case PERF_COUNT_SW_PAGE_FAULTS:
        return attr->exclude_user ? FROM_COUNTER : FROM_FAULTS;
    case PERF_COUNT_SW_PAGE_FAULTS_MIN:
        return attr->exclude_user ? FROM_COUNTER : FROM_MINOR_FAULTS;
    case PERF_COUNT_SW_PAGE_FAULTS_MAJ:
        return attr->exclude_user ? FROM_COUNTER : FROM_MAJOR_FAULTS;
    default:
        return FROM_COUNTER;
    }
}

/* The scheduler's events occur in the middle of a switch, or count for a task other than the one that runs.
 */
static bool can_be_shared(const struct perf_event_attr *attr, const char *name)
{
    if (attr->type == PERF_TYPE_TRACEPOINT)
        return strncasecmp(name, "sched", strlen("sched")) != 0;
    return attr->type != PERF_TYPE_SOFTWARE || attr->config != PERF_COUNT_SW_CGROUP_SWITCHES;
}

int bpf_watch_check(const struct event_plan *plan, const struct watch *watch, struct error *error)
{
    for (size_t i = 0; i < plan->requested_count; i++) {
        const struct plan_event *event = &plan->events.items[i];
        if (event->status == EVENT_COUNTED &&
            !can_be_shared(&event->encoding.attrs[0], watch->events.items[i].name))
            return error_set(error, "%.100s cannot be counted with shared counters",
                             watch->events.items[i].name);
    }
    VEC_EACH(selector, &watch->selectors)
        if (selector->kind == TARGET_ALL && !perf_is_in_first_pid_namespace())
            return error_set(error, "the agent runs in a pid namespace, and cannot list all tasks for -a");
    return plan->groups.count > 0 ? 0 : error_set(error, "no event can be opened");
}

/* Sets the slots of the group's events that need one. */
static int take_group(struct counters *counters, const struct event_plan *plan,
                      const struct plan_group *group, int *slot_of_event, struct error *error)
{
    const struct perf_encoding *encodings[PERF_GROUP_MAX] = {0};
    int events[PERF_GROUP_MAX], slots[PERF_GROUP_MAX];
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++) {
        encodings[count] = plan_encoding(plan, group, i);
        events[count] = group->events[i];
        count += origin_of(&plan->events.items[group->events[i]]) == FROM_COUNTER;
    }
    if (counters_take(counters, encodings, count, slots, error) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        slot_of_event[events[i]] = slots[i];
    return 0;
}

static int take_counters(struct bpf_watch *shared, struct event_plan *plan, struct error *error)
{
    struct counters *counters = accounting_counters(shared->accounting);
    struct event_origins *origins = &shared->origins;
    int wanted = 0, result = 0, slots[PLAN_EVENTS_MAX];
    memset(slots, -1, sizeof slots);
    VEC_EACH(event, &plan->events)
        wanted += event->status == EVENT_COUNTED && event->encoding.hardware &&
                  !counters_have(counters, &event->encoding);
    counter_turns_arrange(plan, wanted, true);
    VEC_EACH(group, &plan->groups)
        result = result < 0 ? result : take_group(counters, plan, group, slots, error);
    for (size_t i = 0; i < plan->events.count; i++) {
        origins->of_event[i] = origin_of(&plan->events.items[i]);
        if (slots[i] >= 0)
            origins->counters[origins->counter_count++] =
                (struct event_counter){.slot = slots[i], .clock = counters->slots[slots[i]].clock};
    }
    return result;
}

struct bpf_watch *bpf_watch_create(uv_loop_t *loop, struct event_plan *plan, const struct watch *watch,
                                   struct loader *loader, struct error *error)
{
    struct bpf_watch *shared = NEW(struct bpf_watch);
    shared->needs.overhead_ppm = watch->overhead_ppm;
    VEC_EACH(selector, &watch->selectors)
        shared->needs.command_lines |= selector->kind == TARGET_MATCH;
    shared->accounting = accounting_join(loop, &shared->needs, loader, error);
    if (shared->accounting && take_counters(shared, plan, error) == 0) {
        /* They would keep perf's hooks on every switch and every fault. */
        late_close(&plan->keepalive_fds);
        return shared;
    }
    bpf_watch_destroy(shared);
    return NULL;
}

void bpf_watch_destroy(struct bpf_watch *shared)
{
    for (size_t i = 0; i < shared->origins.counter_count; i++)
        counters_release(accounting_counters(shared->accounting), shared->origins.counters[i].slot);
    if (shared->accounting)
        accounting_leave(shared->accounting, &shared->needs);
    free(shared);
}
