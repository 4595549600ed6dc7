#include "count/target/shared_plan.h"

#include <strings.h>

#include "count/target/counter_turns.h"

/* The BPF program counts these itself. */
static bool has_native_word(const struct perf_event_attr *attr, size_t *word)
{
    bool is_switch = attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES;
    /* A switch is counted in kernel mode, so `context-switches:u` takes a counter that stays at 0. */
    *word = is_switch ? SHARED_SWITCHES : SHARED_CPU_NS;
    return (is_switch && !attr->exclude_kernel) || perf_attr_is_clock(attr);
}

/*
 * The scheduler's events happen after the CPU has changed accounts, or are counted for the task that they
 * concern and not for the one that runs.
 */
static bool can_be_shared(const struct perf_event_attr *attr, const char *name)
{
    if (attr->type == PERF_TYPE_TRACEPOINT)
        return strncasecmp(name, "sched", strlen("sched")) != 0;
    return attr->type != PERF_TYPE_SOFTWARE || attr->config != PERF_COUNT_SW_CGROUP_SWITCHES;
}

static int find_needs(struct shared_plan *shared, const struct watch *watch, const struct event_plan *plan,
                      struct error *error)
{
    struct sharing_needs *needs = &shared->needs;
    needs->rows = watch->per_process || watch->per_thread;
    needs->budget = (uint32_t)(((uint64_t)watch->overhead_ppm * SHARED_BUDGET_UNIT + 999999) / 1000000);
    VEC_EACH(selector, &watch->selectors)
        needs->command_lines |= selector->kind == TARGET_MATCH;
    for (size_t i = 0; i < plan->events.count; i++) {
        const struct plan_event *event = &plan->events.items[i];
        size_t word;
        if (event->status != EVENT_COUNTED || has_native_word(&event->encoding.attrs[0], &word))
            continue;
        if (!can_be_shared(&event->encoding.attrs[0], watch->events.items[i].name))
            return error_set(error, "%.100s cannot be counted with shared counters",
                             watch->events.items[i].name);
        ++*(event->encoding.hardware ? &needs->hardware_events : &needs->software_events);
    }
    return plan->groups.count > 0 ? 0 : error_set(error, "no event can be opened");
}

static int take_group(struct shared_plan *shared, const struct event_plan *plan,
                      const struct plan_group *group, struct error *error)
{
    const struct perf_encoding *encodings[PERF_GROUP_MAX] = {0};
    size_t indices[PERF_GROUP_MAX], words[PERF_GROUP_MAX], count = 0;
    for (size_t i = 0; i < group->count; i++) {
        encodings[count] = plan_encoding(plan, group, i);
        indices[count] = group->events[i];
        if (has_native_word(&encodings[count]->attrs[0], &words[0]))
            shared->words[group->events[i]] = words[0];
        else
            count++;
    }
    if (sharing_take_counters(shared->sharing, encodings, count, words, error) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        shared->words[indices[i]] = words[i];
    return 0;
}

int shared_plan_init(struct shared_plan *shared, uv_loop_t *loop, const struct watch *watch,
                     struct event_plan *plan, struct loader *loader, struct error *error)
{
    *shared = (struct shared_plan){0};
    if (find_needs(shared, watch, plan, error) < 0 ||
        !(shared->sharing = sharing_join(loop, &shared->needs, loader, error)))
        return -1;
    int wanted = 0;
    VEC_EACH(event, &plan->events)
        wanted += event->status == EVENT_COUNTED && event->encoding.hardware &&
                  !sharing_has_counter(shared->sharing, &event->encoding);
    counter_turns_arrange(plan, wanted, true);
    VEC_EACH(group, &plan->groups) {
        if (take_group(shared, plan, group, error) < 0) {
            shared_plan_deinit(shared);
            return -1;
        }
    }
    return 0;
}

struct loader *shared_plan_prepare(uv_loop_t *loop, const struct watch *watch, const struct event_plan *plan,
                                   void (*done)(void *context), void *context)
{
    struct shared_plan trial = {0};
    return find_needs(&trial, watch, plan, NULL) < 0 ? NULL
                                                     : sharing_prepare(loop, &trial.needs, done, context);
}

void shared_plan_deinit(struct shared_plan *shared)
{
    if (!shared->sharing)
        return;
    for (size_t i = 0; i < ARRAY_COUNT(shared->words); i++)
        if (shared->words[i] >= SHARED_COUNTERS)
            sharing_release_counter(shared->sharing, shared->words[i]);
    sharing_leave(shared->sharing, &shared->needs);
    shared->sharing = NULL;
}

void shared_plan_fold(const struct shared_plan *shared, const struct event_plan *plan,
                      const struct tally *tally, uint64_t clock_ns, struct event_counts *counts)
{
    counts->cpu_ns = quantity_add(counts->cpu_ns, clock_ns);
    for (size_t i = 0; i < plan->events.count; i++) {
        size_t word = shared->words[i];
        if (plan->events.items[i].status != EVENT_COUNTED)
            continue;
        if (plan->events.items[i].encoding.hardware)
            tally_fold_hardware(tally, word, &counts->events.items[i]);
        else
            tally_fold_exact(tally, word == SHARED_CPU_NS ? clock_ns : tally->words[word],
                             &counts->events.items[i]);
    }
}
