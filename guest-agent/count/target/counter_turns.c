#include "count/target/counter_turns.h"

#include "count/target/grouping.h"
#include "system/pmu_counters.h"

static bool has_event(const struct event_plan *plan, const struct plan_group *group, uint64_t config)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct perf_event_attr *attr = &plan_encoding(plan, group, i)->attrs[0];
        if (attr->type == PERF_TYPE_HARDWARE && attr->config == config)
            return true;
    }
    return false;
}

static int limit_for(const struct event_plan *plan, const struct plan_group *group,
                     struct counter_limits limits)
{
    bool has_both = has_event(plan, group, PERF_COUNT_HW_CPU_CYCLES) &&
                    has_event(plan, group, PERF_COUNT_HW_INSTRUCTIONS);
    return has_both ? limits.with_fixed : limits.general;
}

static struct plan_group joined(struct plan_group group, const struct plan_group *more)
{
    memcpy(group.events + group.count, more->events, more->count);
    group.count += more->count;
    return group;
}

/* Adds the group to the first turn that has room for it, or else as a turn of its own. */
static void place(const struct event_plan *plan, const struct plan_group *group, struct counter_limits room,
                  plan_group_vec *turns)
{
    VEC_EACH(turn, turns) {
        struct plan_group both = joined(*turn, group);
        if ((int)both.count <= limit_for(plan, &both, room) && event_plan_group_works(plan, &both)) {
            *turn = both;
            return;
        }
    }
    VEC_PUSH(turns, *group);
}

static int take_turns(struct event_plan *plan, struct counter_limits room)
{
    plan_group_vec groups = {0}, turns = {0};
    VEC_EACH(group, &plan->groups) {
        if (!plan_encoding(plan, group, 0)->hardware)
            VEC_PUSH(&groups, *group);
        else if ((int)group->count <= limit_for(plan, group, room))
            place(plan, group, room, &turns);
        else
            for (size_t i = 0; i < group->count; i++)
                if (room.general > 0)
                    place(plan, &(struct plan_group){{group->events[i]}, 1}, room, &turns);
                else
                    plan->events.items[group->events[i]].status = EVENT_NOT_COUNTED;
    }
    size_t largest = 0;
    VEC_EACH(turn, &turns) {
        VEC_PUSH(&groups, *turn);
        largest = MAX(largest, turn->count);
    }
    VEC_EACH(event, &plan->events)
        event->encoding.is_exclusive = event->encoding.hardware;
    plan->turns = turns.count;
    VEC_FREE(&turns);
    event_plan_regroup(plan, groups);
    return (int)largest;
}

int counter_turns_arrange(struct event_plan *plan, int wanted, bool is_shared)
{
    struct counter_limits limits = wanted > 0 ? pmu_counters_limits() : (struct counter_limits){0};
    if (!limits.general)
        return wanted;
    /* A pinned event would come on top of whichever group has its turn. */
    VEC_EACH(event, &plan->events)
        event->encoding.pinned = false;
    struct plan_group all = {0};
    VEC_EACH(group, &plan->groups)
        if (plan_encoding(plan, group, 0)->hardware)
            all = joined(all, group);
    int in_use = pmu_counters_in_use();
    plan->working_counters = limit_for(plan, &all, limits);
    if (wanted <= plan->working_counters - in_use)
        return wanted;
    /* An exclusive group keeps off the events that the kernel schedules after it, but not those before it. */
    int ahead = is_shared ? 0 : in_use;
    return take_turns(plan, (struct counter_limits){limits.with_fixed - ahead, limits.general - ahead});
}

void counter_turns_explain(const struct event_plan *plan, struct watch_reply *reply)
{
    for (size_t i = 0; i < reply->events.count; i++) {
        const struct plan_event *event = &plan->events.items[i];
        struct event_support *support = &reply->events.items[i];
        if (!event->encoding.is_exclusive || support->status != EVENT_COUNTED)
            continue;
        support->status = event->status;
        if (event->status != EVENT_COUNTED)
            TEXT_FORMAT(support->detail,
                        "only %d of the vPMU's counters work, and other collectors are using them",
                        plan->working_counters);
        else if (plan->turns > 1)
            TEXT_FORMAT(
                support->detail,
                "only %d of the vPMU's counters work, so hardware events take turns. The host's NMI watchdog "
                "or its pinned events may hold the others",
                plan->working_counters);
    }
}
