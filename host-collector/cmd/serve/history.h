/* The history of `vmperf serve`: its settings, what it measures, and its way to the broker. */
#pragma once

#include "base/options.h"
#include "collect/session/measure_options.h"
#include "privsep/broker.h"
#include "store/history_writer.h"

/* All zeroes is no history. */
struct history_options {
    struct history_folder folder; /* it owns the path; a limit is 0 if it was not given */
    bool path_given;              /* also as "none" */
};

struct option_group history_option_group(struct history_options *options);
void history_options_deinit(struct history_options *options);
/* Takes from `file` what the command line did not give, and then the defaults. */
void history_options_complete(struct history_options *options, const struct history_options *file);

/* Fills the empty `watch` with `asked`, and with what `why` needs beyond that. */
void history_extend_watch(struct watch *watch, const struct watch *asked);

/* Opens the folder, while the process still has its privileges. */
int history_plan(struct history_options *options, struct broker_plan *plan, struct error *error);

struct history_link {
    struct broker *broker;
    void (*say)(void *context, const char *text);
    void *context;
};

/* It borrows the link. */
struct history_writer *history_start(struct history_link *link, struct error *error);
