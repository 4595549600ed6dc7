#include "profile/oncpu/cycles_probe.h"

#include <time.h>

#include "base/clock.h"
#include "base/scope.h"
#include "perf/counter.h"
#include "perf/event.h"
#include "perf/ring.h"

enum {
    PROBE_PERIOD = 200000,
    PROBE_CPU_MS = 15,
    CALIBRATION_ROUNDS = 5,
    CALIBRATION_TURNS = 400000,
};

#define TYPICAL_RATE 2.5e9
/* A counter that is outside these is miscounting. An emulated CPU can be very slow. */
#define RATE_MIN 1e7
#define RATE_MAX 1e10

static uint64_t thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
}

static void spin(int turns)
{
    for (volatile int turn = 0; turn < turns; turn++)
        continue;
}

static int open_on_this_thread(const struct perf_event_attr *event, uint64_t period)
{
    struct perf_event_attr attr = {.type = event->type,
                                   .config = event->config,
                                   .sample_period = period,
                                   .read_format = PERF_READ_TIMES,
                                   .exclude_kernel = true,
                                   .exclude_hv = true,
                                   .exclude_guest = true};
    return perf_open(&attr, 0, -1, -1, 0);
}

static bool gives_samples(const struct perf_event_attr *event)
{
    AUTO_CLOSE int fd = open_on_this_thread(event, PROBE_PERIOD);
    struct perf_ring ring;
    if (fd < 0 || perf_ring_init(&ring, fd, 1, NULL) < 0)
        return false;
    for (uint64_t end = thread_cpu_ns() + PROBE_CPU_MS * NS_PER_MS;
         !perf_ring_pending(&ring) && thread_cpu_ns() < end;)
        spin(PROBE_PERIOD / 4);
    bool sampled = perf_ring_pending(&ring) > 0;
    perf_ring_deinit(&ring);
    return sampled;
}

bool cycles_give_samples(void)
{
    struct perf_encoding cycles;
    if (perf_encode("cycles", &cycles, NULL) < 0)
        return false;
    for (size_t i = 0; i < cycles.count; i++)
        if (gives_samples(&cycles.attrs[i]))
            return true;
    return false;
}

/* Stolen time and interrupts only lower the rate, so the fastest round is the truest. */
static double fastest_rate(const struct perf_event_attr *event)
{
    AUTO_CLOSE int fd = open_on_this_thread(event, 0);
    struct perf_value before, after;
    double fastest = 0;
    for (int round = 0; fd >= 0 && round < CALIBRATION_ROUNDS && perf_read(fd, &before) == 0; round++) {
        spin(CALIBRATION_TURNS);
        if (perf_read(fd, &after) < 0 || after.running_ns <= before.running_ns)
            continue;
        double rate =
            (double)(after.raw - before.raw) * NS_PER_SECOND / (double)(after.running_ns - before.running_ns);
        fastest = MAX(fastest, rate);
    }
    return fastest;
}

uint64_t cycles_per_second(void)
{
    struct perf_encoding cycles;
    double rate = 0;
    if (perf_encode("cycles", &cycles, NULL) < 0)
        cycles.count = 0;
    for (size_t i = 0; i < cycles.count && rate == 0; i++)
        rate = fastest_rate(&cycles.attrs[i]);
    return (uint64_t)(rate >= RATE_MIN && rate <= RATE_MAX ? rate : TYPICAL_RATE);
}
