#include "model/metric_sets.h"

#include <strings.h>

static const struct metric_set sets[] = {
    {"ipc", {"cycles,instructions"}},
    {"branches", {"branches,branch-misses"}},
    {"cache", {"cache-references,cache-misses", "L1-dcache-loads,L1-dcache-load-misses"}},
    /* Vendors disagree on what a TLB load is, so misses are set against instructions. */
    {"tlb", {"instructions,dTLB-load-misses,iTLB-load-misses"}},
    {"topdown", {EVENT_TOPDOWN}},
};

const struct metric_set *metric_set_at(size_t index)
{
    return index < ARRAY_COUNT(sets) ? &sets[index] : NULL;
}

static int refuse_set(const char *name, size_t length, struct error *error)
{
    char known[128] = "";
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++)
        TEXT_APPEND(known, "%s%s", i ? ", " : "", sets[i].name);
    return error_set(error, "there is no set of metrics \"%.*s\"; the sets are %s", (int)MIN(length, 100),
                     name, known);
}

int metric_sets_parse(uint32_t *chosen, const char *list, struct error *error)
{
    for (const char *next = list;; next++) {
        next += strspn(next, " ");
        size_t length = strcspn(next, ", "), index = 0;
        while (index < ARRAY_COUNT(sets) &&
               (strlen(sets[index].name) != length || strncasecmp(next, sets[index].name, length) != 0))
            index++;
        const char *end = next + length + strspn(next + length, " ");
        if (index == ARRAY_COUNT(sets) || (*end && *end != ','))
            return refuse_set(next, strcspn(next, ","), error);
        *chosen |= 1U << index;
        if (!*(next = end))
            return 0;
    }
}

static void join_group(event_spec_vec *events, struct event_spec *event, uint32_t group)
{
    uint32_t former = event->group;
    event->group = group;
    VEC_EACH(other, events)
        if (former && other->group == former)
            other->group = group;
}

static int add_group(event_spec_vec *events, const char *list, struct error *error)
{
    uint32_t group = WATCH_EVENTS_MAX; /* above those that event_specs_parse gives out */
    VEC_EACH(event, events)
        group = MAX(group, event->group);
    group++;
    char names[EVENT_NAME_SIZE];
    TEXT_COPY(names, list);
    for (char *rest = names, *name; (name = strsep(&rest, ","));) {
        if (!event_specs_find(events, name) && event_specs_parse(events, name, error) < 0)
            return -1;
        join_group(events, event_specs_find(events, name), group);
    }
    return 0;
}

int metric_sets_add_events(struct watch *watch, struct error *error)
{
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++)
        for (const char *const *group = sets[i].groups; watch->metric_sets & 1U << i && *group; group++)
            if (add_group(&watch->events, *group, error) < 0)
                return error_prefix(error, "the set \"%s\"", sets[i].name);
    return 0;
}

bool metric_set_has(const struct metric_set *set, const char *event)
{
    for (const char *const *group = set->groups; *group; group++) {
        char names[EVENT_NAME_SIZE];
        TEXT_COPY(names, *group);
        for (char *rest = names, *name; (name = strsep(&rest, ","));)
            if (text_equal(name, event) || event_name_matches(name, event))
                return true;
    }
    return false;
}
