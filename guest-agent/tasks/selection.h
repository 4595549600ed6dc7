/*
 * Tracks which processes belong to each target of a watch. It opens no counters. Targets are numbered in the
 * order of the selectors. --top N has N consecutive targets, called slots, which are reassigned to other
 * names over time.
 */
#pragma once

#include <uv.h>

#include "model/watch.h"
#include "tasks/cgroup.h"
#include "tasks/process.h"
#include "tasks/tracker.h"

struct selection;

struct selection_target {
    uint32_t selector; /* its index in the watch */
    enum target_kind kind;
    bool vacant;                  /* a --top slot that has no name assigned */
    char name[PROCESS_NAME_SIZE]; /* for --top: the assigned name, untrusted */
    uint32_t generation;          /* changes when the slot is reassigned */
    bool inherits;                /* children of its processes also belong to it */
    bool matched;                 /* it has had a process, or its cgroup has existed */
    /* The target is the whole machine: -a, or the root cgroup. */
    bool everything;
    const struct cgroup *cgroup; /* of --unit and --cgroup; otherwise NULL */
};

/*
 * Each callback may be NULL. They are called from the loop, from selection_sync and from selection_refresh,
 * but never from selection_create. They must not call selection_sync or selection_refresh. A process stays
 * valid until `left` returns.
 */
struct selection_listener {
    /* Called once, when all processes that matched at the start have joined. */
    void (*ready)(void *context);
    /* `parent` is set if the process joins because that process of the target forked it; otherwise NULL. */
    void (*joined)(void *context, size_t target, struct tracked_process *process,
                   const struct tracked_process *parent);
    /* The process has exited, has left the cgroup, or no longer matches a target that does not inherit. */
    void (*left)(void *context, size_t target, struct tracked_process *process);
    /* An exec made the kernel drop the process's per-task events, or may have if `certain` is false. */
    void (*detached)(void *context, size_t target, struct tracked_process *process, bool certain);
    /*
     * A --top slot was reassigned, or its cgroups have changed. Called after the old processes have left and
     * before the new ones join. With SELECTION_BY_RECORDS, processes stay in a cgroup target.
     */
    void (*replaced)(void *context, size_t target);
    /* A CPU has come online. Events that were opened on it earlier no longer count. */
    void (*cpu_online)(void *context, int cpu);
    /* Task events were lost, so short-lived processes may have been missed. */
    void (*overrun)(void *context);
    /* A process has ended before it could be found out whether it matches. */
    void (*undecided)(void *context, size_t target);
    /* A thread of one of its processes has started, changed its name or exited. */
    void (*thread)(void *context, size_t target, struct tracked_process *process,
                   const struct task_event *event);
};

enum selection_mode {
    SELECTION_PLAIN,
    /*
     * For a kernel that cannot keep children from inheriting counters: children belong to their parent's
     * target, whatever its kind.
     */
    SELECTION_ALWAYS_INHERITS,
    /*
     * For the BPF method, which keeps the tracker supplied with moves between cgroups, and does not need to
     * hear of each new thread.
     */
    SELECTION_BY_RECORDS,
};

/* Fails for an invalid selector, such as a bad pattern. Keeps a pointer to `listener`, but not to `watch`. */
struct selection *selection_create(uv_loop_t *loop, const struct watch *watch, enum selection_mode mode,
                                   const struct selection_listener *listener, void *context,
                                   struct error *error);
/* Does not call the listener, and must not be called from it. */
void selection_destroy(struct selection *selection);

/* Processes pending task events. It is cheap: call it before asking about recent pids. */
void selection_sync(struct selection *selection);
/* Re-ranks --top and rereads the cgroups' process lists, if that is due. Call it after each reading. */
void selection_refresh(struct selection *selection);

/* Tells --top of a time in which a process was held up, or, with `is_peer`, in which it held a target up. */
void selection_note_wait(struct selection *selection, pid_t pid, bool is_peer, uint64_t ns);
/* Re-ranks --top at once, for the waits that have been noted before the first reading. */
void selection_rank_waits(struct selection *selection);

size_t selection_target_count(const struct selection *selection);
const struct selection_target *selection_target(const struct selection *selection, size_t target);

/*
 * Whether a process (not a thread) is in the target, or was when it exited within about the last two seconds.
 */
bool selection_contains(const struct selection *selection, size_t target, pid_t pid);
/* Iterates over the target's live processes, and returns NULL at the end. `*cursor` starts at 0. */
struct tracked_process *selection_next_process(const struct selection *selection, size_t target,
                                               size_t *cursor);

struct process_counts {
    uint32_t processes, threads;           /* alive now */
    uint32_t peak_processes, peak_threads; /* the maximum since the counts were last taken */
};

struct process_counts selection_take_process_counts(struct selection *selection, size_t target);

/* False if task events are not permitted, so that new processes are found late, by scanning /proc. */
bool selection_has_task_events(const struct selection *selection);

/* Whether the target has only some threads of one of its processes, as with -t. */
bool selection_takes_part(const struct selection *selection, size_t target, pid_t pid);
/* Whether it has this thread of one of its processes. */
bool selection_takes_thread(const struct selection *selection, size_t target, pid_t pid, pid_t tid);

/* Every process on the machine, by pid. */
const struct map *selection_all_processes(const struct selection *selection);

/* Lists the names that exist and are most like the target's selector. The text is empty if none is like it.
 */
void selection_nearest(const struct selection *selection, size_t target, char *text, size_t size);
