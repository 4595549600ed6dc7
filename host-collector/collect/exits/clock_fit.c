#include "collect/exits/clock_fit.h"

#include <math.h>
#include <string.h>

struct clock_sample clock_sample_of_beacon(uint64_t guest_before_ns, uint64_t host_ns,
                                           uint64_t guest_after_ns)
{
    /* A clock that moves in ticks may have been read up to one tick late. */
    enum {
        TICK_NS = 100
    };
    return (struct clock_sample){
        host_ns,
        {(int64_t)(host_ns - guest_after_ns) - TICK_NS, (int64_t)(host_ns - guest_before_ns) + TICK_NS}};
}

struct clock_sample clock_sample_of_round_trip(uint64_t sent_ns, uint64_t guest_ns, uint64_t received_ns)
{
    /* The offset moves a little while the call is under way. */
    int64_t slack_ns = (int64_t)ceil((double)(received_ns - sent_ns) * CLOCK_FIT_DRIFT_MAX);
    return (struct clock_sample){
        sent_ns + (received_ns - sent_ns) / 2,
        {(int64_t)(sent_ns - guest_ns) - slack_ns, (int64_t)(received_ns - guest_ns) + slack_ns}};
}

static double difference(int64_t left, int64_t right)
{
    int64_t exact;
    return __builtin_sub_overflow(left, right, &exact) ? (double)left - (double)right : (double)exact;
}

/* Every two samples bound the slope of the line that passes through both. */
static void bound_drift(struct clock_fit *fit)
{
    fit->drift_low = -CLOCK_FIT_DRIFT_MAX;
    fit->drift_high = CLOCK_FIT_DRIFT_MAX;
    for (size_t i = 0; i < fit->count; i++) {
        for (size_t j = 0; j < fit->count; j++) {
            const struct clock_sample *early = &fit->samples[i], *late = &fit->samples[j];
            if (late->host_ns <= early->host_ns)
                continue;
            double span = (double)(late->host_ns - early->host_ns);
            double low = difference(late->offset.low_ns, early->offset.high_ns) / span;
            double high = difference(late->offset.high_ns, early->offset.low_ns) / span;
            fit->drift_low = fmax(fit->drift_low, low - 2 * CLOCK_FIT_WANDER);
            fit->drift_high = fmin(fit->drift_high, high + 2 * CLOCK_FIT_WANDER);
        }
    }
}

/* Between two samples the line lies between their chords, whatever its slope. */
static void narrow_between(struct clock_bounds *bounds, const struct clock_sample *early,
                           const struct clock_sample *late, uint64_t host_ns)
{
    if (host_ns <= early->host_ns || host_ns >= late->host_ns)
        return;
    double share = (double)(host_ns - early->host_ns) / (double)(late->host_ns - early->host_ns);
    double bend = 2 * CLOCK_FIT_WANDER * (double)MIN(host_ns - early->host_ns, late->host_ns - host_ns);
    double low = share * difference(late->offset.low_ns, early->offset.low_ns) - bend;
    double high = share * difference(late->offset.high_ns, early->offset.high_ns) + bend;
    bounds->low_ns = MAX(bounds->low_ns, early->offset.low_ns + (int64_t)floor(low));
    bounds->high_ns = MIN(bounds->high_ns, early->offset.high_ns + (int64_t)ceil(high));
}

struct clock_bounds clock_fit_at(const struct clock_fit *fit, uint64_t host_ns)
{
    struct clock_bounds bounds = {INT64_MIN, INT64_MAX};
    for (size_t i = 0; i < fit->count; i++) {
        const struct clock_sample *sample = &fit->samples[i];
        double span = (double)(int64_t)(host_ns - sample->host_ns);
        double one = span * fit->drift_low, other = span * fit->drift_high;
        bounds.low_ns = MAX(bounds.low_ns, sample->offset.low_ns + (int64_t)floor(fmin(one, other)));
        bounds.high_ns = MIN(bounds.high_ns, sample->offset.high_ns + (int64_t)ceil(fmax(one, other)));
        if (i > 0)
            narrow_between(&bounds, sample - 1, sample, host_ns);
    }
    /* Clocks that break the assumptions can make the bounds cross; what lies between them is then in doubt.
     */
    return (struct clock_bounds){MIN(bounds.low_ns, bounds.high_ns), MAX(bounds.low_ns, bounds.high_ns)};
}

bool clock_fit_add(struct clock_fit *fit, struct clock_sample sample)
{
    bool agrees = true;
    if (fit->count) {
        struct clock_bounds expected = clock_fit_at(fit, sample.host_ns);
        agrees = sample.offset.low_ns <= expected.high_ns && sample.offset.high_ns >= expected.low_ns;
    }
    if (fit->count == CLOCK_FIT_SAMPLES)
        memmove(fit->samples, fit->samples + 1, --fit->count * sizeof sample);
    fit->samples[fit->count++] = sample;
    bound_drift(fit);
    if (agrees && fit->drift_low <= fit->drift_high)
        return true;

    *fit = (struct clock_fit){.samples = {sample}, .count = 1};
    bound_drift(fit);
    return false;
}
