#include "collect/vmm/host_events.h"

#include <errno.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "collect/vmm/mode_split.h"

enum {
    ATTACH_ATTEMPTS = 4,
    READ_ATTEMPTS = 16,
};

struct thread_counter {
    struct host_counter counter;
    struct mode_split_last last;
};

struct event_total {
    int failure; /* the errno value for which it is not counted, or 0 */
    bool host_only;
    struct mode_split counted;
    VEC(struct thread_counter) threads; /* ended ones too: their counters carry the threads that they made */
};

struct host_events {
    const struct host_vmm *vmm;
    struct notices *notices;
    bool attached;
    bool breaks_when_multiplexed;   /* see mode_split_breaks_when_multiplexed */
    VEC(struct event_total) totals; /* in the order of the service's events */
    int_vec opened;                 /* the threads that have counters of their own */
};

struct host_events *host_events_create(const struct host_vmm *vmm, struct notices *notices)
{
    struct host_events *events = NEW(struct host_events);
    *events = (struct host_events){.vmm = vmm, .notices = notices};
    struct utsname system;
    events->breaks_when_multiplexed =
        uname(&system) == 0 && mode_split_breaks_when_multiplexed(system.machine, system.release);
    for (size_t i = 0; i < vmm->service->events.count; i++)
        VEC_PUSH(&events->totals, (struct event_total){0});
    return events;
}

static void close_total(struct event_total *total)
{
    VEC_EACH(thread, &total->threads) {
        VEC_EACH(fd, &thread->counter.fds)
            close(*fd);
        VEC_FREE(&thread->counter.fds);
    }
    VEC_FREE(&total->threads);
}

static void close_all(struct host_events *events)
{
    VEC_EACH(total, &events->totals)
        close_total(total);
    VEC_FREE(&events->opened);
}

void host_events_destroy(struct host_events *events)
{
    if (!events)
        return;
    close_all(events);
    VEC_FREE(&events->totals);
    free(events);
}

static bool is_opened(const struct host_events *events, pid_t tid)
{
    VEC_EACH(opened, &events->opened) {
        if (*opened == tid)
            return true;
    }
    return false;
}

/* An event that misses one thread would be a wrong total, so it is then not counted at all. */
static void open_thread(struct host_events *events, pid_t tid)
{
    VEC_PUSH(&events->opened, tid);
    for (size_t i = 0; i < events->totals.count; i++) {
        struct event_total *total = &events->totals.items[i];
        struct thread_counter thread = {0};
        struct error error;
        if (total->failure)
            continue;
        if (host_vmm_open_counter(events->vmm, tid, i, &thread.counter, &error) == 0) {
            total->host_only |= thread.counter.members == 1;
            VEC_PUSH(&total->threads, thread);
        } else if (error.code != ESRCH) {
            total->failure = error.code;
            close_total(total);
        }
    }
}

static bool counts_anything(const struct host_events *events)
{
    VEC_EACH(total, &events->totals) {
        if (total->threads.count)
            return true;
    }
    return false;
}

static bool has_new_thread(const struct host_events *events, const struct host_survey *survey)
{
    VEC_EACH(thread, &survey->threads) {
        if (thread->role != THREAD_VHOST_WORKER && !is_opened(events, thread->tid))
            return true;
    }
    return false;
}

/* A thread made meanwhile may have inherited counters or not, and to open it could count it twice: start
 * again. */
static void attach(struct host_events *events, const struct host_survey *first)
{
    struct host_survey later = {0};
    const struct host_survey *survey = first;
    for (int attempt = 1;; attempt++) {
        VEC_EACH(thread, &survey->threads)
            open_thread(events, thread->tid);
        host_survey_deinit(&later);
        survey = &later;
        if (!counts_anything(events) || host_vmm_survey(events->vmm, &later, NULL) < 0 ||
            !has_new_thread(events, &later))
            break;
        if (attempt == ATTACH_ATTEMPTS) {
            notices_add(events->notices,
                        "host events of the VMM with pid %u may be low: it was making threads "
                        "while they were opened",
                        events->vmm->pid);
            break;
        }
        close_all(events);
    }
    host_survey_deinit(&later);
}

