#include "analysis/derived.h"

#include <math.h>

#include "base/clock.h"
#include "base/text.h"

static const struct derivation {
    const char *key, *label, *numerator, *denominator;
    double factor;
    bool is_share;
} ratios[] = {
    {"ipc", "insn per cycle", "instructions", "cycles", 1, false},
    {"cache_miss_rate", "of cache references", "cache-misses", "cache-references", 1, true},
    {"cache_mpki", "per 1,000 insn", "cache-misses", "instructions", 1000, false},
    {"branch_miss_rate", "of branches", "branch-misses", "branches", 1, true},
    {"branch_mpki", "per 1,000 insn", "branch-misses", "instructions", 1000, false},
    {"l1d_miss_rate", "of L1-dcache loads", "L1-dcache-load-misses", "L1-dcache-loads", 1, true},
    {"llc_miss_rate", "of LLC loads", "LLC-load-misses", "LLC-loads", 1, true},
    {"dtlb_miss_rate", "of dTLB loads", "dTLB-load-misses", "dTLB-loads", 1, true},
    {"dtlb_mpki", "per 1,000 insn", "dTLB-load-misses", "instructions", 1000, false},
    {"itlb_mpki", "per 1,000 insn", "iTLB-load-misses", "instructions", 1000, false},
};

_Static_assert(ARRAY_COUNT(ratios) + TOPDOWN_FIGURES == DERIVED_FIGURES_MAX, "every figure has room");

double derived_ratio(uint64_t part, uint64_t whole)
{
    return part == UNMEASURED || whole == UNMEASURED || whole == 0 ? NAN : (double)part / (double)whole;
}

double derived_per_second(uint64_t value, uint64_t span_ns)
{
    return derived_ratio(value, span_ns) * (double)NS_PER_SECOND;
}

bool derived_event_is(const struct event_count *event, const char *generic)
{
    return event->meaning.generic && text_equal(event->meaning.generic->name, generic);
}

bool derived_event_is_time(const struct event_count *event)
{
    return event->meaning.is_time;
}

static bool is_believable(const struct event_count *event)
{
    return event->count.status == EVENT_COUNTED || event->count.status == EVENT_SCALED;
}

static bool have_same_modes(const struct event_count *one, const struct event_count *other)
{
    return one->meaning.user == other->meaning.user && one->meaning.kernel == other->meaning.kernel &&
           one->meaning.idle == other->meaning.idle;
}

static bool apply_rule(const struct derivation *rule, const event_count_vec *events,
                       struct derived_figure *figure)
{
    VEC_EACH(above, events) {
        if (!is_believable(above) || !derived_event_is(above, rule->numerator))
            continue;
        VEC_EACH(below, events) {
            if (!is_believable(below) || below->count.value == 0 ||
                !derived_event_is(below, rule->denominator) || !have_same_modes(above, below))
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

/* The top-down events that have the modifiers of one count of all slots. */
struct slot_counts {
    const event_count_vec *events;
    const struct event_count *total;
    struct derived_figure like; /* what the figures have in common */
};

/* NAN unless the event is there, and has a count that can be believed. */
static double share_of_slots(struct slot_counts *slots, const char *part)
{
    char name[EVENT_NAME_SIZE];
    TEXT_FORMAT(name, "topdown-%s%s", part, text_after(slots->total->name, "topdown-total-slots"));
    const struct event_count *event = event_counts_find(slots->events, name);
    if (!event || !is_believable(event))
        return NAN;
    slots->like.estimate |= event->count.status == EVENT_SCALED;
    slots->like.coverage = MIN(slots->like.coverage, event->count.coverage);
    return derived_ratio(event->count.value, slots->total->count.value);
}

/*
 * Intel's CPUs count either the back end's share or what gives bad speculation's, and the other is the rest.
 * AMD's count both, and their rest went to the core's other thread.
 */
static size_t derive_topdown(struct slot_counts *slots, struct derived_figure *figures)
{
    double all = share_of_slots(slots, "total-slots"), retiring = share_of_slots(slots, "slots-retired");
    double front = share_of_slots(slots, "fetch-bubbles"), back = share_of_slots(slots, "backend-bubbles");
    double bad = share_of_slots(slots, "slots-issued") - retiring + share_of_slots(slots, "recovery-bubbles");
    bool counts_dispatch = false;
    VEC_EACH(event, slots->events)
        counts_dispatch |= text_after(event->name, "topdown-slots-dispatched") != NULL;
    if (counts_dispatch)
        bad = share_of_slots(slots, "slots-dispatched") - retiring;
    else if (isnan(back))
        back = all - retiring - front - bad;
    else
        bad = all - retiring - front - back;
    if (isnan(all + retiring + front + back + bad))
        return 0;
    const struct {
        const char *key, *label;
        double share;
    } parts[TOPDOWN_FIGURES] = {{"topdown_retiring", "retiring", retiring},
                                {"topdown_bad_speculation", "bad speculation", bad},
                                {"topdown_frontend_bound", "front-end bound", front},
                                {"topdown_backend_bound", "back-end bound", back}};
    for (size_t i = 0; i < TOPDOWN_FIGURES; i++) {
        figures[i] = slots->like;
        figures[i].key = parts[i].key;
        figures[i].label = parts[i].label;
        figures[i].value = MIN(MAX(parts[i].share, 0), 1);
    }
    return TOPDOWN_FIGURES;
}

size_t derived_figures(const event_count_vec *events, struct derived_figure figures[DERIVED_FIGURES_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_COUNT(ratios); i++)
        count += apply_rule(&ratios[i], events, &figures[count]);
    VEC_EACH(event, events) {
        struct slot_counts slots = {events, event, {.is_share = true, .event = event->name, .coverage = 1}};
        if (text_after(event->name, "topdown-total-slots"))
            return count + derive_topdown(&slots, &figures[count]);
    }
    return count;
}

bool derived_ipc(const event_count_vec *events, struct derived_figure *ipc)
{
    return apply_rule(&ratios[0], events, ipc);
}

void derived_host_events(const struct host_snapshot *host, enum host_mode mode, event_count_vec *events)
{
    VEC_EACH(event, &host->events) {
        if (mode == HOST_MODE_BOTH && !event->is_unsplit)
            continue;
        struct event_count *side = VEC_ADD(events);
        TEXT_COPY(side->name, event->name);
        side->meaning = event->meaning;
        side->count = *host_event_in_mode(event, mode);
    }
}
