/* The agent of --local: a child that serves one end of a socket pair. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct local_agent {
    pid_t pid; /* 0 if there is none */
    int fd;    /* the collector's end, until the link takes it; then -1 */
};

/* Runs the vmperf-agent beside this program, else the one on PATH. */
int local_agent_start(struct local_agent *agent, struct error *error);
/* Waits for it to end, which it does when its socket closes: destroy the link first. */
void local_agent_stop(struct local_agent *agent);
