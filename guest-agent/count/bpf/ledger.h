/*
 * Records which tallies each process and thread is charged to, and keeps the BPF program's bindings in step
 * with that. A `tid` of 0 means the whole process.
 */
#pragma once

#include <sys/types.h>

#include "count/bpf/accounts.h"

struct ledger {
    struct accounts accounts;
    struct map subjects; /* by key in `owners` */
    int_vec changed;     /* the keys whose bindings are out of date */
};

void ledger_init(struct ledger *ledger, struct program *program);
void ledger_deinit(struct ledger *ledger);

/*
 * Charges it to the tally too. Returns true if that goes back to its latest fork, exec, rename or move, and
 * false if it starts at the next ledger_commit.
 */
bool ledger_add(struct ledger *ledger, pid_t pid, pid_t tid, struct tally *tally);
/* The same for a process, but from its next exec. */
void ledger_add_at_exec(struct ledger *ledger, pid_t pid, struct tally *tally);
/* With `from_event`, the tally also loses what it has run since the event that is being handled. */
void ledger_remove(struct ledger *ledger, pid_t pid, pid_t tid, struct tally *tally, bool from_event);
/* Whether each new thread of the process gets a provisional account. Calls are counted. */
void ledger_follow_threads(struct ledger *ledger, pid_t pid, bool follow);

/* Call this with each event before the tracker gets it. */
void ledger_handle(struct ledger *ledger, const struct shared_event *event);
/*
 * Updates the bindings, and closes the provisional accounts that are old enough. Returns whether some are
 * left. The caller then flushes the CPUs if `*rebound` was set.
 */
bool ledger_commit(struct ledger *ledger, bool *rebound);
