#include "count/budget/estimate.h"

#include <math.h>

#include "base/macros.h"

/* What was seen before the windows counts as this many of their samples, and so matters only if they have
 * few. */
#define EARLIER_SAMPLES 8.0
/* Samples whose time for each switch varies by less than this say nothing about the slope. */
#define LENGTH_ERROR 0.1
#define SLOPE_MAX 1.5
/* Nor does the line hold for a gap that switches this much more or less often than the samples did. */
#define SWITCHES_FACTOR_MAX 1.5
/* The time that the switches account for is known to so many standard errors, from so many samples on. */
#define STANDARD_ERRORS 2
#define LEAST_SAMPLES 16

void estimate_add_sample(struct estimate *estimate, struct activity activity, double count, double weight)
{
    struct sample_sums *sums = weight > 0 ? &estimate->windows : &estimate->unbroken;
    weight = weight > 0 ? weight : 1;
    double t = weight * activity.ns, s = weight * activity.switches;
    sums->samples++;
    sums->weights += weight;
    sums->t += t;
    sums->s += s;
    sums->c += weight * count;
    sums->tt += t * activity.ns;
    sums->ts += t * activity.switches;
    sums->ss += s * activity.switches;
    sums->ct += t * count;
    sums->cs += s * count;
}

static struct sample_sums combine(struct sample_sums sums, const struct sample_sums *earlier)
{
    if (!(sums.t > 0) || !(earlier->t > 0))
        return sums.t > 0 ? sums : *earlier;
    double share = MIN(earlier->samples, EARLIER_SAMPLES) / sums.samples;
    double factor = share * MIN(sums.weights / earlier->weights, sums.t / earlier->t);
    sums.samples += MIN(earlier->samples, EARLIER_SAMPLES);
    sums.weights += factor * earlier->weights;
    sums.t += factor * earlier->t;
    sums.s += factor * earlier->s;
    sums.c += factor * earlier->c;
    sums.tt += factor * earlier->tt;
    sums.ts += factor * earlier->ts;
    sums.ss += factor * earlier->ss;
    sums.ct += factor * earlier->ct;
    sums.cs += factor * earlier->cs;
    return sums;
}

/*
 * The gap's time and its switches are both known exactly, so a line is fitted to the samples: so much for
 * each switch, and so much for each nanosecond. The line is trusted only as far as the samples' lengths vary.
 * Any time beyond that is taken at their mean rate. But the gap's steal is known only within bounds, and
 * between those the switches decide, as far as the samples tell how long they take.
 */
static double predict(const struct sample_sums *sums, struct activity gap)
{
    double rate = sums->c / sums->t;
    if (!(sums->s > 0))
        return rate * gap.ns;
    double length = sums->t / sums->s, each = sums->c / sums->s;
    double squares = sums->tt - 2 * length * sums->ts + length * length * sums->ss;
    double products = sums->ct - each * sums->ts - length * sums->cs + each * length * sums->ss;
    double noise = LENGTH_ERROR * LENGTH_ERROR * length * length * sums->ss;
    double slope = MAX(MIN((products + noise * rate) / (squares + noise), SLOPE_MAX * rate), 0);
    double expected = gap.ns / length;
    double switches = MAX(MIN(gap.switches, SWITCHES_FACTOR_MAX * expected), expected / SWITCHES_FACTOR_MAX);
    double trusted_ns = switches * sqrt(MAX(squares, 0) / sums->s);
    double excess_ns = gap.ns - switches * length, unsure_ns = switches * gap.unsure_ns;
    double doubt_ns =
        sums->samples < LEAST_SAMPLES ? INFINITY : STANDARD_ERRORS * trusted_ns / sqrt(sums->samples);
    doubt_ns += fabs(switches - gap.switches) * length;
    excess_ns -= MAX(MIN(excess_ns, unsure_ns + MAX(gap.left_steal_ns - doubt_ns, 0)),
                     -unsure_ns - MAX(gap.taken_steal_ns - doubt_ns, 0));
    double fitted_ns = MAX(MIN(excess_ns, trusted_ns), -trusted_ns);
    double count = switches * each + slope * fitted_ns + rate * (excess_ns - fitted_ns);
    return count > 0 ? count : rate * gap.ns;
}

void estimate_fill_gap(struct estimate *estimate, uint64_t gap_ns, struct activity gap, struct reading *total)
{
    struct sample_sums sums =
        combine(estimate->windows, estimate->unbroken.t > 0 ? &estimate->unbroken : &estimate->earlier);
    *estimate = (struct estimate){.earlier = sums};
    if (!gap_ns)
        return;
    total->enabled_ns = quantity_add(total->enabled_ns, gap_ns);
    if (sums.t > 0) {
        double count = predict(&sums, gap) + 0.5;
        total->scaled =
            quantity_add(total->scaled, count < (double)QUANTITY_MAX ? (uint64_t)count : QUANTITY_MAX);
    } else {
        total->unscheduled_ns = quantity_add(total->unscheduled_ns, gap_ns);
    }
}
