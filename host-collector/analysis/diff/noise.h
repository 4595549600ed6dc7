/* How much a rate varies from interval to interval, and whether two runs differ by more than that. */
#pragma once

#include "base/macros.h"

/* Running sums over weighted values. All zeroes is an empty one. */
struct noise {
    size_t count;
    double weight, squared_weight, mean, squares;
    double last, last_weight, step_weight, squared_steps; /* for the likeness of neighbours */
};

/* `weight` is what the value is a rate of, such as its span; one that is not above 0 adds nothing. */
void noise_add(struct noise *noise, double value, double weight);

/* The standard deviation of the intervals; NAN with too few of them. */
double noise_deviation(const struct noise *noise);

/*
 * The chance that two runs of one unchanged system differ by `difference` or more: Welch's test, in which
 * intervals that resemble their neighbours count as fewer. NAN with too few intervals.
 */
double noise_chance(const struct noise *before, const struct noise *after, double difference);

/* The chance that Student's t with these degrees of freedom lies further than `t` from 0. */
double noise_student_tail(double t, unsigned freedom);
