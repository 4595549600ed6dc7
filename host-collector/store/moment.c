#include "store/moment.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/parse.h"
#include "base/text.h"
#include "model/status.h"

static const char *parse_fraction(const char *text, uint64_t *ns)
{
    if (text[0] != '.' || !isdigit((unsigned char)text[1]))
        return text;
    text++;
    for (uint64_t weight = NS_PER_SECOND / 10; isdigit((unsigned char)*text); weight /= 10)
        *ns += (uint64_t)(*text++ - '0') * weight;
    return text;
}

/* Returns what follows, or NULL. */
static const char *parse_clock(const char *text, struct tm *fields, uint64_t *fraction_ns)
{
    const char *rest = strptime(text, "%H:%M", fields);
    if (!rest || *rest != ':')
        return rest;
    rest = strptime(rest, ":%S", fields);
    return rest ? parse_fraction(rest, fraction_ns) : NULL;
}

/* No recording lies outside of what 63 bits of nanoseconds hold. */
static uint64_t to_ns(int64_t seconds)
{
    return (uint64_t)MIN(MAX(seconds, 0), (int64_t)(QUANTITY_MAX / NS_PER_SECOND)) * NS_PER_SECOND;
}

static bool parse_date(const char *text, struct moment *moment)
{
    struct tm fields = {.tm_isdst = -1}, zone = {0};
    *moment = (struct moment){.kind = MOMENT_ABSOLUTE};
    const char *rest = strptime(text, "%Y-%m-%d", &fields);
    rest = rest && *rest && strchr("Tt ", *rest) ? parse_clock(rest + 1, &fields, &moment->ns) : NULL;
    bool is_local = moment->is_local = rest && !*rest;
    if (rest && !is_local)
        rest = strptime(text_equal(rest, "z") ? "Z" : rest, "%z", &zone);
    /* A day that the month lacks is moved into the next one. */
    int month = fields.tm_mon;
    moment->ns += to_ns(is_local ? (int64_t)mktime(&fields) : (int64_t)timegm(&fields) - zone.tm_gmtoff);
    return rest && !*rest && fields.tm_mon == month;
}

static bool parse_time_of_day(const char *text, struct moment *moment)
{
    struct tm fields = {0};
    *moment = (struct moment){MOMENT_TIME_OF_DAY, .is_local = true};
    const char *rest = parse_clock(text, &fields, &moment->ns);
    moment->ns += to_ns(((int64_t)fields.tm_hour * 60 + fields.tm_min) * 60 + fields.tm_sec);
    return rest && !*rest;
}

/* Prometheus writes a large number with an exponent. */
static bool parse_seconds(const char *text, struct moment *moment)
{
    char *rest;
    double seconds = strtod(text, &rest);
    if (!isdigit((unsigned char)text[0]) || *rest || seconds >= (double)QUANTITY_MAX / 1e9)
        return false;
    *moment = (struct moment){MOMENT_ABSOLUTE, .ns = (uint64_t)(seconds * 1e9)};
    return true;
}

int moment_parse(const char *text, struct moment *moment, struct error *error)
{
    if (text[0] == '@' && parse_seconds(text + 1, moment))
        return 0;
    *moment = (struct moment){.kind = text[0] == '+' ? MOMENT_AFTER_START : MOMENT_BEFORE_END};
    if (text[0] == '+' || text[0] == '-' ? parse_duration(text + 1, &moment->ns, NULL) == 0
                                         : parse_date(text, moment) || parse_time_of_day(text, moment))
        return 0;
    return error_set(
        error,
        "'%s' is not a time: give one such as 2026-12-25T09:00:00Z, a local 09:00, +30s from the "
        "start, or -2h from the end",
        text);
}

static uint64_t on_day(uint64_t time_of_day_ns, uint64_t wall_ns, int days_later)
{
    time_t seconds = (time_t)(wall_ns / NS_PER_SECOND);
    int clock = (int)(time_of_day_ns / NS_PER_SECOND);
    struct tm day = {0};
    localtime_r(&seconds, &day);
    struct tm fields = {.tm_year = day.tm_year,
                        .tm_mon = day.tm_mon,
                        .tm_mday = day.tm_mday + days_later,
                        .tm_hour = clock / 3600,
                        .tm_min = clock / 60 % 60,
                        .tm_sec = clock % 60,
                        .tm_isdst = -1};
    return to_ns(mktime(&fields)) + time_of_day_ns % NS_PER_SECOND;
}

struct moment moment_resolve(struct moment moment, struct moment_bounds bounds)
{
    if (moment.kind == MOMENT_BEFORE_END)
        return (struct moment){MOMENT_AFTER_START, .ns = quantity_rise(moment.ns, bounds.length_ns)};
    if (moment.kind != MOMENT_TIME_OF_DAY)
        return moment;
    uint64_t best_ns = 0, least_distance_ns = UINT64_MAX;
    for (int days = 1; days >= -1; days--) {
        uint64_t ns = on_day(moment.ns, bounds.end_ns, days);
        uint64_t distance_ns = MAX(quantity_rise(ns, bounds.start_ns), quantity_rise(bounds.end_ns, ns));
        best_ns = distance_ns < least_distance_ns ? ns : best_ns;
        least_distance_ns = MIN(least_distance_ns, distance_ns);
    }
    return (struct moment){MOMENT_ABSOLUTE, true, best_ns};
}

bool moment_is_ambiguous(struct moment moment, char *text, size_t size)
{
    const time_t seconds = (time_t)(moment.ns / NS_PER_SECOND), hours = 7200;
    struct tm own = {0}, near = {0}, twin = {0};
    localtime_r(&seconds, &own);
    for (time_t side = -hours; moment.is_local && side <= hours; side += 2 * hours) {
        localtime_r(&(time_t){seconds + side}, &near);
        localtime_r(&(time_t){seconds + own.tm_gmtoff - near.tm_gmtoff}, &twin);
        char taken[CLOCK_TEXT_SIZE], other[CLOCK_TEXT_SIZE];
        if (twin.tm_gmtoff == own.tm_gmtoff || !strftime(taken, sizeof taken, "%FT%T%z", &own) ||
            !strftime(other, sizeof other, "%FT%T%z", &twin) || twin.tm_gmtoff != near.tm_gmtoff)
            continue;
        text_format(text, size,
                    "that local time came twice, as the clocks went back: this is %s, and the other is %s",
                    taken, other);
        return true;
    }
    return false;
}
