#include "collect/vmm/host_events.h"

#include <errno.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/text.h"
#include "collect/vmm/mode_split.h"

enum {
    ATTACH_ATTEMPTS = 4,
    READ_ATTEMPTS = 16,
};

/* One event on one thread and on all that it starts: a group for each core PMU. */
struct thread_counter {
    pid_t tid;
    int_vec fds; /* each group's members in turn */
    struct mode_split_last last;
};

struct event_total {
    const struct host_event *event;
    bool is_attached, has_been_read;
    bool has_gap; /* it was not attached at the last read, so the next one only serves as a baseline */
    int failure;  /* the errno value for which it is not counted, or 0 */
    /* Of each group. Of two, the first counts both modes and the second guest mode. A single one counts host
     * mode. */
    size_t members;
    bool are_apart;   /* the two members are groups of their own, and take turns on one counter */
    bool is_left_out; /* a default event for which no counters are left */
    struct mode_split counted;
    VEC(struct thread_counter) threads; /* ended ones too: their counters carry the threads that they made */
};

struct host_events {
    const struct host_vmm *vmm;
    const struct host_counters *counters;
    struct notices *notices;
    bool breaks_when_multiplexed;   /* see mode_split_breaks_when_multiplexed */
    VEC(struct event_total) totals; /* in the order of the plan's events */
};

struct host_events *host_events_create(const struct host_vmm *vmm, const struct host_counters *counters,
                                       struct notices *notices)
{
    struct host_events *events = NEW(struct host_events);
    *events = (struct host_events){.vmm = vmm, .counters = counters, .notices = notices};
    struct utsname system;
    events->breaks_when_multiplexed =
        uname(&system) == 0 && mode_split_breaks_when_multiplexed(system.machine, system.release);
    VEC_EACH(event, &broker_get_plan(vmm->broker)->host_events)
        VEC_ADD(&events->totals)->event = event;
    return events;
}

static void close_total(struct event_total *total)
{
    VEC_EACH(thread, &total->threads) {
        VEC_EACH(fd, &thread->fds)
            close(*fd);
        VEC_FREE(&thread->fds);
    }
    VEC_FREE(&total->threads);
}

void host_events_destroy(struct host_events *events)
{
    if (!events)
        return;
    VEC_EACH(total, &events->totals)
        close_total(total);
    VEC_FREE(&events->totals);
    free(events);
}

/* Its one member then counts both modes. */
static bool is_unsplit(const struct host_events *events, const struct event_total *total)
{
    return events->counters->mixes_modes && total->event->encoding.hardware;
}

void host_events_leave_counters(struct host_events *events, size_t for_guest)
{
    int left = events->counters->free - (int)for_guest;
    char names[512] = "";
    VEC_EACH(total, &events->totals) {
        /* With the mediated vPMU, a guest does not share counters with the host's events. */
        bool is_mediated = total->members == 1 && !is_unsplit(events, total);
        if (!total->event->is_default || total->failure || is_mediated || events->counters->free < 0)
            continue;
        left -= is_unsplit(events, total) ? 1 : 2;
        if (left >= 0)
            continue;
        total->is_left_out = true;
        total->is_attached = false;
        close_total(total);
        TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", total->event->name);
    }
    if (names[0])
        notices_say_once(
            events->notices,
            "the host does not count %s: it has %d free counters, and the guest's events come first. "
            "With --host-events, events take turns instead",
            names, events->counters->free);
}

static bool is_opened(const struct event_total *total, pid_t tid)
{
    VEC_EACH(thread, &total->threads)
        if (thread->tid == tid)
            return true;
    return false;
}

/* An event that misses one thread would be a wrong total, so it is then not counted at all. */
static void fail_total(struct event_total *total, const struct error *error)
{
    if (error->code == ESRCH)
        return;
    total->failure = error->code ? error->code : EIO;
    total->is_attached = false;
    close_total(total);
}

