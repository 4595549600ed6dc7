#include "analysis/diff/noise.h"

#include <math.h>

/* Three whole intervals, less what an uneven last one takes away. */
#define LEAST_INTERVALS 2.5
/* A run that drifts has few degrees of freedom, but no drift explains a leap of this many deviations. */
#define LEAP_DEVIATIONS 10
#define LEAST_INTERVALS_OF_A_LEAP 5
/* Beyond it the distribution hardly changes. */
#define MOST_FREEDOM 200

void noise_add(struct noise *noise, double value, double weight)
{
    if (!(weight > 0) || !isfinite(value))
        return;
    double step_weight = fmin(weight, noise->last_weight), step = value - noise->last;
    noise->step_weight += step_weight;
    noise->squared_steps += step_weight * step * step;
    noise->last = value;
    noise->last_weight = weight;

    /* West's update, which loses no precision to a large mean. */
    double distance = value - noise->mean;
    noise->count++;
    noise->weight += weight;
    noise->squared_weight += weight * weight;
    noise->mean += distance * weight / noise->weight;
    noise->squares += weight * distance * (value - noise->mean);
}

/* How many intervals of equal weight these are worth. */
static double even_count(const struct noise *noise)
{
    return noise->count ? noise->weight * noise->weight / noise->squared_weight : 0;
}

static double variance(const struct noise *noise)
{
    double count = even_count(noise);
    return count < LEAST_INTERVALS ? NAN : fmax(noise->squares, 0) / noise->weight * count / (count - 1);
}

double noise_deviation(const struct noise *noise)
{
    return sqrt(variance(noise));
}

struct uncertainty {
    double variance, freedom; /* of a run's mean */
};

/* It takes each interval to be the one before, faded, plus something new: an AR(1) process. */
static struct uncertainty uncertainty_of(const struct noise *noise)
{
    double count = even_count(noise), spread = variance(noise);
    if (!(spread > 0))
        return (struct uncertainty){spread, 1};
    double likeness = fmax(0, 1 - noise->squared_steps / noise->step_weight / (2 * spread));
    /* A short run shows less of it than there is, and less of the spread. */
    likeness = fmin(1, likeness * (1 + 4 / count));
    double independent = count * (1 - likeness) / (1 + likeness);
    return (struct uncertainty){
        .variance = spread * (count - 1) / count / fmax(independent - 1, 1),
        .freedom = fmax(1, (count - 1) * (1 - likeness * likeness) / (1 + likeness * likeness)),
    };
}

/* The finite series for a whole number of degrees: Abramowitz and Stegun, 26.7.3 and 26.7.4. */
double noise_student_tail(double t, unsigned freedom)
{
    double angle = atan(fabs(t) / sqrt(freedom)), cosine = cos(angle);
    bool odd = freedom % 2;
    double sum = 0, term = odd ? cosine : 1;
    for (unsigned power = odd; power + 2 <= freedom; power += 2) {
        sum += term;
        term *= cosine * cosine * (power + 1) / (power + 2);
    }
    double inside = odd ? (angle + sin(angle) * sum) * 2 / M_PI : sin(angle) * sum;
    return fmax(0, 1 - inside);
}

double noise_chance(const struct noise *before, const struct noise *after, double difference)
{
    struct uncertainty left = uncertainty_of(before), right = uncertainty_of(after);
    double sum = left.variance + right.variance;
    if (isnan(sum))
        return NAN;
    if (sum == 0)
        return difference == 0;
    if (fmin(even_count(before), even_count(after)) >= LEAST_INTERVALS_OF_A_LEAP &&
        fabs(difference) > LEAP_DEVIATIONS * (noise_deviation(before) + noise_deviation(after)))
        return 0;
    double freedom =
        sum * sum /
        (left.variance * left.variance / left.freedom + right.variance * right.variance / right.freedom);
    return noise_student_tail(difference / sqrt(sum), (unsigned)lround(fmin(freedom, MOST_FREEDOM)));
}
