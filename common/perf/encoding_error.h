/* Failures with the codes of perf_encode. `error` is not NULL. Private to perf/. */
#pragma once

#include <errno.h>

#include "base/error.h"

static inline int with_code(struct error *error, int code)
{
    error->code = code;
    return -1;
}

#define malformed(error, ...) (error_format(error, 0, __VA_ARGS__), with_code(error, EINVAL))
#define unknown(error, ...) (error_format(error, 0, __VA_ARGS__), with_code(error, ENOENT))
