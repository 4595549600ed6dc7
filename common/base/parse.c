#include "base/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

#define DIGITS "0123456789"

bool parse_u64(const char *text, uint64_t *value)
{
    const char *hexadecimal = text_after(text, "0x");
    const char *digits = hexadecimal ? hexadecimal : text;
    if (!*digits || digits[strspn(digits, hexadecimal ? DIGITS "abcdefABCDEF" : DIGITS)])
        return false;
    errno = 0;
    uint64_t parsed = strtoull(digits, NULL, hexadecimal ? 16 : 10);
    if (errno)
        return false;
    *value = parsed;
    return true;
}

int parse_in_range(const char *what, const char *text, uint64_t least, uint64_t most, uint64_t *value,
                   struct error *error)
{
    if (parse_u64(text, value) && *value >= least && *value <= most)
        return 0;
    return error_set(error, "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", what,
                     least, most, text);
}

int parse_duration(const char *text, uint64_t *ns, struct error *error)
{
    static const char *const units[] = {"", "ms", "s", "m", "h"};
    static const uint64_t unit_ns[] = {NS_PER_SECOND, NS_PER_MS, NS_PER_SECOND, 60 * NS_PER_SECOND,
                                       3600 * NS_PER_SECOND};
    size_t whole_digits = strspn(text, DIGITS);
    const char *fraction = text + whole_digits + (text[whole_digits] == '.');
    size_t fraction_digits = strspn(fraction, DIGITS);
    int unit = text_find(units, ARRAY_COUNT(units), fraction + fraction_digits);
    if (unit < 0 || whole_digits + fraction_digits == 0)
        return error_set(error, "\"%s\" is not a duration; write it like 500ms, 10s, 2m or 1h", text);

    uint64_t whole = whole_digits ? strtoull(text, NULL, 10) : 0;
    if (whole >= INT64_MAX / 2 / unit_ns[unit])
        return error_set(error, "the duration \"%s\" is too long", text);
    *ns = whole * unit_ns[unit];
    uint64_t place = unit_ns[unit];
    for (size_t i = 0; i < fraction_digits; i++) {
        place /= 10;
        *ns += place * (uint64_t)(fraction[i] - '0');
    }
    return 0;
}
