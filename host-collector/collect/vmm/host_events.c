#include "collect/vmm/host_events.h"

#include <sys/utsname.h>

#include "base/backoff.h"
#include "base/map.h"
#include "base/text.h"
#include "collect/vmm/mode_split.h"
#include "privsep/host_events_reply.h"

struct host_events {
    struct broker *broker;
    const struct broker_plan *plan;
    struct notices *notices;
    bool breaks_when_multiplexed; /* see mode_split_breaks_when_multiplexed */
    bool is_starting, has_started;
    struct backoff retry;
    struct host_events_reply head;
    VEC(struct host_event_groups) events; /* in the order of the plan's */
    byte_vec rows;
    struct map rows_by_pid;
};

struct event_total {
    bool has_been_read;
    bool had_row; /* at the last read. Otherwise the next one only serves as a baseline */
    struct mode_split counted;
    struct mode_split_last last;
};

struct host_events *host_events_create(struct broker *broker, struct notices *notices)
{
    struct host_events *events = NEW(struct host_events);
    *events = (struct host_events){.broker = broker, .plan = broker_get_plan(broker), .notices = notices};
    struct utsname system;
    events->breaks_when_multiplexed =
        uname(&system) == 0 && mode_split_breaks_when_multiplexed(system.machine, system.release);
    while (events->events.count < events->plan->host_events.count)
        VEC_ADD(&events->events)->failure = EAGAIN;
    return events;
}

void host_events_destroy(struct host_events *events)
{
    broker_forget(events->broker, events);
    host_events_take(events, NULL);
    VEC_FREE(&events->events);
    free(events);
}

static const struct host_event *spec_of(const struct host_events *events,
                                        const struct host_event_groups *event)
{
    return &events->plan->host_events.items[event - events->events.items];
}

static bool is_counted(const struct host_event_groups *event)
{
    return !event->failure && !event->is_stopped;
}

/* Its one counter then counts both modes. */
static bool is_unsplit(const struct host_events *events, const struct host_event_groups *event)
{
    return events->head.counters.mixes_modes && spec_of(events, event)->encoding.hardware;
}

static bool is_mediated(const struct host_events *events, const struct host_event_groups *event)
{
    return event->counters == 1 && spec_of(events, event)->encoding.hardware && !is_unsplit(events, event);
}

static const char *explain(int failure)
{
    if (perf_status_of_errno(failure) == EVENT_DENIED)
        return "counting a VMM requires root, or CAP_PERFMON and CAP_BPF (on Debian and Ubuntu, "
               "CAP_SYS_ADMIN)";
    if (failure == EMFILE)
        return "out of file descriptors; raise ulimit -Hn, or use --host-events none";
    return failure == ENOENT ? "this host has no PMU that counts them" : perf_explain_errno(failure);
}

/* One notice for each cause, naming all the events that it holds for. `why` is NULL, or the cause for all. */
static void report_failures(const struct host_events *events, const char *why)
{
    VEC_EACH(event, &events->events) {
        if (!event->failure && is_unsplit(events, event))
            notices_say_once(events->notices,
                             "host events are the sum of guest mode and host mode: this host's PMU "
                             "cannot tell them apart, as when an AMD host is itself a VM");
        else if (!event->failure && is_mediated(events, event))
            notices_say_once(events->notices,
                             "host events are counted in host mode only: with KVM's mediated vPMU "
                             "on, counting guest mode would stop new VMs from starting");
        if (!event->failure)
            continue;
        char names[512] = "";
        VEC_EACH(other, &events->events)
            if (other->failure == event->failure)
                TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", spec_of(events, other)->name);
        notices_say_once(events->notices, "host events are not counted (%s)%s: %s", names,
                         errno_is_transient(event->failure) ? " for now, and will be tried again" : "",
                         why ? why : explain(event->failure));
    }
}

static void on_started(void *context, struct broker_message *reply, const struct error *failure)
{
    struct host_events *events = context;
    events->is_starting = false;
    events->has_started = reply || !errno_is_transient(failure->code);
    if (reply) {
        memcpy(&events->head, reply->data.items, sizeof events->head);
        memcpy(events->events.items, reply->data.items + sizeof events->head,
               events->events.count * sizeof *events->events.items);
        report_failures(events, NULL);
        return;
    }
    backoff_note_failure(&events->retry);
    VEC_EACH(event, &events->events)
        event->failure = failure->code ? failure->code : EOPNOTSUPP;
    char why[sizeof failure->text + 32];
    TEXT_FORMAT(why, "that takes BPF: %s", failure->text);
    bool is_plain = errno_is_transient(failure->code) || perf_status_of_errno(failure->code) == EVENT_DENIED;
    report_failures(events, is_plain ? NULL : why);
}

void host_events_start(struct host_events *events)
{
    if (!events->events.count || events->has_started || events->is_starting ||
        backoff_is_waiting(&events->retry))
        return;
    events->is_starting = true;
    broker_send(events->broker, (struct broker_request){.kind = REQUEST_START_HOST_EVENTS}, on_started,
                events);
}

bool host_events_are_counted(const struct host_events *events)
{
    VEC_EACH(event, &events->events)
        if (is_counted(event))
            return true;
    return false;
}

bool host_events_await_survey(const struct host_events *events, const struct host_survey *survey)
{
    return events->events.count && !survey->head.counts_events &&
           (!events->has_started || host_events_are_counted(events));
}

