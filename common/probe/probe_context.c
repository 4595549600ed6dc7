#include "probe/probe_context.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/scope.h"
#include "perf/counter.h"
#include "probe/event_kind.h"
#include "probe/gather.h"

static enum open_result result_of(struct probe_context *context, int code)
{
    static const int codes[OPEN_RESULT_COUNT] = {
        [OPEN_EACCES] = EACCES,         [OPEN_EPERM] = EPERM,   [OPEN_ENOSYS] = ENOSYS,
        [OPEN_ENODEV] = ENODEV,         [OPEN_ENOENT] = ENOENT, [OPEN_EINVAL] = EINVAL,
        [OPEN_EOPNOTSUPP] = EOPNOTSUPP, [OPEN_EBUSY] = EBUSY,   [OPEN_ENXIO] = ENXIO};
    if (code == EMFILE || code == ENFILE || code == ENOMEM)
        context->resource_errno = code;
    for (int result = OPEN_EACCES; result < OPEN_RESULT_COUNT; result++)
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
    typed.exclusive = typed.pinned && context->exclude_others;
    typed.sample_period = options.period;
    typed.exclude_guest = hardware && context->runs_vms;

    /*
     * The workloads' counts are known only for user mode, which is also all that an ordinary user may count.
     */
    struct perf_event_attr user = typed;
    user.exclude_guest = hardware && !options.guest_mode;
    user.exclude_host = options.guest_mode;
    if (!typed.exclude_user)
        user.exclude_kernel = user.exclude_hv = 1;
    int fd = perf_open(&user, 0, context->cpu, options.group_fd, 0);
    int code = errno;
    /* Some PMUs cannot tell modes apart. */
    if (fd < 0 && (code == EINVAL || code == EOPNOTSUPP) && options.group_fd < 0 && !options.guest_mode)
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
        return error.code == EACCES ? (struct probe_event){-1, OPEN_EACCES, KIND_SOFTWARE, false}
                                    : (struct probe_event){-1, OPEN_UNKNOWN_NAME, KIND_OTHER, false};
    struct probe_event event = {-1, OPEN_SIGSYS, event_kind_of(&encoding, perf_cpu_model()),
                                encoding.model_specific};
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

void probe_context_init_pinned(struct probe_context *context)
{
    AUTO_FREE struct machine_facts *machine = NEW(struct machine_facts);
    machine_facts_init(machine);
    gather_settings("", machine);
    probe_context_init(context, machine, NULL, false);
    context->pin_events = true;
}

void probe_context_deinit(struct probe_context *context)
{
    if (context->cpu >= 0)
        sched_setaffinity(0, sizeof context->saved_affinity, &context->saved_affinity);
}
