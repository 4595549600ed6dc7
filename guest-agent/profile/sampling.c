#include "profile/sampling.h"

#include <sched.h>
#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "perf/counter.h"
#include "perf/ring.h"

enum {
    PROBE_PERIOD = 200000,
    PROBE_CPU_MS = 15,
};

static int open_any(const struct perf_encoding *encoding, pid_t thread, int cpu)
{
    int fd = -1;
    errno = ENOENT;
    for (size_t i = 0; i < encoding->count && fd < 0; i++)
        fd = perf_open(&encoding->attrs[i], thread, cpu, -1, 0);
    return fd;
}

int sampling_open(const struct sampling_config *sampling, pid_t thread, int cpu)
{
    return open_any(&sampling->encoding, thread, cpu);
}

static uint64_t thread_cpu_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / NS_PER_MS;
}

static bool gives_samples(const struct perf_event_attr *event)
{
    struct perf_event_attr attr = {.type = event->type,
                                   .config = event->config,
                                   .sample_period = PROBE_PERIOD,
                                   .exclude_kernel = true,
                                   .exclude_hv = true};
    AUTO_CLOSE int fd = perf_open(&attr, 0, -1, -1, 0);
    struct perf_ring ring;
    if (fd < 0 || perf_ring_init(&ring, fd, 1, NULL) < 0)
        return false;
    for (uint64_t end = thread_cpu_ms() + PROBE_CPU_MS; !perf_ring_pending(&ring) && thread_cpu_ms() < end;)
        for (volatile int spin = 0; spin < PROBE_PERIOD / 4; spin++)
            continue;
    bool sampled = perf_ring_pending(&ring) > 0;
    perf_ring_deinit(&ring);
    return sampled;
}

/*
 * A vPMU can open an event and never deliver a sample: it may have no overflow interrupt, or the host may
 * hold its counters.
 */
static bool cycles_give_samples(void)
{
    struct perf_encoding cycles;
    if (perf_encode("cycles", &cycles, NULL) < 0)
        return false;
    for (size_t i = 0; i < cycles.count; i++)
        if (gives_samples(&cycles.attrs[i]))
            return true;
    return false;
}

static void ask_for_stacks(struct perf_event_attr *attr, uint32_t frequency)
{
    attr->freq = true;
    attr->sample_freq = frequency;
    attr->sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN;
    attr->exclude_callchain_kernel = attr->exclude_kernel;
    attr->sample_id_all = attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = true;
    /* Records from all CPUs are sorted by time, and the default clock can differ between CPUs. */
    attr->use_clockid = true;
    attr->clockid = CLOCK_MONOTONIC;
}

static bool opens(const struct sampling_config *sampling, pid_t thread)
{
    AUTO_CLOSE int fd = sampling_open(sampling, thread, MAX(sched_getcpu(), 0));
    return fd >= 0;
}

static bool is_denial(int code)
{
    return perf_status_of_errno(code) == EVENT_DENIED;
}

/* Uses the widest scope that is permitted: all tasks, then single tasks, then only their user space. */
static int find_scope(struct sampling_config *sampling, struct notices *notes, struct error *error)
{
    struct perf_encoding *encoding = &sampling->encoding;
    sampling->whole_machine = opens(sampling, -1);
    if (sampling->whole_machine)
        return 0;
    if (is_denial(errno)) {
        for (size_t i = 0; i < encoding->count; i++)
            encoding->attrs[i].inherit = true;
        if (opens(sampling, 0))
            return 0;
    }
    if (is_denial(errno) && !encoding->attrs[0].exclude_user) {
        for (size_t i = 0; i < encoding->count; i++) {
            struct perf_event_attr *attr = &encoding->attrs[i];
            attr->exclude_kernel = attr->exclude_hv = attr->exclude_callchain_kernel = true;
        }
        if (opens(sampling, 0)) {
            notices_say(notes,
                        "user stacks only: time in the kernel is left out, since sampling it needs root");
            return 0;
        }
    }
    return error_set(error, "cannot sample %s: %s", sampling->setup.event, perf_explain_errno(errno));
}

static uint32_t allowed_frequency(uint32_t wanted, struct notices *notes)
{
    int64_t most;
    if (!file_read_number(&most, "/proc/sys/kernel/perf_event_max_sample_rate") || most <= 0)
        most = PROFILE_FREQUENCY_MAX;
    most = MIN(most, PROFILE_FREQUENCY_MAX);
    if (wanted <= most)
        return wanted;
    notices_say(notes,
                "sampling at %d Hz, not %u: that is the most that kernel.perf_event_max_sample_rate allows",
                (int)most, wanted);
    return (uint32_t)most;
}

int sampling_choose(struct sampling_config *sampling, const char *name, uint32_t frequency,
                    struct notices *notes, struct error *error)
{
    *sampling = (struct sampling_config){.setup.frequency = allowed_frequency(frequency, notes)};
    if (!name)
        name = cycles_give_samples() ? "cycles" : "cpu-clock";
    TEXT_COPY(sampling->setup.event, name);
    if (perf_encode(name, &sampling->encoding, error) < 0)
        return -1;
    for (size_t i = 0; i < sampling->encoding.count; i++)
        ask_for_stacks(&sampling->encoding.attrs[i], sampling->setup.frequency);
    if (perf_attr_is_clock(&sampling->encoding.attrs[0]))
        sampling->setup.period_ns = NS_PER_SECOND / sampling->setup.frequency;
    return find_scope(sampling, notes, error);
}
