/*
 * Which processes belong to which target of a watch, now and as they come and go. It opens no counter.
 * Targets are numbered in the order of the selectors; --top N has N in a row, which change hands.
 */
#pragma once

#include <uv.h>

#include "model/watch.h"
#include "select/process.h"

struct selection;

struct selection_target {
    uint32_t selector; /* its index in the watch */
    enum target_kind kind;
    bool vacant;                  /* a place of --top that no name holds */
    char name[PROCESS_NAME_SIZE]; /* under --top: the name that holds it, untrusted */
    uint32_t generation;          /* changes when it changes hands */
    bool inherits;                /* what its processes start belongs to it */
    bool matched;                 /* it has had a process, or its cgroup has existed */
    /* All of this machine: -a, or the root cgroup. */
    bool everything;
    /* Its cgroup's directory, for PERF_FLAG_PID_CGROUP; -1 while there is none that perf can use. */
    int cgroup_fd;
};

/*
 * Each may be NULL. They are called from the loop, and from selection_sync and selection_refresh, which they
 * must not call; never from selection_create. A process is valid until `left` returns.
 */
struct selection_listener {
    /* Once: all that matched at the start has joined. */
    void (*ready)(void *context);
    /* `parent` is the member that started it, if that is why it belongs; else NULL. */
    void (*joined)(void *context, size_t target, struct process *process, const struct process *parent);
    /* It has ended; or it no longer matches a target that does not inherit; or it has left the cgroup. */
    void (*left)(void *context, size_t target, struct process *process);
    /* A member's exec made the kernel drop its per-task events: surely, or perhaps. */
    void (*detached)(void *context, size_t target, struct process *process, bool surely);
    /* A place of --top has changed hands, or `cgroup_fd` is new: after the members have left, before any
     * joins. */
    void (*replaced)(void *context, size_t target);
    /* A CPU has come online: events that were open on it before are dead. */
    void (*cpu_online)(void *context, int cpu);
    /* Notifications were lost, so short processes may have gone unseen. */
    void (*overrun)(void *context);
};

/*
 * Fails for a selector that cannot be followed, such as a bad pattern. It keeps `listener`, not `watch`.
 * `must_inherit` is for a kernel whose counters always pass to children: they then belong to every target.
 */
struct selection *selection_create(uv_loop_t *loop, const struct watch *watch, bool must_inherit,
                                   const struct selection_listener *listener, void *context,
                                   struct error *error);
/* Calls no listener, and must not be called by one. */
void selection_destroy(struct selection *selection);

/* Takes in the notifications that wait. It is cheap: call it before asking about recent pids. */
void selection_sync(struct selection *selection);
/* Re-ranks --top and looks into cgroups, if that is due. Call it after each reading. */
void selection_refresh(struct selection *selection);

size_t selection_target_count(const struct selection *selection);
const struct selection_target *selection_target(const struct selection *selection, size_t target);

/* Whether a process (not a thread) is a member, or was one when it ended in the last two seconds or so. */
bool selection_contains(const struct selection *selection, size_t target, pid_t pid);
/* Gives each live member in turn, then NULL. `*cursor` starts at 0. */
struct process *selection_next_member(const struct selection *selection, size_t target, size_t *cursor);

struct selection_census {
    uint32_t processes, threads;           /* alive now */
    uint32_t peak_processes, peak_threads; /* the most at one time since the last census */
};

struct selection_census selection_take_census(struct selection *selection, size_t target);

/* False where the kernel's notifications are denied, so that processes are found late, by scanning /proc. */
bool selection_is_prompt(const struct selection *selection);
