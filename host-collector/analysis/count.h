/* The arithmetic of one event: from two readings to a count, and from counts to their total. */
#pragma once

#include "analysis/snapshot.h"

/* A count with no value. It keeps a status that says why, and turns any other into "not counted". */
struct count count_unread(enum event_status status);

bool count_went_back(const struct reading *before, const struct reading *now);
struct count count_between(const struct reading *before, const struct reading *now);

/* A total starts as count_sum_start(), takes each interval's count, and is a count again after finishing. */
struct count count_sum_start(void);
void count_sum_add(struct count *sum, const struct count *part);
void count_sum_finish(struct count *sum);

/* Multiplies its value, if it has one. The result is held at QUANTITY_MAX. */
void count_multiply(struct count *count, uint64_t factor);
