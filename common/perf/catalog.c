#include "perf/catalog.h"

#include "perf/encoding_error.h"
#include "perf/libpfm.h"
#include "perf/pmu.h"
#include "perf/topdown.h"
#include "perf/tracefs.h"

struct catalog_reader {
    perf_catalog_fn *found;
    void *context;
};

static const char *kind_of_generic(const struct generic_event *event)
{
    if (event->tool)
        return "tool";
    return event->type == PERF_TYPE_HW_CACHE  ? "cache"
           : generic_event_is_hardware(event) ? "hardware"
                                              : "software";
}

static void list_alias(void *context, const char *pmu, const char *alias, const char *terms)
{
    const struct catalog_reader *reader = context;
    char name[EVENT_NAME_SIZE];
    if (TEXT_FORMAT(name, "%s/%s/", pmu, alias))
        reader->found(reader->context, name, "pmu", terms);
}

static void list_vendor_event(void *context, const char *name, const char *description)
{
    const struct catalog_reader *reader = context;
    reader->found(reader->context, name, "vendor", description);
}

void perf_catalog_list(const struct perf_machine *machine, perf_catalog_fn *found, void *context)
{
    struct catalog_reader reader = {found, context};
    const struct generic_event *generic;
    for (size_t i = 0; (generic = generic_event_at(i)); i++)
        found(context, generic->name, kind_of_generic(generic), generic->description);
    perf_pmu_list_aliases(machine->devices, list_alias, &reader);
    for (const struct topdown_event *event = perf_topdown_events(machine->cpu); event->name; event++)
        found(context, event->name, "vendor", event->description);
    perf_libpfm_list(list_vendor_event, &reader);
    byte_vec text = {0};
    if (perf_tracepoint_list(&text, NULL) == 0)
        for (char *rest = (char *)text.items, *line; (line = strsep(&rest, "\n")) && *line;)
            found(context, line, "tracepoint", "");
    VEC_FREE(&text);
}

static void add_match(event_spec_vec *matches, const struct event_spec *pattern, const char *base,
                      const char *modifiers)
{
    struct event_spec match = {.group = pattern->group};
    if (TEXT_FORMAT(match.name, "%s%s", base, modifiers) && event_name_matches(pattern->name, match.name))
        VEC_PUSH(matches, match);
}

static void match_topdown(const struct perf_machine *machine, const struct event_spec *pattern,
                          const char *modifiers, event_spec_vec *matches)
{
    /* The kernel has these for Intel's CPUs from Sandy Bridge to Cascade Lake. */
    static const char *const aliases[] = {"topdown-total-slots", "topdown-slots-retired",
                                          "topdown-fetch-bubbles", "topdown-slots-issued",
                                          "topdown-recovery-bubbles"};
    for (size_t i = 0; i < ARRAY_COUNT(aliases); i++)
        if (perf_pmu_find_alias(machine->devices, aliases[i], &(struct perf_encoding){0}))
            add_match(matches, pattern, aliases[i], modifiers);
    if (matches->count == ARRAY_COUNT(aliases))
        return;
    matches->count = 0;
    for (const struct topdown_event *event = perf_topdown_events(machine->cpu); event->name; event++)
        add_match(matches, pattern, event->name, modifiers);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct event_spec *)left)->name, ((const struct event_spec *)right)->name);
}

static int find_matches(const struct perf_machine *machine, const struct event_spec *pattern,
                        event_spec_vec *matches, struct error *error)
{
    struct event_name name;
    if (event_name_split(pattern->name, &name, error) < 0)
        return -1;
    if (text_equal(name.base, EVENT_TOPDOWN)) {
        match_topdown(machine, pattern, name.modifiers, matches);
        return 0;
    }
    byte_vec text = {0};
    int result = perf_tracepoint_list(&text, error);
    for (char *rest = (char *)text.items, *line; result == 0 && (line = strsep(&rest, "\n")) && *line;)
        add_match(matches, pattern, line, name.modifiers);
    VEC_FREE(&text);
    VEC_SORT(matches, compare_names);
    return result;
}

/* Returns how many events are in the pattern's place now, or -1 if it stays. */
static int expand_at(const struct perf_machine *machine, event_spec_vec *events, size_t index)
{
    event_spec_vec matches = {0}, expanded = {0};
    find_matches(machine, &events->items[index], &matches, NULL);
    for (size_t i = 0; i < events->count; i++) {
        if (i != index)
            VEC_PUSH(&expanded, events->items[i]);
        for (size_t j = 0; i == index && j < matches.count && expanded.count <= WATCH_EVENTS_MAX; j++)
            if (!event_specs_find(events, matches.items[j].name) &&
                !event_specs_find(&expanded, matches.items[j].name))
                VEC_PUSH(&expanded, matches.items[j]);
    }
    bool fits = matches.count > 0 && expanded.count <= WATCH_EVENTS_MAX;
    int added = (int)(expanded.count + 1 - events->count);
    VEC_FREE(&matches);
    if (!fits) {
        VEC_FREE(&expanded);
        return -1;
    }
    VEC_FREE(events);
    *events = expanded;
    return added;
}

bool perf_expand_patterns(const struct perf_machine *machine, event_spec_vec *events)
{
    bool changed = false;
    for (size_t i = 0; i < events->count;) {
        int added = event_name_is_pattern(events->items[i].name) ? expand_at(machine, events, i) : -1;
        changed |= added >= 0;
        i += added < 0 ? 1 : (size_t)added;
    }
    return changed;
}

int perf_explain_pattern(const struct perf_machine *machine, const char *pattern, struct error *error)
{
    struct event_spec spec = {0};
    event_spec_vec matches = {0};
    TEXT_COPY(spec.name, pattern);
    int result = find_matches(machine, &spec, &matches, error);
    size_t count = matches.count;
    VEC_FREE(&matches);
    if (result < 0)
        return with_code(error, error->code == EACCES || error->code == EPERM ? EACCES : ENOENT);
    if (count > WATCH_EVENTS_MAX)
        return unknown(error, "it matches %zu events, and at most %d can be counted; narrow it", count,
                       WATCH_EVENTS_MAX);
    if (count > 0)
        return unknown(error,
                       "it stands for %zu event%s, and there is no room for that here: -e takes %d in all, "
                       "and other flags take no pattern",
                       count, count == 1 ? "" : "s", WATCH_EVENTS_MAX);
    if (text_after(pattern, EVENT_TOPDOWN))
        return unknown(error,
                       "no top-down events are known for this CPU; they are for Intel from Sandy Bridge "
                       "to Granite Rapids, and AMD Zen 4 and 5");
    return unknown(error, "it matches no tracepoint");
}
