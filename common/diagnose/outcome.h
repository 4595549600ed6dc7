/* Compares an event's count with the expected count of its workload. */
#pragma once

#include "model/facts.h"

enum outcome {
    OUTCOME_CORRECT,
    OUTCOME_UNCHECKED, /* it opens and runs, but has no expected count */
    OUTCOME_DEAD,      /* it runs, but counts nothing or almost nothing */
    OUTCOME_WRONG,     /* it runs, but its count is wrong */
    OUTCOME_UNSCHEDULED,
    OUTCOME_MISSING,
    OUTCOME_DENIED,
};

/* The range of correct counts for a trial that was not multiplexed. */
struct expected_count {
    uint64_t min, max;
    uint64_t exact; /* or UNMEASURED */
};

struct expected_count outcome_expected_count(enum event_kind kind, const struct trial *trial);
enum outcome outcome_of_trial(enum event_kind kind, const struct trial *trial);

enum outcome outcome_alone(const struct event_facts *event);
/* The outcome of both trials, alone and with the other events. Being multiplexed is not a fault. */
enum outcome outcome_of_event(const struct event_facts *event);

/*
 * An event that has not matched an exact answer is only as good as the counters that it runs on. Returns
 * cycles or instructions if that miscounted, although `event` itself seemed good; otherwise NULL.
 */
const struct event_facts *outcome_discredited_by(const struct machine_facts *machine,
                                                 const struct event_facts *event);

bool outcome_is_good(enum outcome outcome);
bool outcome_is_miscount(enum outcome outcome);
enum event_status outcome_status(enum outcome outcome);

#define HOLDERS_TEXT_SIZE 768
/* "perf (pid 812, 7 events), ...". Returns `text`. */
const char *holders_describe(const struct machine_facts *machine, char text[HOLDERS_TEXT_SIZE]);
