/* Finds what a selector that matches nothing may have meant. */
#include "tasks/membership.h"

enum {
    NEAREST_MAX = 3
};

struct nearest_names {
    const char *typed;
    struct text_nearest best[NEAREST_MAX + 1]; /* the nearest first */
    size_t count;
};

/* A name that contains what was typed is nearer than any other. */
static void offer(void *context, const char *name)
{
    struct nearest_names *names = context;
    struct text_nearest candidate = {.typed = names->typed};
    /* A pod may have been typed without its namespace. */
    const char *slash = name[0] != '/' && !strchr(names->typed, '/') ? strchr(name, '/') : NULL;
    text_nearest_offer(&candidate, slash ? slash + 1 : name);
    text_abridge(candidate.best, sizeof candidate.best, name);
    bool contains = strcasestr(name, names->typed) != NULL;
    if (!contains && candidate.distance > MAX(strlen(names->typed), strlen(slash ? slash : name)) / 2)
        return;
    candidate.distance += contains ? 0 : sizeof candidate.best;
    for (size_t i = 0; i < names->count; i++)
        if (text_equal(names->best[i].best, candidate.best))
            return;
    size_t place = names->count;
    for (; place > 0 && names->best[place - 1].distance > candidate.distance; place--)
        names->best[place] = names->best[place - 1];
    names->best[place] = candidate;
    names->count = MIN(names->count + 1, (size_t)NEAREST_MAX);
}

void selection_nearest(const struct selection *selection, size_t target, char *text, size_t size)
{
    const struct target_state *state = &selection->targets.items[target];
    struct nearest_names names = {.typed = state->matcher.argument};
    size_t cursor = 0;
    if (state->cgroup)
        cgroup_offer_names(state->cgroup, offer, &names);
    for (struct map_entry *entry; state->info.kind == TARGET_NAME &&
                                  (entry = map_next(tracker_processes(selection->tracker), &cursor));)
        offer(&names, process_name(entry->value));
    text[0] = '\0';
    for (size_t i = 0; i < names.count; i++)
        text_append(text, size, "%s%s", i ? ", " : "", names.best[i].best);
}
