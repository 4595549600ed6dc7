#include "profile/sampler.h"

#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "perf/counter.h"

enum {
    THREAD_FDS_MAX = 16384,
};

struct ring_reader {
    struct sampler *sampler;
    const struct perf_ring *ring;
    int samples;
};

static int open_ring_event(const struct sampling_config *sampling, int cpu)
{
    if (sampling->whole_machine)
        return sampling_open(sampling, -1, cpu);
    struct perf_event_attr owner = {.type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_DUMMY,
                                    .disabled = true,
                                    .exclude_kernel = true,
                                    .exclude_hv = true,
                                    .use_clockid = true,
                                    .clockid = sampling->encoding.attrs[0].clockid};
    return perf_open(&owner, 0, cpu, -1, 0);
}

/* A stack is most of a record, so a record is copied only if it has to outlast its place in the ring. */
static void copy_record(const struct sampler *sampler, struct queued_record *entry)
{
    struct perf_record record;
    byte_vec copy = {0};
    perf_record_parse(&sampler->sampling.encoding.attrs[0], entry->bytes, entry->size, &record);
    perf_record_append(&copy, entry->bytes, &record);
    *entry = (struct queued_record){entry->time_ns, entry->number, copy.items, (uint32_t)copy.count, true};
}

static void forget_record(const struct queued_record *entry)
{
    if (entry->is_copy)
        free((void *)entry->bytes);
}

static void release_rings(struct sampler *sampler)
{
    VEC_EACH(entry, &sampler->queue)
        if (!entry->is_copy)
            copy_record(sampler, entry);
    VEC_EACH(ring, &sampler->rings.rings)
        perf_ring_release(&ring->ring);
}

static void enqueue(void *context, const void *bytes, size_t size)
{
    struct ring_reader *reader = context;
    struct sampler *sampler = reader->sampler;
    struct perf_record record;
    if (!perf_record_parse(&sampler->sampling.encoding.attrs[0], bytes, size, &record))
        return;
    struct queued_record *entry = VEC_ADD(&sampler->queue);
    *entry = (struct queued_record){record.time_ns, sampler->records_read++, bytes, (uint32_t)size, false};
    if (!perf_ring_holds(reader->ring, bytes))
        copy_record(sampler, entry);
    sampler->newest_ns = MAX(sampler->newest_ns, record.time_ns);
    reader->samples += record.type == PERF_RECORD_SAMPLE;
}

static void read_ring(struct sampler *sampler, struct cpu_ring *ring)
{
    struct ring_reader reader = {sampler, &ring->ring, 0};
    perf_ring_read(&ring->ring, enqueue, &reader);
    if (!sampler->sampling.tuner.period)
        return;
    while (sampler->window_samples.count <= (size_t)ring->cpu)
        VEC_PUSH(&sampler->window_samples, 0);
    sampler->window_samples.items[ring->cpu] += reader.samples;
}

/* The end of a thread is reported through a second event, so that its record has no room for a stack. */
static int connect_tracer(struct sampler *sampler, const struct cpu_ring *ring, struct error *error)
{
    struct perf_event_attr attr = sampler->sampling.encoding.attrs[0];
    attr.sample_stack_user = 0;
    attr.exclude_callchain_kernel = attr.exclude_callchain_user = true;
    attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = false;
    AUTO_CLOSE int fd = perf_open(&attr, -1, ring->cpu, -1, 0);
    if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0)
        return error_set(error, "cannot sample CPU %d: %s", ring->cpu, perf_explain_errno(errno));
    if (sleep_tracer_set_outputs(sampler->tracer, ring->cpu, ring->fd, fd, error) < 0)
        return -1;
    VEC_PUSH(&sampler->other_fds, scope_take_fd(&fd));
    return 0;
}

int sampler_add_cpu(struct sampler *sampler, int cpu, struct error *error)
{
    const struct sampling_config *sampling = &sampler->sampling;
    struct cpu_ring *old = cpu_rings_find(&sampler->rings, cpu);
    if (old && !sampling->whole_machine)
        return 0; /* per-task events survive their CPU going offline */
    if (old) {
        read_ring(sampler, old);
        release_rings(sampler);
        cpu_rings_remove(&sampler->rings, old);
    }
    int fd = open_ring_event(sampling, cpu);
    if (fd < 0)
        return error_set(error, "cannot sample CPU %d: %s", cpu, perf_explain_errno(errno));
    size_t least_size = SAMPLING_RING_RECORDS_MIN * sampling_record_size(sampling);
    if (cpu_rings_add(&sampler->rings, cpu, fd, sampling->ring_size, least_size, error) < 0)
        return -1;
    return sampler->tracer ? connect_tracer(sampler, cpu_rings_find(&sampler->rings, cpu), error) : 0;
}

static int add_cpus(struct sampler *sampler, const int_vec *cpus, struct error *error)
{
    VEC_EACH(cpu, cpus)
        if (sampler_add_cpu(sampler, *cpu, error) < 0)
            return -1;
    return 0;
}