static void open_thread(const struct host_events *events, struct event_total *total, pid_t tid)
{
    struct broker_request request = host_vmm_request(events->vmm, REQUEST_OPEN_HOST_EVENT, tid);
    request.index = (uint32_t)(total - events->totals.items);
    request.value = is_unsplit(events, total);
    struct broker_message reply = {0};
    struct error error;
    if (broker_call(events->vmm->broker, request, &reply, &error) < 0) {
        fail_total(total, &error);
        return;
    }
    total->members = reply.fds.count / total->event->encoding.count;
    total->are_apart = reply.data.count > 0 && reply.data.items[0];
    VEC_PUSH(&total->threads, ((struct thread_counter){.tid = tid, .fds = reply.fds}));
    VEC_FREE(&reply.data);
}

/* Returns whether the VMM has a thread that has no counter of its own. */
static bool find_unopened(const struct host_events *events, struct event_total *total, int_vec *tids)
{
    struct error error;
    if (host_vmm_list_threads(events->vmm, tids, &error) < 0)
        fail_total(total, &error);
    VEC_EACH(tid, tids)
        if (!is_opened(total, *tid))
            return true;
    return false;
}

/* A thread that is created meanwhile may or may not inherit, and opening it could count it twice: start
 * again. */
static void attach(const struct host_events *events, struct event_total *total)
{
    int_vec tids = {0};
    total->failure = 0;
    for (int attempt = 0; !total->failure && find_unopened(events, total, &tids); attempt++) {
        if (attempt == ATTACH_ATTEMPTS) {
            notices_say_once(events->notices,
                             "host events of the VMM with pid %u may be low: it was creating threads while "
                             "they were opened",
                             events->vmm->pid);
            break;
        }
        close_total(total);
        for (size_t i = 0; i < tids.count && !total->failure; i++)
            open_thread(events, total, tids.items[i]);
    }
    total->is_attached = total->threads.count > 0;
    VEC_FREE(&tids);
}

static const char *explain(int failure)
{
    if (perf_status_of_errno(failure) == EVENT_DENIED)
        return "counting a VMM requires root, or CAP_PERFMON (on Debian and Ubuntu, CAP_SYS_ADMIN)";
    if (failure == EMFILE)
        return "out of file descriptors; raise ulimit -Hn, or use --host-events none";
    return failure == ENOENT ? "this host has no PMU that counts them" : perf_explain_errno(failure);
}

/* One notice for each cause, naming all the events that it holds for. */
static void report_failures(const struct host_events *events)
{
    VEC_EACH(total, &events->totals) {
        if (is_unsplit(events, total))
            notices_say_once(events->notices,
                             "host events are the sum of guest mode and host mode: this host's PMU "
                             "cannot tell them apart, as when an AMD host is itself a VM");
        else if (total->members == 1 && total->event->encoding.hardware)
            notices_say_once(events->notices,
                             "host events are counted in host mode only: with KVM's mediated vPMU "
                             "on, counting guest mode would stop new VMs from starting");
        if (!total->failure)
            continue;
        char names[512] = "";
        VEC_EACH(other, &events->totals)
            if (other->failure == total->failure)
                TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", other->event->name);
        notices_say_once(events->notices, "host events are not counted (%s)%s: %s", names,
                         errno_is_transient(total->failure) ? " for now, and will be tried again" : "",
                         explain(total->failure));
    }
}

bool host_events_follow(struct host_events *events, const struct host_survey *survey)
{
    bool is_complete = true;
    VEC_EACH(total, &events->totals) {
        if (!total->is_attached && !total->is_left_out &&
            (!total->failure || errno_is_transient(total->failure)))
            attach(events, total);
        /* The VMM's later threads inherit; a worker is the kernel's child. */
        VEC_EACH(thread, &survey->threads)
            if (thread->role == THREAD_VHOST_WORKER && total->is_attached && !is_opened(total, thread->tid))
                open_thread(events, total, thread->tid);
        is_complete &= !errno_is_transient(total->failure);
    }
    report_failures(events);
    return is_complete;
}

/* While one of the threads that inherited a group starts or ends, the group cannot be read. */
static bool read_group(int leader, struct perf_value *values, size_t members)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        if (perf_read_group(leader, values, members) == 0)
            return true;
        if (errno != ECHILD)
            break;
        usleep(100);
    }
    return false;
}

