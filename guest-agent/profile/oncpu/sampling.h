/* Chooses a profile's event and rate, and finds out how much of the machine we may sample. */
#pragma once

#include "base/notices.h"
#include "model/profile.h"
#include "perf/event.h"
#include "profile/oncpu/period_tuner.h"

enum {
    SAMPLING_RING_RECORDS_MIN = 3
};

struct sampling_config {
    struct profile_setup setup;
    struct perf_encoding encoding; /* ready to open; all its attributes produce the same record layout */
    /* If true, one event per CPU samples every task. Without that privilege, each thread needs its own. */
    bool whole_machine;
    struct period_tuner tuner; /* zeroed unless the period has to follow the event's rate */
    size_t ring_size;          /* for each CPU */
};

/*
 * If `name` is NULL, uses cycles if that event produces samples here, and otherwise cpu-clock. Finding out
 * takes a busy loop of a few milliseconds. Any difference from the request is added to `notes`.
 */
int sampling_choose(struct sampling_config *sampling, const char *name, const struct profile_options *options,
                    size_t rings_size_max, struct notices *notes, struct error *error);

/* Opens the attribute that matches the CPU's PMU. On failure, returns -1 with errno set. */
int sampling_open(const struct sampling_config *sampling, pid_t thread, int cpu);

/* The most that one sample takes in a ring. */
size_t sampling_record_size(const struct sampling_config *sampling);
