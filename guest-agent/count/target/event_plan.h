/* How this machine counts a watch's events: which can be opened, and which are opened as a group. */
#pragma once

#include "model/watch.h"
#include "perf/counter.h"
#include "perf/event.h"

enum {
    PLAN_EVENTS_MAX = PERF_GROUP_MAX
};

struct plan_event {
    struct perf_encoding encoding; /* one attribute for each core PMU that counts it */
    enum event_status status;      /* EVENT_COUNTED if it can be opened */
    uint32_t requested_group;      /* as in event_spec */
};

/* Events that are scheduled together and read at once. A group is opened once on each of its core PMUs. */
struct plan_group {
    uint8_t events[PERF_GROUP_MAX]; /* indices into the plan's events; the first is the leader */
    size_t count;
};

typedef VEC(struct plan_event) plan_event_vec;
typedef VEC(struct plan_group) plan_group_vec;

/* Without `has_windows`, all groups are in the first. */
enum plan_part {
    PART_ALWAYS,
    PART_WINDOWED,
    PART_COUNT
};

struct event_plan {
    /*
     * The watch's events. If none of them can be opened, task-clock is added, because a target's CPU time
     * comes from the enabled time of its counters.
     */
    plan_event_vec events;
    size_t requested_count;
    plan_group_vec groups;
    /* The groups for per-task counting. They omit task-clock if another event's enabled time provides it. */
    plan_group_vec task_groups;
    int_vec derived_clocks;    /* indices of the omitted task-clock events */
    bool can_exclude_children; /* the kernel supports inherit_thread */
    bool clocks_lag;           /* with nohz_full, a running task's CPU clock can be far behind */
    int descriptor_limit;      /* counters only use descriptors below this number */
    size_t hardware_count;     /* the hardware events that can be opened */
    bool has_windows;          /* its own hardware events are opened and closed apart from the rest */
    size_t switches_event;     /* set by event_plan_count_switches */
    int working_counters;      /* set by counter_turns_arrange, if the vPMU has some that do not work */
    size_t turns;              /* likewise: the groups of hardware events that take turns */
    int counters_taken;        /* from the budget, for events of its own */
    /* Disabled events that keep the kernel's hooks installed while no process is being counted. */
    int_vec keepalive_fds;
};

/* Tries to open each event on the agent itself, and fills the empty `reply`. */
void event_plan_init(struct event_plan *plan, const struct watch *watch, struct watch_reply *reply);
void event_plan_deinit(struct event_plan *plan);
/* Whether the kernel takes these events as one group. */
bool event_plan_group_works(const struct event_plan *plan, const struct plan_group *group);
/* Replaces the groups, and takes the vector. */
void event_plan_regroup(struct event_plan *plan, plan_group_vec groups);
/* Adds context-switches, unless the watch has that event. Returns false if it cannot be opened. */
bool event_plan_count_switches(struct event_plan *plan);

static inline const struct perf_encoding *plan_encoding(const struct event_plan *plan,
                                                        const struct plan_group *group, size_t position)
{
    return &plan->events.items[group->events[position]].encoding;
}

static inline enum plan_part plan_part_of(const struct event_plan *plan, const struct plan_group *group)
{
    return plan->has_windows && plan_encoding(plan, group, 0)->hardware ? PART_WINDOWED : PART_ALWAYS;
}
