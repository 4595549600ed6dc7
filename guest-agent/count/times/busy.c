#include "count/times/busy.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

enum {
    FIELD_IDLE = 3,
    FIELD_IO_WAIT = 4,
    FIELD_STEAL = 7,
    STAT_SIZE_MAX = 4 << 20
};

static bool parse_times(const char *next, uint64_t tick_ns, uint64_t *idle_ns, uint64_t *steal_ns)
{
    uint64_t fields[FIELD_STEAL + 1];
    for (int field = 0; field <= FIELD_STEAL; field++) {
        char *end;
        fields[field] = strtoull(next, &end, 10) * tick_ns;
        if (end == next && field <= FIELD_IO_WAIT)
            return false;
        next = end;
    }
    *idle_ns = fields[FIELD_IDLE] + fields[FIELD_IO_WAIT];
    *steal_ns = fields[FIELD_STEAL];
    return true;
}

/*
 * The kernel measures idle time exactly, but only samples the other CPU states at its tick, which misses work
 * that runs in step with the tick. So busy time is computed as elapsed time minus idle time.
 */
bool busy_parse(const char *text, uint64_t tick_ns, struct busy_sample *sample)
{
    const char *next = text_after(text, "cpu ");
    *sample = (struct busy_sample){.time_ns = sample->time_ns};
    if (!next || !parse_times(next, tick_ns, &sample->idle_ns, &sample->steal_ns))
        return false;
    const char *switches = strstr(next, "\nctxt ");
    sample->switches = switches ? strtoull(switches + strlen("\nctxt "), NULL, 10) : 0;
    for (; (next = strstr(next, "\ncpu")); next++) {
        char *fields;
        uint64_t cpu = strtoull(next + strlen("\ncpu"), &fields, 10), idle_ns, steal_ns;
        sample->cpus++;
        if (cpu < BUSY_CPUS_MAX && parse_times(fields, tick_ns, &idle_ns, &steal_ns)) {
            sample->by_cpu[cpu].idle_ms = (uint32_t)(idle_ns / NS_PER_MS);
            sample->by_cpu[cpu].steal_ms = (uint32_t)(steal_ns / NS_PER_MS);
        }
    }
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

struct running_steal busy_running_steal(const struct busy_sample *before, const struct busy_sample *now)
{
    struct running_steal steal = {0};
    double span_ms = (double)MAX((now->time_ns - before->time_ns) / NS_PER_MS, 1);
    for (size_t cpu = 0; cpu < BUSY_CPUS_MAX; cpu++) {
        int64_t steal_ms = MAX((int32_t)(now->by_cpu[cpu].steal_ms - before->by_cpu[cpu].steal_ms), 0);
        int64_t idle_ms = MAX((int32_t)(now->by_cpu[cpu].idle_ms - before->by_cpu[cpu].idle_ms), 0);
        uint64_t least_ns = (uint64_t)MAX(steal_ms - idle_ms, 0) * NS_PER_MS;
        double busy_share = MAX(1 - (double)idle_ms / span_ms, 0);
        steal.least_ns += least_ns;
        steal.most_ns += MAX((uint64_t)MIN((double)steal_ms, busy_share * span_ms) * NS_PER_MS, least_ns);
        steal.likely_ns += MAX((uint64_t)(busy_share * (double)steal_ms * (double)NS_PER_MS), least_ns);
    }
    return steal;
}
