/*
 * How a guest's clock stands to the host's. Each observation bounds the offset at one moment, and the clocks
 * differ by a nearly straight line, so the fit gives bounds that hold, not an estimate. It reads no clock.
 */
#pragma once

#include "base/macros.h"

enum {
    CLOCK_FIT_SAMPLES = 32
};

/* What the bounds rest on: the rates differ by at most DRIFT, and stay within WANDER of one value. */
#define CLOCK_FIT_DRIFT_MAX 1000e-6
#define CLOCK_FIT_WANDER 2e-6

/* The host's time minus the guest's lies between the two, both included. */
struct clock_bounds {
    int64_t low_ns, high_ns;
};

struct clock_sample {
    uint64_t host_ns;
    struct clock_bounds offset;
};

/* All zeroes is one that knows nothing. */
struct clock_fit {
    struct clock_sample samples[CLOCK_FIT_SAMPLES]; /* oldest first */
    size_t count;
    double drift_low, drift_high; /* of the offset, in seconds a second */
};

/* Times are below 2^62. The host saw at `host_ns` what the guest did between its two times: a beacon. */
struct clock_sample clock_sample_of_beacon(uint64_t guest_before_ns, uint64_t host_ns,
                                           uint64_t guest_after_ns);
/* The guest read `guest_ns` between the host's two times. */
struct clock_sample clock_sample_of_round_trip(uint64_t sent_ns, uint64_t guest_ns, uint64_t received_ns);

/*
 * Returns false if the sample contradicts the earlier ones, as after a pause or a snapshot. They are then
 * forgotten, and nothing is known of the time between them and it.
 */
bool clock_fit_add(struct clock_fit *fit, struct clock_sample sample);

/* The fit must have a sample. */
struct clock_bounds clock_fit_at(const struct clock_fit *fit, uint64_t host_ns);

/* How far the truth may be from the middle of the bounds. */
static inline uint64_t clock_bounds_error_ns(struct clock_bounds bounds)
{
    return ((uint64_t)bounds.high_ns - (uint64_t)bounds.low_ns + 1) / 2;
}
