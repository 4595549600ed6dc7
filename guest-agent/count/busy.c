#include "count/busy.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

enum {
    FIELD_IDLE = 3,
    FIELD_IO_WAIT = 4,
    STAT_SIZE_MAX = 4 << 20
};

/*
 * The kernel measures idle time exactly, but only samples the other CPU states at its tick, which misses work
 * that runs in step with the tick. So busy time is computed as elapsed time minus idle time.
 */
bool busy_parse(const char *text, uint64_t tick_ns, struct busy_sample *sample)
{
    const char *next = text_after(text, "cpu ");
    sample->idle_ns = sample->cpus = 0;
    for (int field = 0; next && field <= FIELD_IO_WAIT; field++) {
        char *end;
        uint64_t ticks = strtoull(next, &end, 10);
        sample->idle_ns += field >= FIELD_IDLE ? ticks * tick_ns : 0;
        next = end == next ? NULL : end;
    }
    for (; next && (next = strstr(next, "\ncpu")); next++)
        sample->cpus++;
    return sample->cpus > 0;
}

bool busy_read(struct busy_sample *sample)
{
    byte_vec text = {0};
    sample->time_ns = clock_monotonic_ns();
    bool valid = file_read_all(&text, STAT_SIZE_MAX, "/proc/stat") == 0 &&
                 busy_parse((char *)text.items, NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK), sample);
    VEC_FREE(&text);
    return valid;
}

uint64_t busy_advance(struct busy_meter *meter, struct busy_sample sample)
{
    struct busy_sample last = meter->last;
    meter->last = sample;
    if (sample.cpus != last.cpus)
        return 0;
    int64_t elapsed = (int64_t)((sample.time_ns - last.time_ns) * sample.cpus);
    int64_t busy = elapsed - (int64_t)(sample.idle_ns - last.idle_ns) + meter->carry_ns;
    meter->carry_ns = MIN(busy, 0);
    return (uint64_t)MAX(0, MIN(busy, elapsed));
}
