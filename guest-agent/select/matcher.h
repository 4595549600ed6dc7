/* Whether a process is one that -n, -p, --match, -a or a COMMAND names by itself. */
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

/* For the other kinds of selector it matches nothing. */
int matcher_init(struct matcher *matcher, const struct selector *selector, struct error *error);
void matcher_deinit(struct matcher *matcher);

bool matcher_accepts(const struct matcher *matcher, struct process *process);
/*
 * A pid names the process that bore it at the start, or at `as_of_ns` if that is not 0: whoever bears it
 * after that one has ended is another.
 */
void matcher_keep_pids(struct matcher *matcher, const struct map *processes, uint64_t as_of_ns);
void matcher_forget_pid(struct matcher *matcher, pid_t pid);
/* Whether the answer for a process that has just started or changed may differ in a moment, with no notice.
 */
bool matcher_may_change(const struct matcher *matcher, const struct process *process);
