/*
 * Keeps an event with a fixed period near a frequency. The kernel's frequency mode does that at every timer
 * tick, and in a guest each of those adjustments is several exits. This changes the period only when the rate
 * is wrong by more than a factor of two. Every sample carries its period, so a change does not bias the
 * profile.
 */
#pragma once

#include "base/macros.h"

struct period_tuner {
    uint32_t frequency;
    uint64_t period, least_period, most_period;
    uint64_t window_start_ns;
};

/*
 * `samples` is the busiest CPU's count since the window started. Returns true if that has ended the window,
 * and `period` may then have changed.
 */
bool period_tuner_update(struct period_tuner *tuner, uint64_t samples, uint64_t now_ns);
