/* What one event did with its workload: the known answers and their tolerances. */
#pragma once

#include "model/facts.h"

enum outcome {
    OUTCOME_RIGHT,
    OUTCOME_UNCHECKED, /* it opens and runs, and has no known answer */
    OUTCOME_DEAD,      /* it runs, and counts nothing or next to nothing */
    OUTCOME_WRONG,     /* it runs, and gives another number than it should */
    OUTCOME_UNSCHEDULED,
    OUTCOME_MISSING,
    OUTCOME_DENIED,
};

/* The counts that are right for a trial that had its counter throughout. `most` may be UNMEASURED. */
struct answer {
    uint64_t least, most;
    uint64_t exact; /* or UNMEASURED */
};

struct answer outcome_answer(enum event_kind kind, const struct trial *trial);
enum outcome outcome_of_trial(enum event_kind kind, const struct trial *trial);

enum outcome outcome_alone(const struct event_facts *event);
/* Alone and together. Taking turns at a counter with the others is no fault. */
enum outcome outcome_of_event(const struct event_facts *event);

bool outcome_is_good(enum outcome outcome);
bool outcome_is_miscount(enum outcome outcome);
enum event_status outcome_status(enum outcome outcome);
