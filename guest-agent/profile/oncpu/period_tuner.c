#include "profile/oncpu/period_tuner.h"

#include "base/clock.h"

enum {
    /* Fewer samples say too little about the rate. */
    SAMPLES_JUDGED_MIN = 16,
    /* A quiet moment must not set up a flood of samples. */
    DECREASE_MAX = 8,
};

bool period_tuner_update(struct period_tuner *tuner, uint64_t samples, uint64_t now_ns)
{
    double expected = (double)(now_ns - tuner->window_start_ns) * tuner->frequency / NS_PER_SECOND;
    if (expected <= 0 || MAX(expected, (double)samples) < SAMPLES_JUDGED_MIN)
        return false;
    double ratio = MAX((double)samples / expected, 1.0 / DECREASE_MAX);
    if (ratio < 0.5 || ratio > 2) {
        double period = MIN((double)tuner->period * ratio, (double)tuner->most_period);
        tuner->period = MAX((uint64_t)period, tuner->least_period);
    }
    tuner->window_start_ns = now_ns;
    return true;
}
