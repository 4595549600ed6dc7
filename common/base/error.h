/*
 * Errors as values. A function that can fail takes a `struct error *` last, and returns -1 (or NULL) after
 * filling it. The pointer may be NULL where the caller has no use for the cause.
 */
#pragma once

#include "base/macros.h"

struct error {
    int code;       /* an errno value, or 0 when no system call is behind it */
    char text[512]; /* one line, with no program name and no newline */
};

void error_format(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);
void error_prepend(struct error *error, const char *format, ...) PRINTF_LIKE(2);

static inline int error_failure(void)
{
    return -1;
}

/* Each gives -1, for `return error_set(...)`. They are macros so that the static analyzer knows that. */
#define error_set(error, ...) (error_format(error, 0, __VA_ARGS__), error_failure())
/* Appends ": " and the text of the errno value. */
#define error_errno(error, code, ...) (error_format(error, code, __VA_ARGS__), error_failure())
/* Puts context and ": " before the text that is there. */
#define error_prefix(error, ...) (error_prepend(error, __VA_ARGS__), error_failure())
