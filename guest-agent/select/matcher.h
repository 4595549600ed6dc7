/* Decides whether a process itself matches -n, -p, --match, -a or a COMMAND, regardless of its parent. */
#pragma once

#include <regex.h>

#include "base/map.h"
#include "model/watch.h"
#include "select/process.h"

struct matcher {
    enum target_kind kind;
    char *argument;
    int_vec pids;
    regex_t *regex;
};

/* With any other kind of selector, the matcher matches nothing. */
int matcher_init(struct matcher *matcher, const struct selector *selector, struct error *error);
void matcher_deinit(struct matcher *matcher);

bool matcher_accepts(const struct matcher *matcher, struct tracked_process *process);
/*
 * Drops pids that do not exist. A pid refers to the process that had it at the start, or at `as_of_ns` if
 * that is not 0. A later process that reuses the pid does not match.
 */
void matcher_keep_pids(struct matcher *matcher, const struct map *processes, uint64_t as_of_ns);
void matcher_forget_pid(struct matcher *matcher, pid_t pid);
/*
 * Whether the result for a process that has just started or changed may change again shortly, without a task
 * event.
 */
bool matcher_may_change(const struct matcher *matcher, const struct tracked_process *process);