void host_events_leave_counters(struct host_events *events, size_t for_guest)
{
    /* The agent tests one more counter for a moment at each reading. Elsewhere that only costs a moment. */
    int left = events->head.counters.free - (int)for_guest - (for_guest && events->breaks_when_multiplexed);
    char names[512] = "";
    VEC_EACH(event, &events->events) {
        /* With the mediated vPMU, a guest does not share counters with the host's events. */
        if (!spec_of(events, event)->is_default || !is_counted(event) || is_mediated(events, event) ||
            events->head.counters.free < 0)
            continue;
        left -= (int)event->counters;
        if (left >= 0)
            continue;
        event->is_stopped = true;
        const struct broker_request stop = {REQUEST_STOP_HOST_EVENT,
                                            .index = (uint32_t)(event - events->events.items)};
        broker_send(events->broker, stop, NULL, NULL);
        TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", spec_of(events, event)->name);
    }
    if (names[0])
        notices_say_once(
            events->notices,
            "the host does not count %s: it has %d free counters, and the guest's events come first. "
            "With --host-events, events take turns instead",
            names, events->head.counters.free);
}

void host_events_take(struct host_events *events, byte_vec *rows)
{
    VEC_FREE(&events->rows);
    map_deinit(&events->rows_by_pid);
    if (!rows)
        return;
    events->rows = *rows;
    *rows = (byte_vec){0};
    size_t size = sizeof(struct host_events_row) + events->head.groups * sizeof(struct group_total);
    for (size_t at = 0; at + size <= events->rows.count; at += size) {
        struct host_events_row *row = (void *)(events->rows.items + at);
        map_put(&events->rows_by_pid, row->pid << 40 ^ row->start_ticks, row);
    }
}

/* The totals of each group for that VMM, or NULL. */
static const struct group_total *find_totals(const struct host_events *events, const struct host_vmm *vmm)
{
    const struct host_events_row *row =
        map_get(&events->rows_by_pid, (uint64_t)vmm->pid << 40 ^ vmm->start_ticks);
    return row ? (const void *)(row + 1) : NULL;
}

void vm_events_deinit(struct vm_events *vm)
{
    VEC_FREE(&vm->totals);
}

static struct perf_value value_of(const struct group_total *group, size_t member)
{
    return (struct perf_value){group->values[member], group->run_ns,
                               quantity_rise(group->missed_ns, group->run_ns)};
}

static size_t count_sharers(const struct host_events *events)
{
    size_t sharers = 0;
    VEC_EACH(event, &events->events)
        sharers += spec_of(events, event)->encoding.hardware && is_counted(event) ? event->groups : 0;
    return MAX(sharers, 1);
}

static enum event_status read_total(const struct host_events *events, const struct host_event_groups *event,
                                    const struct group_total *groups, struct event_total *total)
{
    bool is_baseline = !total->has_been_read, is_whole = is_baseline || total->had_row;
    total->has_been_read = true;
    total->had_row = groups && is_counted(event);
    if (!total->had_row)
        return event->failure && !errno_is_transient(event->failure) ? perf_status_of_errno(event->failure)
                                                                     : EVENT_NOT_COUNTED;
    groups += event->first;
    struct mode_split step = {0};
    if (event->groups == 2)
        mode_split_add_apart(&step, &total->last, value_of(&groups[0], 0), value_of(&groups[1], 0));
    else
        mode_split_add(&step, &total->last, value_of(groups, 0), value_of(groups, 1),
                       events->breaks_when_multiplexed && event->counters == 2);
    /* Before the run, the guest's probe of its vPMU takes all the counters for a moment. */
    if (is_baseline)
        return EVENT_COUNTED;
    if (!mode_split_add_step(&total->counted, &step, count_sharers(events)))
        notices_say_once(
            events->notices,
            "host events are not counted while other events hold the counters%s. Each host event "
            "needs two counters, and a guest's events have priority, so count fewer events in the "
            "guest (-e), on the host (--host-events) or in another profiler",
            events->breaks_when_multiplexed
                ? " (before Linux 6.6, arm64 confuses guest and host mode in multiplexed events)"
                : "");
    return is_whole ? EVENT_COUNTED : EVENT_NOT_COUNTED;
}

static struct reading scaled_by(struct reading reading, enum event_status status, uint64_t factor)
{
    reading.status = status;
    reading.raw = MIN(reading.raw, QUANTITY_MAX / factor) * factor;
    reading.scaled = MIN(reading.scaled, QUANTITY_MAX / factor) * factor;
    return reading;
}

void vm_events_read(struct vm_events *vm, const struct host_events *events, const struct host_vmm *vmm,
                    struct host_reading *reading)
{
    const struct group_total *groups = find_totals(events, vmm);
    reading->events.count = 0;
    VEC_EACH(event, &events->events) {
        if (vm->totals.count == reading->events.count)
            (void)VEC_ADD(&vm->totals);
        struct event_total *total = &vm->totals.items[reading->events.count];
        const struct host_event *spec = spec_of(events, event);
        enum event_status status = read_total(events, event, groups, total);
        uint64_t factor = event_unit_factor(&spec->encoding.unit);
        struct host_event_reading row = {
            .guest = scaled_by(total->counted.guest, status, factor),
            .host = scaled_by(total->counted.host, status, factor),
            .is_default = spec->is_default,
            .pmu_miscounts = events->head.counters.miscounts,
            .is_unsplit = is_unsplit(events, event),
        };
        TEXT_COPY(row.name, spec->name);
        if (row.is_unsplit) {
            row.both = row.host;
            row.guest = row.host = (struct reading){.status = EVENT_NOT_SUPPORTED};
        } else if (event->counters == 1 && !event->failure) {
            row.guest.status = spec->encoding.hardware ? EVENT_NOT_COUNTED : EVENT_NOT_SUPPORTED;
        }
        VEC_PUSH(&reading->events, row);
    }
}
