/* A watch's events as this machine can count them: which open at all, and which are opened together. */
#pragma once

#include "model/watch.h"
#include "perf/counter.h"
#include "perf/event.h"

struct plan_event {
    struct perf_encoding encoding; /* with the core PMUs that count it */
    enum event_status status;      /* EVENT_COUNTED if it opens */
    uint32_t asked_group;          /* as in event_spec */
};

/* Events that run together and are read at once. It is opened once for each core PMU of its members. */
struct plan_group {
    uint8_t members[PERF_GROUP_MAX]; /* indices of events; the first leads */
    size_t count;
};

typedef VEC(struct plan_event) plan_event_vec;
typedef VEC(struct plan_group) plan_group_vec;

struct plan {
    /* The watch's; and if none of them opens, a clock, because a target's CPU time is its counters' time. */
    plan_event_vec events;
    size_t asked;
    plan_group_vec groups;
    /* The same for a task, less task-clock where another event's enabled time gives it for nothing. */
    plan_group_vec task_groups;
    int_vec timed;             /* the events that were left out so */
    bool can_exclude_children; /* the kernel has inherit_thread */
    bool clocks_lag;      /* some CPU has no tick, so that a running task's CPU clock can be far behind */
    int descriptor_limit; /* no counter takes a descriptor at or above it */
    int_vec held;         /* idle descriptors that keep the kernel's hooks in place between processes */
};

/* Tries each event on the agent itself, and fills the empty `reply`. */
void plan_init(struct plan *plan, const struct watch *watch, struct watch_reply *reply);
void plan_deinit(struct plan *plan);

static inline const struct perf_encoding *plan_encoding(const struct plan *plan,
                                                        const struct plan_group *group, size_t member)
{
    return &plan->events.items[group->members[member]].encoding;
}