static const char *explain(int failure)
{
    if (perf_status_of_errno(failure) == EVENT_DENIED)
        return "counting a VMM takes root, or CAP_PERFMON (on Debian and Ubuntu, CAP_SYS_ADMIN)";
    if (failure == EMFILE)
        return "out of file descriptors; raise ulimit -Hn, or use --host-events none";
    return failure == ENOENT ? "this host has no PMU that counts them" : perf_explain_errno(failure);
}

/* One notice for each cause, naming all the events that it holds for. */
static void tell_of_failures(const struct host_events *events)
{
    const struct host_event *specs = events->vmm->service->events.items;
    for (size_t i = 0; i < events->totals.count; i++) {
        const struct event_total *total = &events->totals.items[i];
        if (total->host_only && specs[i].encoding.hardware)
            notices_add(events->notices,
                        "host events are counted in host mode only: with KVM's mediated vPMU "
                        "on, counting guest mode would stop new VMs from starting");
        if (!total->failure)
            continue;
        char names[512] = "";
        for (size_t j = 0; j < events->totals.count; j++) {
            if (events->totals.items[j].failure == total->failure)
                TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", specs[j].name);
        }
        notices_add(events->notices, "host events are not counted (%s): %s", names, explain(total->failure));
    }
}

void host_events_follow(struct host_events *events, const struct host_survey *survey)
{
    if (!events->attached && events->totals.count)
        attach(events, survey);
    events->attached = true;
    /* The VMM's later threads inherit; a worker is the kernel's child. */
    VEC_EACH(thread, &survey->threads) {
        if (thread->role == THREAD_VHOST_WORKER && counts_anything(events) && !is_opened(events, thread->tid))
            open_thread(events, thread->tid);
    }
    tell_of_failures(events);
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

static bool read_thread(const struct host_events *events, struct thread_counter *thread,
                        struct mode_split *step)
{
    const struct host_counter *counter = &thread->counter;
    struct perf_value both = {0}, guest = {0};
    for (size_t leader = 0; leader < counter->fds.count; leader += counter->members) {
        struct perf_value values[2] = {0};
        if (!read_group(counter->fds.items[leader], values, counter->members))
            return false;
        both = perf_value_join(both, values[0]);
        guest = perf_value_join(guest, values[1]);
    }
    mode_split_add_thread(step, &thread->last, both, guest,
                          events->breaks_when_multiplexed && counter->members == 2);
    return true;
}

static size_t count_sharers(const struct host_events *events)
{
    size_t sharers = 0;
    for (size_t i = 0; i < events->totals.count; i++)
        sharers +=
            events->vmm->service->events.items[i].encoding.hardware && !events->totals.items[i].failure;
    return MAX(sharers, 1);
}

static enum event_status read_total(const struct host_events *events, struct event_total *total)
{
    if (total->failure)
        return perf_status_of_errno(total->failure);
    struct mode_split step = {0};
    bool whole = events->attached;
    VEC_EACH(thread, &total->threads)
        whole &= read_thread(events, thread, &step);
    if (mode_split_add_step(&total->counted, &step, count_sharers(events)))
        return whole ? EVENT_COUNTED : EVENT_NOT_COUNTED;
    notices_add(events->notices,
                "host events are not counted while other events hold the counters%s; each takes two, and a "
                "guest's go first, so count fewer there (-e), here (--host-events) or in another profiler",
                events->breaks_when_multiplexed
                    ? " (before Linux 6.6, arm64 mixes up the modes of events that take turns)"
                    : "");
    return EVENT_NOT_COUNTED;
}

void host_events_read(struct host_events *events, struct host_reading *reading)
{
    reading->events.count = 0;
    for (size_t i = 0; i < events->totals.count; i++) {
        const struct host_event *spec = &events->vmm->service->events.items[i];
        struct event_total *total = &events->totals.items[i];
        enum event_status status = read_total(events, total);

        struct host_event_reading row = {.guest = total->counted.guest, .host = total->counted.host};
        TEXT_COPY(row.name, spec->name);
        row.host.status = row.guest.status = status;
        if (total->host_only)
            row.guest.status = spec->encoding.hardware ? EVENT_NOT_COUNTED : EVENT_NOT_SUPPORTED;
        VEC_PUSH(&reading->events, row);
    }
}
