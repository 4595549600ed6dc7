/* The regular expressions of --match: POSIX extended syntax, with limits on their cost. */
#pragma once

#include <regex.h>

#include "base/error.h"

enum {
    PATTERN_LENGTH_MAX = 256,
    PATTERN_EXPANDED_MAX = 512, /* its length with repetitions expanded, as the C library does */
};

/* Release it with regfree. */
int pattern_compile(regex_t *regex, const char *pattern, struct error *error);
