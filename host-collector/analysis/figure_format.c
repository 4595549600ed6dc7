/* A rate as a short text. */
#include <math.h>

#include "analysis/figures.h"
#include "base/text.h"

static void format_scaled(double value, bool whole, char text[FIGURE_TEXT_SIZE])
{
    static const char *const suffixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t step = 0;
    for (; value >= (step ? 999.95 : 9999.5) && step + 1 < ARRAY_COUNT(suffixes); step++)
        value /= 1000;
    bool has_decimal = step || (!whole && value > 0 && value < 99.95);
    if (!step && has_decimal && value < 0.05)
        text_copy(text, FIGURE_TEXT_SIZE, "<0.1");
    else if (value >= 9999.5)
        text_copy(text, FIGURE_TEXT_SIZE, ">999E");
    else
        text_format(text, FIGURE_TEXT_SIZE, "%.*f%s", has_decimal, value, suffixes[step]);
}

const char *figure_format(enum rate_unit unit, double value, char text[FIGURE_TEXT_SIZE])
{
    if (!isfinite(value))
        text_copy(text, FIGURE_TEXT_SIZE, "-");
    else if (unit == UNIT_SHARE && value >= 99.99)
        text_copy(text, FIGURE_TEXT_SIZE, ">9999%");
    else if (unit == UNIT_SHARE)
        text_format(text, FIGURE_TEXT_SIZE, "%.1f%%", value * 100);
    else if ((unit == UNIT_CPUS || unit == UNIT_RATIO) && value < 9999)
        text_format(text, FIGURE_TEXT_SIZE, "%.2f", value);
    else
        format_scaled(value, unit == UNIT_COUNT, text);
    return text;
}

const char *rate_unit_name(enum rate_unit unit)
{
    static const char *const names[] = {
        [UNIT_COUNT] = "count",           [UNIT_CPUS] = "cpus",   [UNIT_SHARE] = "share",
        [UNIT_PER_SECOND] = "per-second", [UNIT_RATIO] = "ratio",
    };
    return names[unit];
}
