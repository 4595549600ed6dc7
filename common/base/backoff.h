/* Trying again after a failure, with a delay that doubles each time. All zeroes means that nothing has
 * failed. */
#pragma once

#include <errno.h>

#include "base/clock.h"

#define BACKOFF_FIRST_NS (100 * NS_PER_MS)
#define BACKOFF_LONGEST_NS (30 * NS_PER_SECOND)

struct backoff {
    uint64_t delay_ns;
    uint64_t retry_at_ns; /* CLOCK_MONOTONIC */
};

/* Whether an errno value reports a shortage that can pass, and not a fact about the machine or the caller. */
static inline bool errno_is_transient(int code)
{
    return code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS || code == EAGAIN;
}

static inline void backoff_note_failure(struct backoff *backoff)
{
    backoff->delay_ns = MIN(MAX(2 * backoff->delay_ns, BACKOFF_FIRST_NS), BACKOFF_LONGEST_NS);
    backoff->retry_at_ns = clock_monotonic_ns() + backoff->delay_ns;
}

static inline void backoff_reset(struct backoff *backoff)
{
    *backoff = (struct backoff){0};
}

/* Whether the last attempt failed. */
static inline bool backoff_is_pending(const struct backoff *backoff)
{
    return backoff->delay_ns > 0;
}

/* Whether the delay after a failure is still running. */
static inline bool backoff_is_waiting(const struct backoff *backoff)
{
    return backoff_is_pending(backoff) && clock_monotonic_ns() < backoff->retry_at_ns;
}

/* Whether the last attempt failed, and it is time for the next. */
static inline bool backoff_is_due(const struct backoff *backoff)
{
    return backoff_is_pending(backoff) && !backoff_is_waiting(backoff);
}
