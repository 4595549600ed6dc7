/* Translates an event's name to the attributes that count it on this machine. Nothing is opened. */
#pragma once

#include <linux/perf_event.h>

#include "model/event_name.h"
#include "perf/cpu_model.h"

enum {
    PERF_ENCODING_MAX = 4
};

struct perf_encoding {
    /*
     * A hybrid CPU has one attribute per core PMU. For a task, open all and combine them with
     * perf_value_join. For a CPU, only the attribute of its own PMU can be opened.
     * Only the fields that the name specifies are set: the type, the configs, bp_type, and exclude_user,
     * _kernel, _hv and _idle. In particular, exclude_guest, exclude_host, pinned and precise_ip are 0.
     */
    struct perf_event_attr attrs[PERF_ENCODING_MAX];
    size_t count;
    bool hardware;     /* it needs a hardware PMU */
    bool pinned;       /* the name has :D */
    bool is_exclusive; /* never set by a name: its group is to have the PMU to itself while it runs */
    /* The name's :p, which is for sampling only: on x86 the kernel refuses it in an event that only counts.
     */
    unsigned precise_ip;
    /* Its encoding was chosen for this machine's CPU model, and means another event on another model. */
    bool model_specific;
    enum event_tool tool;
    struct event_unit unit;
};

/*
 * Takes perf's generic, cache, software and tracepoint names, the kernel's PERF_COUNT_* names, r01c4,
 * pmu/term=1/, the aliases in sysfs, breakpoints and libpfm4's names, with perf's terms and modifiers. The
 * error's code is:
 *   EINVAL  malformed or refused: it is wrong on every machine
 *   ENOENT  unknown here, though another machine may know it; the text has the nearest valid name. A pattern
 *           (perf/catalog.h) also fails so, and the text says why it could not be expanded.
 *   EACCES  a tracepoint, and tracefs cannot be read
 */
int perf_encode(const char *name, struct perf_encoding *encoding, struct error *error);

struct perf_machine {
    const char *devices; /* the folder of its PMUs */
    const struct cpu_model *cpu;
};

struct perf_machine perf_this_machine(void);
int perf_encode_with(const struct perf_machine *machine, const char *name, struct perf_encoding *encoding,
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
