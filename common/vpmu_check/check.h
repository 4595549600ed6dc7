/* What `vmperf check` and `vmperf-agent check` share: their options, and all that follows the gathering. */
#pragma once

#include "base/options.h"
#include "diagnose/rules.h"

#define CHECK_USAGE "[--require EVENT,...] [--min-counters N] [--json] [--save-facts FILE | --facts FILE]"
#define CHECK_STATUSES                                                                                       \
    "Exit status: 0 working, 10 absent, 11 denied, 12 partial, 13 busy, 14 miscounting, 15 unknown;\n"       \
    "1 if the check itself failed, 2 for wrong usage."

enum {
    CHECK_SIGNALS_MAX = 3
};

struct check {
    struct requirements required;
    bool json;
    const char *save_path, *facts_path; /* or NULL */
    int save_fd;                        /* open from check_prepare until the facts are saved; else -1 */
    bool save_is_new;
    /* These signals remove a new file that is still empty, and then end the process. */
    int signals[CHECK_SIGNALS_MAX];
    size_t signal_count;
};

void check_init(struct check *check);
void check_deinit(struct check *check);
struct option_group check_options(struct check *check);

/*
 * After parsing, and while the process still has its user's rights. `here` says that the events are for this
 * machine, which must then know them. Returns the exit status of a failure that it has reported, or 0.
 */
int check_prepare(struct check *check, bool here);

/* For a caller that has taken one of `signals` over, once it has removed the file. */
void check_die_of(int number);

/* Runs between reading --facts and decoding it: the file may have come from a guest. */
typedef int check_guard_fn(struct error *error);

/* Both print the verdict and return the exit status. `guard` may be NULL. The second obeys --save-facts. */
int check_judge_file(struct check *check, check_guard_fn *guard);
int check_conclude(struct check *check, const struct facts *facts);

/* Improves an error of rules_judge with the nearest name, if this machine does not know the event either. */
void check_suggest_name(const struct facts *facts, const struct probe_request *required, struct error *error);
