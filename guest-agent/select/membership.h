/* The state of a selection, and the changes to its targets' members. Private to select/. */
#pragma once

#include "select/cgroup.h"
#include "select/matcher.h"
#include "select/selection.h"
#include "select/top.h"
#include "select/tracker.h"

/* A process that is due another look, unless it has changed again. */
struct look {
    pid_t pid;
    unsigned taken;
    uint64_t changed_ns, due_ms;
};

struct target {
    struct selection_target about;
    struct selection_census census;
    struct matcher matcher;
    struct cgroup *cgroup;  /* or NULL */
    struct map members;     /* from pids to `struct process` */
    struct map departed[2]; /* sets of pids: those that ended lately, and before that */
};

struct selection {
    VEC(struct target) targets;
    struct tracker *tracker;
    const struct selection_listener *listener;
    void *context;
    bool started;
    uv_timer_t *timer; /* for the start, and then for second looks */
    VEC(struct look) looks;
    size_t first_place, places; /* the targets of --top */
    struct top_meter meter;
    unsigned rankings;
    int inotify_fd;
    uv_poll_t *inotify_poll;
    uint64_t listed_ns, departed_ns;
};

#define TELL(selection, event, ...)                                                                          \
    ((selection)->listener->event ? (selection)->listener->event((selection)->context, ##__VA_ARGS__)        \
                                  : (void)0)

size_t members_target_index(const struct selection *selection, const struct target *target);
struct process *members_find_process(const struct selection *selection, pid_t pid);
/* Takes NULL for a process. */
bool members_has(const struct target *target, const struct process *process);

void members_join(struct selection *selection, struct target *target, struct process *process,
                  const struct process *parent);
void members_leave(struct selection *selection, struct target *target, struct process *process);
/* Keeps the census as a member's number of threads changes; 0 is before it joins and after it leaves. */
void members_recount(struct target *target, int32_t before, int32_t now);

/* Lets a process join or leave, by whether it matches now. */
void members_judge(struct selection *selection, struct target *target, struct process *process);
void members_judge_all(struct selection *selection, struct target *target);

/* Looks for each cgroup again, and lists the processes of those that are new, or of all. */
void members_follow_cgroups(struct selection *selection, bool list_all);
/* Gives the places of --top to the busiest names. */
void members_rank(struct selection *selection);
void members_forget_departed(struct selection *selection);
