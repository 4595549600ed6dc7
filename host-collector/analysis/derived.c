#include "analysis/derived.h"

#include <math.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"

static const struct {
    const char *generic, *alias;
} aliases[] = {
    {"cycles", "cpu-cycles"},
    {"cycles", "PERF_COUNT_HW_CPU_CYCLES"},
    {"instructions", "PERF_COUNT_HW_INSTRUCTIONS"},
    {"branches", "branch-instructions"},
    {"branches", "PERF_COUNT_HW_BRANCH_INSTRUCTIONS"},
    {"branch-misses", "PERF_COUNT_HW_BRANCH_MISSES"},
    {"cache-references", "PERF_COUNT_HW_CACHE_REFERENCES"},
    {"cache-misses", "PERF_COUNT_HW_CACHE_MISSES"},
    {"task-clock", "PERF_COUNT_SW_TASK_CLOCK"},
    {"cpu-clock", "PERF_COUNT_SW_CPU_CLOCK"},
    {"context-switches", "cs"},
    {"context-switches", "PERF_COUNT_SW_CONTEXT_SWITCHES"},
    {"page-faults", "faults"},
    {"page-faults", "PERF_COUNT_SW_PAGE_FAULTS"},
};

static const struct derivation {
    const char *key, *label, *numerator, *denominator;
    double factor;
    bool is_share;
} rules[DERIVED_FIGURES_MAX] = {
    {"ipc", "insn per cycle", "instructions", "cycles", 1, false},
    {"cache_miss_rate", "of cache references", "cache-misses", "cache-references", 1, true},
    {"cache_mpki", "per 1,000 insn", "cache-misses", "instructions", 1000, false},
    {"branch_miss_rate", "of branches", "branch-misses", "branches", 1, true},
    {"branch_mpki", "per 1,000 insn", "branch-misses", "instructions", 1000, false},
    {"l1d_miss_rate", "of L1-dcache loads", "L1-dcache-load-misses", "L1-dcache-loads", 1, true},
    {"llc_miss_rate", "of LLC loads", "LLC-load-misses", "LLC-loads", 1, true},
    {"dtlb_miss_rate", "of dTLB loads", "dTLB-load-misses", "dTLB-loads", 1, true},
};

double derived_ratio(uint64_t part, uint64_t whole)
{
    return part == UNMEASURED || whole == UNMEASURED || whole == 0 ? NAN : (double)part / (double)whole;
}

double derived_per_second(uint64_t value, uint64_t span_ns)
{
    return derived_ratio(value, span_ns) * (double)NS_PER_SECOND;
}

static const char *modifiers_of(const char *name)
{
    return name + strcspn(name, ":");
}

static bool is_spelt(const char *name, const char *spelling)
{
    size_t length = (size_t)(modifiers_of(name) - name);
    return strncasecmp(name, spelling, length) == 0 && !spelling[length];
}

bool derived_event_is(const char *name, const char *generic)
{
    for (size_t i = 0; i < ARRAY_COUNT(aliases); i++)
        if (text_equal(aliases[i].generic, generic) && is_spelt(name, aliases[i].alias))
            return true;
    return is_spelt(name, generic);
}

bool derived_event_is_time(const char *name)
{
    return derived_event_is(name, "task-clock") || derived_event_is(name, "cpu-clock");
}

static bool is_believable(const struct event_count *event)
{
    return event->count.status == EVENT_COUNTED || event->count.status == EVENT_SCALED;
}

static bool apply_rule(const struct derivation *rule, const event_count_vec *events,
                       struct derived_figure *figure)
{
    VEC_EACH(above, events) {
        if (!is_believable(above) || !derived_event_is(above->name, rule->numerator))
            continue;
        VEC_EACH(below, events) {
            if (!is_believable(below) || below->count.value == 0 ||
                !derived_event_is(below->name, rule->denominator) ||
                !text_equal(modifiers_of(above->name), modifiers_of(below->name)))
                continue;
            *figure = (struct derived_figure){
                .key = rule->key,
                .label = rule->label,
                .is_share = rule->is_share,
                .event = above->name,
                .value = derived_ratio(above->count.value, below->count.value) * rule->factor,
                .estimate = above->count.status == EVENT_SCALED || below->count.status == EVENT_SCALED,
                .coverage = MIN(above->count.coverage, below->count.coverage),
            };
            return true;
        }
    }
    return false;
}

size_t derived_figures(const event_count_vec *events, struct derived_figure figures[DERIVED_FIGURES_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_COUNT(rules); i++)
        count += apply_rule(&rules[i], events, &figures[count]);
    return count;
}

bool derived_ipc(const event_count_vec *events, struct derived_figure *ipc)
{
    return apply_rule(&rules[0], events, ipc);
}

void derived_host_events(const struct host_snapshot *host, bool guest_mode, event_count_vec *events)
{
    VEC_EACH(event, &host->events) {
        struct event_count *side = VEC_ADD(events);
        TEXT_COPY(side->name, event->name);
        side->count = guest_mode ? event->guest : event->host;
    }
}
