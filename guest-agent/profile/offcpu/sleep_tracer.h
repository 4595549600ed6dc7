/* Loads and controls sleep.bpf.c, which times the sleeps of an off-CPU profile. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "profile/offcpu/sleep_layout.h"

struct sleep_tracer;

/*
 * The time in which a CPU earns one stack. One thread reads them all, so a guest with many CPUs gets no more
 * than one with a few. Each CPU has a fixed part, because a shared bucket would be written by all of them.
 */
uint64_t sleep_tracer_token_ns(uint32_t frequency, size_t cpus);

/*
 * Each CPU takes at most `frequency` stacks a second, and `burst` at once. This reads the kernel's type
 * information and waits for the verifier, so do not call it on the event loop.
 */
struct sleep_tracer *sleep_tracer_create(uint32_t frequency, uint32_t burst, struct error *error);
void sleep_tracer_destroy(struct sleep_tracer *tracer);

/* Two PERF_COUNT_SW_BPF_OUTPUT events of the CPU. Each record's raw data is a struct sleeper. */
int sleep_tracer_set_outputs(struct sleep_tracer *tracer, int cpu, int stack_fd, int plain_fd,
                             struct error *error);
int sleep_tracer_start(struct sleep_tracer *tracer, struct error *error);
void sleep_tracer_stop(struct sleep_tracer *tracer);

/* Every process is traced until it is ignored. This also drops what is known of the thread. */
void sleep_tracer_ignore(struct sleep_tracer *tracer, pid_t pid, pid_t tid);
/* Returns whether the process was being ignored. */
bool sleep_tracer_unignore(struct sleep_tracer *tracer, pid_t pid);

/* Asks for the threads that are asleep and have not been seen. Returns false if this kernel cannot list them.
 */
bool sleep_tracer_request_scan(struct sleep_tracer *tracer);
/* Returns false when there are no more. */
bool sleep_tracer_next_snapshot(struct sleep_tracer *tracer, struct sleep_snapshot *snapshot);

/* After sleep_tracer_stop, gives each thread in turn, with its times up to the stop. Returns false if none is
 * left. */
bool sleep_tracer_take_thread(struct sleep_tracer *tracer, struct sleeper *sleeper);
/* Whether some threads were not timed, because there were too many. */
bool sleep_tracer_overflowed(const struct sleep_tracer *tracer);
