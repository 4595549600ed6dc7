/* Numbers and durations as people type them. Each parser takes the whole text or none of it. */
#pragma once

#include "base/error.h"

/* Decimal digits, or hexadecimal ones after "0x"; no sign and no spaces. */
bool parse_u64(const char *text, uint64_t *value);
/* The same, with an error that names `what` and the range. */
int parse_in_range(const char *what, const char *text, uint64_t least, uint64_t most, uint64_t *value,
                   struct error *error);
/* "500ms", "1.5s", "2m", "1h" or bare seconds. */
int parse_duration(const char *text, uint64_t *ns, struct error *error);
