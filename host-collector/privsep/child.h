/* COMMAND: forked while the collector still has its rights, and held before its exec until it is let go. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* All zeroes is none. */
struct child {
    pid_t pid;
    const char *program;
    int channel; /* -1 once it has been let go */
    bool ended;
    int status; /* as a shell gives it: 128 and the signal's number for one that was killed */
    uint64_t user_ns, system_ns; /* once it has ended; with the descendants that were waited for */
};

int child_prepare(struct child *child, char **command, struct error *error);
/* Ends one that was never let go. */
void child_deinit(struct child *child);

/* Lets it exec. If that fails it has ended, with the status 127 or 126. */
int child_launch(struct child *child, struct error *error);
/* Whether it was launched and has not ended; it collects the status of one that has. */
bool child_is_running(struct child *child);
