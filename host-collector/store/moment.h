/* The values of --from and --to. */
#pragma once

#include "base/error.h"

enum moment_kind {
    MOMENT_NOT_GIVEN,
    MOMENT_ABSOLUTE,    /* `ns` counts from the Unix epoch */
    MOMENT_AFTER_START, /* of the recording */
    MOMENT_BEFORE_END,
    MOMENT_TIME_OF_DAY, /* `ns` is what a local clock shows, counted from 00:00 */
};

struct moment {
    enum moment_kind kind;
    bool is_local; /* it was given without a zone */
    uint64_t ns;
};

/*
 * RFC 3339; a local "2026-12-30 03:00" or "03:00", with seconds or without; a duration after "+" or "-"; or
 * seconds since the Unix epoch after "@".
 */
int moment_parse(const char *text, struct moment *moment, struct error *error);

/* When a recording starts and ends by the wall clock, and how long it is. */
struct moment_bounds {
    uint64_t start_ns, end_ns, length_ns;
};

/*
 * Returns it as MOMENT_ABSOLUTE or MOMENT_AFTER_START, if it was given. A time of day is the last such time
 * in the recording, or else the one that is nearest to it.
 */
struct moment moment_resolve(struct moment moment, struct moment_bounds bounds);
/* Whether a resolved local time came twice, as summer time ended. If so, `text` says which one it is. */
bool moment_is_ambiguous(struct moment moment, char *text, size_t size);