int sampler_init(struct sampler *sampler, const struct sampling_config *sampling, struct sleep_tracer *tracer,
                 struct error *error)
{
    *sampler = (struct sampler){.sampling = *sampling, .tracer = tracer};
    sampler->sampling.tuner.window_start_ns = clock_monotonic_ns();
    int_vec cpus = {0};
    if (proc_online_cpus(&cpus) < 0)
        return error_errno(error, errno, "cannot list the CPUs");
    /* Without CAP_IPC_LOCK, locked memory is limited, and the first CPUs' rings must leave some for the last.
     */
    int result;
    while ((result = add_cpus(sampler, &cpus, error)) < 0 && error->code == EPERM && !tracer &&
           sampler->sampling.ring_size / 2 >= SAMPLING_RING_RECORDS_MIN * sampling_record_size(sampling)) {
        cpu_rings_deinit(&sampler->rings);
        sampler->sampling.ring_size /= 2;
    }
    VEC_FREE(&cpus);
    return result;
}

void sampler_deinit(struct sampler *sampler)
{
    VEC_EACH(fd, &sampler->other_fds)
        close(*fd);
    VEC_FREE(&sampler->other_fds);
    cpu_rings_deinit(&sampler->rings);
    VEC_FREE(&sampler->window_samples);
    VEC_EACH(entry, &sampler->queue)
        forget_record(entry);
    VEC_FREE(&sampler->queue);
}

/* An inherited event can only have a ring buffer if it is bound to a CPU, so a thread needs one per CPU. */
static int attach_thread(struct sampler *sampler, pid_t thread, struct error *error)
{
    VEC_EACH(cpu, &sampler->rings.rings) {
        if (sampler->other_fds.count >= THREAD_FDS_MAX)
            return error_set(error, "more than %d descriptors would be needed", THREAD_FDS_MAX);
        AUTO_CLOSE int fd = sampling_open(&sampler->sampling, thread, cpu->cpu);
        if (fd < 0 && errno == ESRCH)
            return 0;
        if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd) < 0)
            return error_set(error, "%s", perf_explain_errno(errno));
        VEC_PUSH(&sampler->other_fds, scope_take_fd(&fd));
    }
    return 0;
}

int sampler_attach(struct sampler *sampler, pid_t pid, struct error *error)
{
    /*
     * List the threads only once: a later thread may have inherited the events, and would be sampled twice.
     */
    int_vec threads = {0};
    file_list_numbers(&threads, "/proc/%d/task", pid);
    int result = 0;
    for (size_t i = 0; i < threads.count && result == 0; i++)
        result = attach_thread(sampler, threads.items[i], error);
    VEC_FREE(&threads);
    return result;
}

void sampler_stop(struct sampler *sampler)
{
    cpu_rings_ioctl(&sampler->rings, PERF_EVENT_IOC_DISABLE, NULL);
    VEC_EACH(fd, &sampler->other_fds)
        ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
}

static int compare_records(const void *left, const void *right)
{
    const struct queued_record *a = left, *b = right;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static void read_rings(struct sampler *sampler)
{
    VEC_EACH(ring, &sampler->rings.rings)
        read_ring(sampler, ring);
}

static void tune_period(struct sampler *sampler)
{
    struct sampling_config *sampling = &sampler->sampling;
    int busiest = 0;
    VEC_EACH(samples, &sampler->window_samples)
        busiest = MAX(busiest, *samples);
    uint64_t before = sampling->tuner.period;
    if (!period_tuner_update(&sampling->tuner, (uint64_t)busiest, clock_monotonic_ns()))
        return;
    sampler->window_samples.count = 0;
    if (sampling->tuner.period == before)
        return;
    cpu_rings_ioctl(&sampler->rings, PERF_EVENT_IOC_PERIOD, &sampling->tuner.period);
    for (size_t i = 0; i < sampling->encoding.count; i++)
        sampling->encoding.attrs[i].sample_period = sampling->tuner.period;
}

void sampler_collect(struct sampler *sampler)
{
    /* After a second pass, we have every record that is older than the newest one of the first pass. */
    read_rings(sampler);
    sampler->settled_ns = sampler->newest_ns;
    read_rings(sampler);
    VEC_SORT(&sampler->queue, compare_records);
    if (sampler->sampling.tuner.period)
        tune_period(sampler);
}

void sampler_deliver(struct sampler *sampler, sampler_record_fn *handle, void *context)
{
    size_t kept = 0;
    VEC_EACH(entry, &sampler->queue) {
        struct perf_record record;
        if (entry->time_ns > sampler->settled_ns) {
            sampler->queue.items[kept++] = *entry;
            continue;
        }
        if (perf_record_parse(&sampler->sampling.encoding.attrs[0], entry->bytes, entry->size, &record))
            handle(context, &record);
        forget_record(entry);
    }
    sampler->queue.count = kept;
    release_rings(sampler);
}
