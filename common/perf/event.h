/* Translates an event's name to the attributes that count it on this machine. Nothing is opened. */
#pragma once

#include <linux/perf_event.h>

#include "base/error.h"

enum {
    PERF_ENCODING_MAX = 4
};

struct perf_encoding {
    /*
     * A hybrid CPU has one attribute per core PMU. For a task, open all and combine them with
     * perf_value_join. For a CPU, only the attribute of its own PMU can be opened.
     * Only the fields that the name specifies are set: the type, the configs, exclude_user, _kernel, _hv and
     * _idle, and precise_ip. In particular, exclude_guest, exclude_host and pinned are 0.
     */
    struct perf_event_attr attrs[PERF_ENCODING_MAX];
    size_t count;
    bool hardware; /* it needs a hardware PMU */
    bool pinned;   /* the name has :D */
};

/*
 * Takes perf's generic, cache, software and tracepoint names, the kernel's PERF_COUNT_* names, r01c4,
 * pmu/term=1/, the aliases in sysfs and libpfm4's names, with perf's modifiers. The error's code is:
 *   EINVAL  malformed or refused: it is wrong on every machine
 *   ENOENT  unknown here, though another machine may know it; the text has the nearest valid name
 *   EACCES  a tracepoint, and tracefs cannot be read
 */
int perf_encode(const char *name, struct perf_encoding *encoding, struct error *error);
/* The same, but reads the PMUs from `devices` instead of /sys/bus/event_source/devices. */
int perf_encode_with(const char *devices, const char *name, struct perf_encoding *encoding,
                     struct error *error);

enum perf_name {
    PERF_NAME_KNOWN,
    PERF_NAME_UNKNOWN, /* well-formed, but only the machine that counts it can resolve it */
    PERF_NAME_MALFORMED,
};

/* Fills the error unless the name is known. */
enum perf_name perf_check_name(const char *name, struct error *error);

/* Whether it is task-clock or cpu-clock, which count nanoseconds. */
bool perf_attr_is_clock(const struct perf_event_attr *attr);
