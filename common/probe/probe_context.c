#include "probe/probe_context.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "perf/counter.h"
#include "perf/event.h"

static enum event_kind kind_of_generic(uint32_t config)
{
    switch (config) {
    case PERF_COUNT_HW_CPU_CYCLES:
        return KIND_CYCLES;
    case PERF_COUNT_HW_INSTRUCTIONS:
        return KIND_INSTRUCTIONS;
    case PERF_COUNT_HW_CACHE_REFERENCES:
    case PERF_COUNT_HW_CACHE_MISSES:
        return KIND_CACHE;
    case PERF_COUNT_HW_BRANCH_INSTRUCTIONS:
        return KIND_BRANCHES;
    case PERF_COUNT_HW_BRANCH_MISSES:
        return KIND_BRANCH_MISSES;
    case PERF_COUNT_HW_REF_CPU_CYCLES:
        return KIND_CLOCK;
    default:
        return KIND_OTHER;
    }
}

static enum event_kind kind_of(const struct perf_encoding *encoding)
{
    const struct perf_event_attr *attr = &encoding->attrs[0];
    /* A hybrid CPU's PMU is in the upper half. */
    uint32_t config = (uint32_t)attr->config, cache = config & 0xff, operation = config >> 8 & 0xff;
    if (!encoding->hardware)
        return KIND_SOFTWARE;
    if (attr->exclude_user)
        return KIND_OTHER;
    if (attr->type == PERF_TYPE_HARDWARE)
        return kind_of_generic(config);
    bool walked = cache == PERF_COUNT_HW_CACHE_L1D || cache == PERF_COUNT_HW_CACHE_LL;
    if (attr->type == PERF_TYPE_HW_CACHE && walked && operation == PERF_COUNT_HW_CACHE_OP_READ)
        return KIND_CACHE;
    return KIND_OTHER;
}

static enum open_result result_of(struct probe_context *context, int code)
{
    static const int codes[OPEN_RESULT_COUNT] = {
        [OPEN_EACCES] = EACCES,         [OPEN_EPERM] = EPERM,   [OPEN_ENOSYS] = ENOSYS,
        [OPEN_ENODEV] = ENODEV,         [OPEN_ENOENT] = ENOENT, [OPEN_EINVAL] = EINVAL,
        [OPEN_EOPNOTSUPP] = EOPNOTSUPP, [OPEN_EBUSY] = EBUSY};
    if (code == EMFILE || code == ENFILE || code == ENOMEM)
        context->resource_errno = code;
    for (int result = OPEN_EACCES; result <= OPEN_EBUSY; result++)
        if (codes[result] == code)
            return (enum open_result)result;
    return OPEN_OTHER;
}

static int open_attr(const struct probe_context *context, struct perf_event_attr typed, bool hardware,
                     struct probe_open_options options)
{
    typed.read_format = PERF_READ_TIMES | (options.grouped ? PERF_FORMAT_GROUP : 0);
    typed.disabled = options.grouped && options.group_fd < 0;
    typed.pinned = context->pin_events && options.group_fd < 0;
    typed.sample_period = options.period;
    typed.exclude_guest = hardware && context->runs_vms;

    /*
     * The workloads' counts are known only for user mode, which is also all that an ordinary user may count.
     */
    struct perf_event_attr user = typed;
    user.exclude_guest = hardware;
    if (!typed.exclude_user)
        user.exclude_kernel = user.exclude_hv = 1;
    int fd = perf_open(&user, 0, context->cpu, options.group_fd, 0);
    int code = errno;
    /* Some PMUs cannot tell modes apart. */
    if (fd < 0 && (code == EINVAL || code == EOPNOTSUPP) && options.group_fd < 0)
        fd = perf_open(&typed, 0, context->cpu, -1, 0);
    errno = code;
    return fd;
}

struct probe_event probe_open_event(struct probe_context *context, const char *name,
                                    struct probe_open_options options)
{
    struct perf_encoding encoding;
    struct error error;
    if (perf_encode(name, &encoding, &error) < 0)
        return error.code == EACCES ? (struct probe_event){-1, OPEN_EACCES, KIND_SOFTWARE}
                                    : (struct probe_event){-1, OPEN_UNKNOWN_NAME, KIND_OTHER};
    struct probe_event event = {-1, OPEN_SIGSYS, kind_of(&encoding)};
    /* On a hybrid CPU, only the PMU of the CPU that we are bound to can be opened. */
    for (size_t i = 0; !context->open_kills && i < encoding.count && event.fd < 0; i++) {
        event.fd = open_attr(context, encoding.attrs[i], encoding.hardware, options);
        event.result = event.fd < 0 ? result_of(context, errno) : OPEN_OK;
    }
    return event;
}

int probe_start_group(int leader_fd)
{
    if (ioctl(leader_fd, PERF_EVENT_IOC_DISABLE, 0) < 0)
        return -1;
    return ioctl(leader_fd, PERF_EVENT_IOC_ENABLE, 0);
}

static bool opens_all(struct probe_context *context, const struct probe_request *request)
{
    for (size_t i = 0; request && i < request->required_count; i++) {
        int fd =
            probe_open_event(context, request->required[i], (struct probe_open_options){.group_fd = -1}).fd;
        if (fd < 0)
            return false;
        close(fd);
    }
    return true;
}

/* An event for one core type does not count on another, which would look like a lack of counters. */
static void bind_to_one_cpu(struct probe_context *context, const struct probe_request *request)
{
    int current = sched_getcpu();
    if (current < 0 || current >= CPU_SETSIZE ||
        sched_getaffinity(0, sizeof context->saved_affinity, &context->saved_affinity) < 0)
        return;
    for (int step = 0; step <= CPU_SETSIZE; step++) {
        context->cpu = (current + step) % CPU_SETSIZE;
        if (CPU_ISSET(context->cpu, &context->saved_affinity) && opens_all(context, request))
            break;
    }
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(context->cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        context->cpu = -1;
}

void probe_context_init(struct probe_context *context, const struct machine_facts *machine,
                        const struct probe_request *request, bool open_kills)
{
    *context = (struct probe_context){.open_kills = open_kills, .runs_vms = machine->kvm != 0, .cpu = -1};
    if (machine->core_pmus > 1)
        bind_to_one_cpu(context, request);
}

void probe_context_deinit(struct probe_context *context)
{
    if (context->cpu >= 0)
        sched_setaffinity(0, sizeof context->saved_affinity, &context->saved_affinity);
}
