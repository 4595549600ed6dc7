#include "collect/exits/ring_counter.h"

#include "base/file.h"
#include "base/scope.h"
#include "perf/counter.h"
#include "perf/tracefs.h"

struct request {
    uint32_t pid;
    uint32_t is_first; /* a VMM may have more threads than one reply has room for */
};

static int open_thread(uint64_t id, pid_t tid)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT,
        .config = id,
        .read_format = PERF_READ_TIMES,
        .inherit = 1,
        .inherit_thread = 1,
    };
    int fd = perf_open(&attr, tid, -1, -1, 0);
    if (fd >= 0 || errno != EINVAL)
        return fd;
    attr.inherit_thread = 0; /* before Linux 5.13 */
    return perf_open(&attr, tid, -1, -1, 0);
}

/* The threads are listed once, before any is opened: one that comes later inherits, and would count twice. */
static int list_threads(struct ring_opener *opener, const vm_process_vec *vms, uint32_t pid,
                        struct error *error)
{
    if (!opener->id && perf_tracepoint_id("kvm", "kvm_exit", &opener->id, error) < 0)
        return -1;
    if (!vm_process_find(vms, pid))
        return error_errno(error, ESRCH, "process %u is not a VM", pid);
    opener->pid = pid;
    if (file_list_numbers(&opener->tids, "/proc/%u/task", pid) < 0)
        return error_errno(error, errno, "cannot list the threads of process %u", pid);
    return 0;
}

static int handle_request(void *state, const vm_process_vec *vms, const struct broker_message *message,
                          struct broker_message *reply, struct error *error)
{
    struct ring_opener *opener = state;
    struct request request;
    if (message->data.count != sizeof request)
        return error_set(error, "a malformed request to count exits");
    memcpy(&request, message->data.items, sizeof request);
    if (request.is_first && list_threads(opener, vms, request.pid, error) < 0)
        return -1;

    while (opener->pid == request.pid && opener->tids.count && reply->fds.count < BROKER_FDS_MAX) {
        int fd = open_thread(opener->id, opener->tids.items[--opener->tids.count]);
        if (fd >= 0)
            VEC_PUSH(&reply->fds, fd);
        else if (errno != ESRCH)
            return error_errno(error, errno, "cannot open kvm:kvm_exit");
    }
    if (opener->tids.count == 0)
        VEC_FREE(&opener->tids);
    return 0;
}

void ring_opener_init(struct ring_opener *opener, struct broker_plan *plan)
{
    *opener = (struct ring_opener){.service = {.handle = handle_request, .state = opener}};
    VEC_PUSH(&plan->services, &opener->service);
}

int ring_counter_open(struct ring_counter *counter, struct ring_opener *opener, struct broker *broker,
                      uint32_t pid, struct error *error)
{
    struct request request = {.pid = pid, .is_first = true};
    for (bool more = true; more; request.is_first = false) {
        struct broker_message reply = {0};
        if (broker_call(broker, &opener->service, &request, sizeof request, &reply, error) < 0)
            return -1;
        more = reply.fds.count == BROKER_FDS_MAX;
        VEC_EACH(fd, &reply.fds)
            VEC_PUSH(&counter->fds, scope_take_fd(fd));
        broker_message_deinit(&reply);
    }
    return 0;
}

void ring_counter_deinit(struct ring_counter *counter)
{
    VEC_EACH(fd, &counter->fds)
        close(*fd);
    VEC_FREE(&counter->fds);
    VEC_FREE(&counter->open_exits);
}

uint64_t ring_counter_total(const struct ring_counter *counter)
{
    uint64_t total = 0;
    VEC_EACH(fd, &counter->fds) {
        struct perf_value value;
        if (perf_read(*fd, &value) == 0)
            total += value.raw;
    }
    return quantity_rise(counter->baseline, total);
}

void ring_counter_take(struct ring_counter *counter, struct exit_tally *tally, const struct exit_event *event)
{
    if (event->type == EXIT_EVENT_GAP) {
        counter->gap_ns = MAX(counter->gap_ns, event->time_ns);
        return;
    }
    size_t thread = exit_tally_thread(tally, event->tid);
    while (counter->open_exits.count <= thread)
        (void)VEC_ADD(&counter->open_exits);
    struct open_exit *open = &counter->open_exits.items[thread];

    if (event->type == EXIT_EVENT_EXIT) {
        *open = (struct open_exit){event->time_ns, exit_tally_reason(tally, event->key)};
        exit_tally_count(tally, open->reason, thread, 1);
        return;
    }
    /* Across a gap, this entry may be that of a later exit. */
    if (tally->timed && open->time_ns > counter->gap_ns)
        exit_tally_time(tally, open->reason, quantity_rise(open->time_ns, event->time_ns));
    open->time_ns = 0;
}
