/* What `vmperf check` and `vmperf-agent check` share: their options, and all that follows the gathering. */
#pragma once

#include "base/options.h"
#include "base/output_file.h"
#include "diagnose/rules.h"

#define CHECK_USAGE "[--require EVENT,...] [--min-counters N] [--json] [--save-facts FILE | --facts FILE]"
#define CHECK_STATUSES                                                                                       \
    "Exit status: 0 working, 10 absent, 11 denied, 12 partial, 13 busy, 14 miscounting, 15 unknown;\n"       \
    "1 if the check itself failed, 2 for wrong usage."

struct check {
    struct requirements required;
    bool json;
    const char *save_path, *facts_path; /* or NULL */
    struct output_file saved_facts;     /* open once check_open_output has worked */
    bool has_saved;                     /* the facts are in it, and it is ready to be published */
};

void check_init(struct check *check);
void check_deinit(struct check *check);
struct option_group check_options(struct check *check);

/*
 * Call it after parsing. `here` says that the events are for this
 * machine, which must then know them. Returns the exit status of a failure that it has reported, or 0.
 */
int check_prepare(struct check *check, bool here);

/* Opens the file of --save-facts, if there is one. Returns as check_prepare does. */
int check_open_output(struct check *check);

/* Runs between reading --facts and decoding it: the file may have come from a guest. */
typedef int check_guard_fn(struct error *error);

/* Both print the verdict and return the exit status. `guard` may be NULL. The second also writes the file of
 * --save-facts, which the caller then publishes. */
int check_judge_file(struct check *check, check_guard_fn *guard);
int check_conclude(struct check *check, const struct facts *facts);

/* Improves an error of rules_judge with the nearest name, if this machine does not know the event either. */
void check_suggest_name(const struct facts *facts, const struct probe_request *required, struct error *error);
