/* The state of a selection, and how processes join and leave its targets. Private to tasks/. */
#pragma once

#include "tasks/cgroup.h"
#include "tasks/matcher.h"
#include "tasks/selection.h"
#include "tasks/top.h"
#include "tasks/tracker.h"

/* A process that is to be matched again, unless it has changed again since. */
struct process_recheck {
    pid_t pid;
    unsigned done;
    uint64_t changed_ns, due_ms;
};

struct target_state {
    struct selection_target info;
    struct process_counts counts;
    struct matcher matcher;
    struct cgroup *cgroup;         /* or NULL */
    struct map processes;          /* pid to `struct tracked_process` */
    struct map recently_exited[2]; /* sets of exited pids: this period's and the previous one's */
};

struct selection {
    VEC(struct target_state) targets;
    struct tracker *tracker;
    const struct selection_listener *listener;
    void *context;
    bool reports_moves;  /* the tracker reports a process's moves between cgroups */
    bool takes_children; /* --children */
    uint64_t pids_as_of_ns;
    bool prepared;      /* the tracker has read /proc */
    bool started;       /* task events apply to the targets */
    uint64_t reads_tag; /* once the first sweep has asked for the command lines that it needs */
    bool ready;         /* it has got them */
    uv_idle_t *slices;
    int_vec unswept;   /* the pids that a sweep over all processes has yet to match */
    uv_timer_t *timer; /* for the start, and then for rechecks */
    VEC(struct process_recheck) rechecks;
    size_t first_top_slot, top_slots; /* the targets of --top */
    bool only_peers;                  /* as in struct selector */
    struct top_meter meter;
    unsigned rankings;
    bool has_early_ranking; /* the last one was */
    int inotify_fd;
    uv_poll_t *inotify_poll;
    uint64_t listed_ns, expired_ns;
};

#define NOTIFY(selection, event, ...)                                                                        \
    ((selection)->listener->event ? (selection)->listener->event((selection)->context, ##__VA_ARGS__)        \
                                  : (void)0)

size_t membership_target_index(const struct selection *selection, const struct target_state *target);
struct tracked_process *membership_find_process(const struct selection *selection, pid_t pid);
/* `process` may be NULL. */
bool membership_has(const struct target_state *target, const struct tracked_process *process);

void membership_join(struct selection *selection, struct target_state *target,
                     struct tracked_process *process, const struct tracked_process *parent);
void membership_leave(struct selection *selection, struct target_state *target,
                      struct tracked_process *process);
/*
 * Updates the target's process counts when a process's thread count changes. `before` is 0 when it joins, and
 * `now` is 0 when it leaves.
 */
void membership_update_counts(struct target_state *target, int32_t before, int32_t now);

/* Adds the process to the target or removes it, depending on whether it matches now. */
void membership_update(struct selection *selection, struct target_state *target,
                       struct tracked_process *process);
void membership_update_all(struct selection *selection, struct target_state *target);

/* Adds the descendants that the target's processes have now. */
void membership_take_descendants(struct selection *selection, struct target_state *target);

/* Looks up each cgroup again, and lists the processes of the new ones, or of all with `list_all`. */
void membership_follow_cgroups(struct selection *selection, bool list_all);
/* Assigns the slots of --top to the busiest names. An early ranking also goes by what they did before. */
void membership_rank_top(struct selection *selection, bool is_early);
void membership_expire_exited(struct selection *selection);
