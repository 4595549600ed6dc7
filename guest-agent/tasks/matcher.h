/* Decides whether a process itself matches -n, -p, -t, --match, -a or a COMMAND, regardless of its parent. */
#pragma once

#include <regex.h>

#include "base/map.h"
#include "model/watch.h"
#include "tasks/process.h"

struct chosen_thread {
    pid_t pid, tid;
};

struct matcher {
    enum target_kind kind;
    char *argument;
    int_vec pids;
    VEC(struct chosen_thread) threads; /* of -t, and those among the ids of -p */
    regex_t *regex;
};

/* With any other kind of selector, the matcher matches nothing. */
int matcher_init(struct matcher *matcher, const struct selector *selector, struct error *error);
void matcher_deinit(struct matcher *matcher);

/* `until_read` is the result for a pattern while the command line is not at hand. */
bool matcher_accepts(const struct matcher *matcher, struct tracked_process *process, bool until_read);
/*
 * Drops ids that do not exist, and finds out which are threads. A pid refers to the process that had it at
 * the start, or at `as_of_ns` if that is not 0. A later process that reuses the pid does not match.
 */
void matcher_keep_pids(struct matcher *matcher, const struct map *processes, uint64_t as_of_ns);
void matcher_forget_pid(struct matcher *matcher, pid_t pid);
/*
 * Whether the result for a process that has just started or changed may change again shortly, without a task
 * event.
 */
bool matcher_may_change(const struct matcher *matcher, const struct tracked_process *process);

/* Whether the process, which did not match, might have if its arguments could have been read. */
bool matcher_is_undecided(const struct matcher *matcher, struct tracked_process *process);

/* Whether it takes only some threads of the process, and whether it takes this one. */
bool matcher_takes_part(const struct matcher *matcher, pid_t pid);
bool matcher_takes_thread(const struct matcher *matcher, pid_t tid);
void matcher_forget_thread(struct matcher *matcher, pid_t tid);
