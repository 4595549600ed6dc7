#include "profile/aggregate/memory_limits.h"

#include "base/macros.h"

enum {
    AVAILABLE_MIN = 6 << 20,
    RINGS_MAX = 128 << 20,
    BATCH_MAX = 128 << 20,
    SYMBOLIZER_MAX = 512 << 20,
    /* What all tables take when each is at its usual limit. */
    TABLES_SIZE = 128 << 20,
};

/* The shares add up to less than three quarters. */
int memory_limits_choose(struct memory_limits *limits, size_t available, struct error *error)
{
    if (available < AVAILABLE_MIN)
        return error_set(error, "the agent has only %zu kB of memory available, and a profile needs %d kB",
                         available / 1024, AVAILABLE_MIN / 1024);
    size_t for_tables = available / 4;
    *limits = (struct memory_limits){
        .available = available,
        .rings = MIN(available / 24, (size_t)RINGS_MAX),
        .batch = MIN(available / 16, (size_t)BATCH_MAX),
        .symbolizer = MIN(available / 16 * 5, (size_t)SYMBOLIZER_MAX),
        .table_divisor = (TABLES_SIZE + for_tables - 1) / for_tables,
    };
    return 0;
}

size_t memory_limits_total(const struct memory_limits *limits)
{
    return limits->rings + 2 * limits->batch + limits->symbolizer + TABLES_SIZE / limits->table_divisor;
}
