#include "profile/sampler.h"

#include <sys/ioctl.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "perf/counter.h"

enum {
    /* A sample takes up to 1 KiB, so a ring holds at least half a second at frequencies up to 8 kHz. */
    RING_BYTES_PER_HZ = 512,
    RING_SIZE_USUAL = 256 << 10,
    RING_SIZE_MAX = 4 << 20,
    RING_SIZE_MIN = 16 << 10,
    THREAD_FDS_MAX = 16384,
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

/* Without CAP_IPC_LOCK, locked memory is limited, and other profiles count against the same limit. */
static int map_ring(struct perf_ring *ring, int fd, uint32_t frequency, struct error *error)
{
    size_t size = MIN(MAX(frequency * RING_BYTES_PER_HZ, RING_SIZE_USUAL), RING_SIZE_MAX);
    while (perf_ring_init(ring, fd, size, error) < 0)
        if ((size /= 2) < RING_SIZE_MIN)
            return -1;
    return 0;
}

static void close_cpu(struct sampler_cpu *cpu)
{
    perf_ring_deinit(&cpu->ring);
    close(cpu->fd);
}

static void enqueue(void *context, const void *bytes, size_t size)
{
    struct sampler *sampler = context;
    struct perf_record record;
    if (!perf_record_parse(&sampler->sampling.encoding.attrs[0], bytes, size, &record))
        return;
    *VEC_ADD(&sampler->queue) =
        (struct queued_record){record.time_ns, (uint32_t)sampler->bytes.count, (uint32_t)size};
    byte_vec_append(&sampler->bytes, bytes, size);
    sampler->newest_ns = MAX(sampler->newest_ns, record.time_ns);
}

int sampler_add_cpu(struct sampler *sampler, int cpu, struct error *error)
{
    for (size_t i = sampler->cpus.count; i-- > 0;) {
        if (sampler->cpus.items[i].cpu != cpu)
            continue;
        if (!sampler->sampling.whole_machine)
            return 0; /* per-task events survive their CPU going offline */
        perf_ring_drain(&sampler->cpus.items[i].ring, enqueue, sampler);
        close_cpu(&sampler->cpus.items[i]);
        VEC_REMOVE(&sampler->cpus, i);
    }
    AUTO_CLOSE int fd = open_ring_event(&sampler->sampling, cpu);
    if (fd < 0)
        return error_set(error, "cannot sample CPU %d: %s", cpu, perf_explain_errno(errno));
    struct perf_ring ring;
    if (map_ring(&ring, fd, sampler->sampling.setup.frequency, error) < 0)
        return -1;
    *VEC_ADD(&sampler->cpus) = (struct sampler_cpu){cpu, scope_take_fd(&fd), ring};
    return 0;
}

int sampler_init(struct sampler *sampler, const struct sampling_config *sampling, struct error *error)
{
    *sampler = (struct sampler){.sampling = *sampling};
    int_vec cpus = {0};
    int result = proc_online_cpus(&cpus) < 0 ? error_errno(error, errno, "cannot list the CPUs") : 0;
    for (size_t i = 0; i < cpus.count && result == 0; i++)
        result = sampler_add_cpu(sampler, cpus.items[i], error);
    VEC_FREE(&cpus);
    return result;
}

void sampler_deinit(struct sampler *sampler)
{
    VEC_EACH(fd, &sampler->thread_fds)
        close(*fd);
    VEC_EACH(cpu, &sampler->cpus)
        close_cpu(cpu);
    VEC_FREE(&sampler->thread_fds);
    VEC_FREE(&sampler->cpus);
    VEC_FREE(&sampler->queue);
    VEC_FREE(&sampler->bytes);
    VEC_FREE(&sampler->spare);
}

/* An inherited event can only have a ring buffer if it is bound to a CPU, so a thread needs one per CPU. */
static int attach_thread(struct sampler *sampler, pid_t thread, struct error *error)
{
    VEC_EACH(cpu, &sampler->cpus) {
        if (sampler->thread_fds.count >= THREAD_FDS_MAX)
            return error_set(error, "more than %d descriptors would be needed", THREAD_FDS_MAX);
        AUTO_CLOSE int fd = sampling_open(&sampler->sampling, thread, cpu->cpu);
        if (fd < 0 && errno == ESRCH)
            return 0;
        if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd) < 0)
            return error_set(error, "%s", perf_explain_errno(errno));
        VEC_PUSH(&sampler->thread_fds, scope_take_fd(&fd));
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
    VEC_EACH(cpu, &sampler->cpus)
        ioctl(cpu->fd, PERF_EVENT_IOC_DISABLE, 0);
    VEC_EACH(fd, &sampler->thread_fds)
        ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
}

static int compare_records(const void *left, const void *right)
{
    const struct queued_record *a = left, *b = right;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void drain_rings(struct sampler *sampler)
{
    VEC_EACH(cpu, &sampler->cpus)
        perf_ring_drain(&cpu->ring, enqueue, sampler);
}

void sampler_collect(struct sampler *sampler)
{
    /* After a second pass, we have every record that is older than the newest one of the first pass. */
    drain_rings(sampler);
    sampler->settled_ns = sampler->newest_ns;
    drain_rings(sampler);
    VEC_SORT(&sampler->queue, compare_records);
}

void sampler_deliver(struct sampler *sampler, sampler_record_fn *handle, void *context)
{
    byte_vec bytes = sampler->bytes, kept = sampler->spare;
    size_t kept_count = kept.count = 0;
    VEC_EACH(entry, &sampler->queue) {
        const uint8_t *data = bytes.items + entry->offset;
        struct perf_record record;
        if (entry->time_ns > sampler->settled_ns) {
            sampler->queue.items[kept_count++] =
                (struct queued_record){entry->time_ns, (uint32_t)kept.count, entry->size};
            byte_vec_append(&kept, data, entry->size);
        } else if (perf_record_parse(&sampler->sampling.encoding.attrs[0], data, entry->size, &record)) {
            handle(context, &record);
        }
    }
    sampler->queue.count = kept_count;
    sampler->bytes = kept;
    sampler->spare = bytes;
}
