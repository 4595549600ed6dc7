/* Which event a profile samples, how often, and how much of the machine the kernel lets it see. */
#pragma once

#include "model/profile.h"
#include "perf/event.h"

struct sampling {
    struct profile_setup setup;
    struct perf_encoding encoding; /* ready to open; all its attributes give records of one layout */
    /* One event on each CPU sees every task. Without the right to that, each thread needs its own. */
    bool whole_machine;
};

/*
 * `name` may be NULL: then it is cycles if those do give samples here, else cpu-clock. It may spin for some
 * milliseconds to find that out. What differs from what was asked is added to the notes.
 */
int sampling_choose(struct sampling *sampling, const char *name, uint32_t frequency, profile_note_vec *notes,
                    struct error *error);

/* Opens whichever of the attributes suits the CPU. Returns -1 with errno set. */
int sampling_open(const struct sampling *sampling, pid_t thread, int cpu);
