#include "views/prometheus/series.h"

#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "model/status.h"

static void append(byte_vec *bytes, const char *text)
{
    byte_vec_append(bytes, text, strlen(text));
}

void series_deinit(struct series *series)
{
    VEC_FREE(&series->text);
    VEC_FREE(&series->head);
}

void series_declare(struct series *series, const char *name, const char *help)
{
    const char *type = text_ends_with(name, "_total") ? " counter\n" : " gauge\n";
    const char *const parts[] = {"# HELP ", name, " ", help, "\n# TYPE ", name, type};
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++)
        append(&series->text, parts[i]);
}

void series_begin(struct series *series, const char *name)
{
    series->head.count = 0;
    append(&series->head, name);
}

/* No metric's name ends as a label does. */
static bool has_labels(const struct series *series)
{
    return series->head.items[series->head.count - 1] == '"';
}

size_t series_label(struct series *series, const char *name, const char *value)
{
    byte_vec *head = &series->head;
    size_t mark = head->count;
    VEC_RESERVE(head, mark + strlen(name) + 2 * strlen(value) + sizeof ",=\"\"");
    char *next = (char *)head->items + mark;
    *next++ = has_labels(series) ? ',' : '{';
    next = stpcpy(stpcpy(next, name), "=\"");
    for (; *value; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            *next++ = '\\';
        *next++ = *value == '\n' ? 'n' : *value;
    }
    *next++ = '"';
    head->count = (size_t)(next - (char *)head->items);
    return mark;
}

void series_unlabel(struct series *series, size_t mark)
{
    series->head.count = mark;
}

/* Writes the digits so that they end at `end`, and returns their start. */
static char *digits_before(char *end, uint64_t value, int least)
{
    for (; value > 0 || least > 0; value /= 10, least--)
        *--end = (char)('0' + value % 10);
    return end;
}

static void write_line(struct series *series, uint64_t whole, uint64_t billionths)
{
    char buffer[40], *end = buffer + sizeof buffer, *start = end;
    *--start = '\n';
    if (billionths) {
        start = digits_before(start, billionths, 9);
        *--start = '.';
    }
    start = digits_before(start, whole, 1);
    *--start = ' ';
    if (has_labels(series))
        *--start = '}';
    byte_vec_append(&series->text, series->head.items, series->head.count);
    byte_vec_append(&series->text, start, (size_t)(end - start));
}

void series_count(struct series *series, uint64_t value)
{
    if (value != UNMEASURED)
        write_line(series, value, 0);
}

void series_seconds(struct series *series, uint64_t ns)
{
    if (ns != UNMEASURED)
        write_line(series, ns / NS_PER_SECOND, ns % NS_PER_SECOND);
}

void series_ratio(struct series *series, double share)
{
    if (!isnan(share))
        series_seconds(series, (uint64_t)llround(fmin(fmax(share, 0), 1) * (double)NS_PER_SECOND));
}

void series_status(struct series *series, const char *status, bool current)
{
    size_t mark = series_label(series, "status", status);
    series_count(series, current);
    series_unlabel(series, mark);
}
