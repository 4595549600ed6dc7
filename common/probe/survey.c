#include "probe/survey.h"

#include <fnmatch.h>
#include <strings.h>

#include "base/clock.h"
#include "base/scope.h"
#include "diagnose/outcome.h"
#include "perf/catalog.h"
#include "perf/counter.h"
#include "probe/probe.h"

#define TRY_FOR_NS NS_PER_SECOND

enum {
    /* Closing a tracepoint waits for every CPU, which takes tens of milliseconds. */
    TRACEPOINTS_TRIED_MAX = 8,
};

struct survey {
    const char *pattern;
    struct event_list *list;
    size_t tracepoints;
};

static bool is_selected(const char *pattern, const char *name, const char *kind)
{
    if (strpbrk(pattern, "*?["))
        return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
    return strcasestr(name, pattern) || strcasecmp(kind, pattern) == 0;
}

static void add_event(void *context, const char *name, const char *kind, const char *description)
{
    struct survey *survey = context;
    struct listed_event event = {0};
    if (!is_selected(survey->pattern, name, kind) || !TEXT_CLEAN(event.name, name))
        return;
    TEXT_COPY(event.kind, kind);
    TEXT_CLEAN(event.description, description);
    survey->tracepoints += text_equal(kind, "tracepoint");
    VEC_PUSH(&survey->list->events, event);
}

/* The probe counts user mode only, which takes fewer privileges than the event as it is listed. */
static enum event_status try_opening(const struct perf_encoding *encoding)
{
    struct perf_event_attr attr = encoding->attrs[0];
    attr.disabled = 1;
    attr.exclude_guest = encoding->hardware;
    attr.exclude_kernel |= perf_attr_is_clock(&attr);
    AUTO_CLOSE int fd = perf_open(&attr, 0, -1, -1, 0);
    return fd < 0 ? perf_status_of_errno(errno) : EVENT_COUNTED;
}

static enum event_status try_event(const struct machine_facts *machine, bool is_crowded,
                                   struct listed_event *event)
{
    struct perf_encoding encoding;
    struct error error;
    if (machine->software == OPEN_SIGSYS)
        return EVENT_DENIED;
    if (perf_encode(event->name, &encoding, &error) < 0)
        return error.code == EACCES ? EVENT_DENIED : EVENT_NOT_SUPPORTED;
    event->is_model_specific = encoding.model_specific;
    enum event_status status = try_opening(&encoding);
    if (!encoding.hardware || (status != EVENT_COUNTED && status != EVENT_DENIED))
        return status;
    struct event_facts facts;
    probe_one_event(event->name, is_crowded, &facts);
    if (outcome_alone(&facts) == OUTCOME_MISSING)
        return EVENT_NOT_SUPPORTED;
    if (status == EVENT_DENIED)
        return status;
    return outcome_discredited_by(machine, &facts) ? EVENT_SUSPECT : outcome_status(outcome_alone(&facts));
}

int survey_events(const char *pattern, bool is_crowded, struct event_list *list, struct error *error)
{
    uint64_t deadline_ns = clock_monotonic_ns() + TRY_FOR_NS;
    AUTO_FREE struct machine_facts *machine = NEW(struct machine_facts);
    AUTO_FREE struct probe_request *nothing_more = NEW(struct probe_request);
    if (probe_machine(nothing_more, is_crowded, machine, error) < 0)
        return -1;
    struct survey survey = {.pattern = pattern, .list = list};
    const struct perf_machine here = perf_this_machine();
    perf_catalog_list(&here, add_event, &survey);
    VEC_EACH(event, &list->events) {
        bool is_one_of_many =
            text_equal(event->kind, "tracepoint") && survey.tracepoints > TRACEPOINTS_TRIED_MAX;
        event->was_tried = !is_one_of_many && clock_monotonic_ns() < deadline_ns;
        if (event->was_tried)
            event->status = try_event(machine, is_crowded, event);
    }
    return 0;
}
