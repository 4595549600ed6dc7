/*
 * Work that can block for good, because it touches a VMM's memory or its file system. Each job has a thread
 * of its own, and the caller decides how long to wait for it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "parser/parser.h"

/* The input and the output of a job, which only its thread uses until it is done. */
struct job_work {
    pid_t pid; /* the VMM's */
    struct parsed parsed;
    int fd; /* a result, or -1. It is closed with the job unless it has been taken */
    int result;
    struct error error;
};

struct job;

typedef int job_fn(struct job_work *work, struct error *error);

/* If no thread can be started, the job is done at once, and has failed with EAGAIN. `parsed` may be NULL. */
struct job *job_start(job_fn *run, pid_t pid, const struct parsed *parsed);

/* The job's work, if it is done within that time; else NULL. */
struct job_work *job_wait(struct job *job, uint64_t wait_ns);

/* Sets `*job` to NULL, which it may be already. A job that is not done is left to end by itself. */
void job_release(struct job **job);

/*
 * What one scan may still spend on waiting for jobs that turn out to be stuck. When that is used up, each
 * further job gets only a moment.
 */
struct patience {
    uint64_t left_ns;
};

struct job_work *job_wait_patiently(struct job *job, struct patience *patience);