static bool read_members(const struct event_total *total, const int *fds, struct perf_value values[2])
{
    if (total->are_apart)
        return read_group(fds[0], &values[0], 1) && read_group(fds[1], &values[1], 1);
    return read_group(fds[0], values, total->members);
}

static bool read_thread(const struct host_events *events, const struct event_total *total,
                        struct thread_counter *thread, struct mode_split *step)
{
    struct perf_value both = {0}, guest = {0};
    for (size_t leader = 0; leader < thread->fds.count; leader += total->members) {
        struct perf_value values[2] = {0};
        if (!read_members(total, &thread->fds.items[leader], values))
            return false;
        both = perf_value_join(both, values[0]);
        guest = perf_value_join(guest, values[1]);
    }
    if (total->are_apart)
        mode_split_add_thread_apart(step, &thread->last, both, guest);
    else
        mode_split_add_thread(step, &thread->last, both, guest,
                              events->breaks_when_multiplexed && total->members == 2);
    return true;
}

static size_t count_sharers(const struct host_events *events)
{
    size_t sharers = 0;
    VEC_EACH(total, &events->totals)
        sharers +=
            (total->event->encoding.hardware && !total->failure && !total->is_left_out) + total->are_apart;
    return MAX(sharers, 1);
}

static enum event_status read_total(const struct host_events *events, struct event_total *total)
{
    bool whole = total->is_attached && !total->has_gap, is_baseline = !total->has_been_read;
    total->has_been_read = true;
    total->has_gap = !total->is_attached;
    if (total->failure)
        return perf_status_of_errno(total->failure);
    if (total->is_left_out)
        return EVENT_NOT_COUNTED;
    struct mode_split step = {0};

    VEC_EACH(thread, &total->threads)
        whole &= read_thread(events, total, thread, &step);
    if (mode_split_add_step(&total->counted, &step, count_sharers(events)))
        return whole ? EVENT_COUNTED : EVENT_NOT_COUNTED;
    /* Before the run, the guest's probe of its vPMU takes all the counters for a moment. */
    if (is_baseline)
        return EVENT_NOT_COUNTED;
    notices_say_once(events->notices,
                     "host events are not counted while other events hold the counters%s. Each host event "
                     "needs two counters, and a guest's events have priority, so count fewer events in the "
                     "guest (-e), on the host (--host-events) or in another profiler",
                     events->breaks_when_multiplexed
                         ? " (before Linux 6.6, arm64 confuses guest and host mode in multiplexed events)"
                         : "");
    return EVENT_NOT_COUNTED;
}

static struct reading scaled_by(struct reading reading, enum event_status status, uint64_t factor)
{
    reading.status = status;
    reading.raw = MIN(reading.raw, QUANTITY_MAX / factor) * factor;
    reading.scaled = MIN(reading.scaled, QUANTITY_MAX / factor) * factor;
    return reading;
}

void host_events_read(struct host_events *events, struct host_reading *reading)
{
    reading->events.count = 0;
    VEC_EACH(total, &events->totals) {
        const struct host_event *spec = total->event;
        enum event_status status = read_total(events, total);
        uint64_t factor = event_unit_factor(&spec->encoding.unit);
        struct host_event_reading row = {
            .guest = scaled_by(total->counted.guest, status, factor),
            .host = scaled_by(total->counted.host, status, factor),
            .is_default = spec->is_default,
            .pmu_miscounts = events->counters->miscounts,
            .is_unsplit = is_unsplit(events, total),
        };
        TEXT_COPY(row.name, spec->name);
        if (row.is_unsplit) {
            row.both = row.host;
            row.guest = row.host = (struct reading){.status = EVENT_NOT_SUPPORTED};
        } else if (total->members == 1) {
            row.guest.status = spec->encoding.hardware ? EVENT_NOT_COUNTED : EVENT_NOT_SUPPORTED;
        }
        VEC_PUSH(&reading->events, row);
    }
}
