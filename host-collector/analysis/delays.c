#include "analysis/delays.h"

#include "analysis/derived.h"
#include "base/clock.h"

/* Less is a scheduler's time slice or two. */
#define LEAST_PROBLEM_NS (20 * NS_PER_MS)

/* From this share on, a larger delay does not hide one that would be a problem by itself. */
#define LEAST_SECOND_SHARE 0.2

/* The mean number of requests that must be overdue. */
#define LEAST_BACKLOG 0.5

/* A time counts as an estimate if more than one part in this many is. */
enum {
    CERTAIN_PARTS = 20
};

#define FROM_FIGURE(name) .has_figure = true, .figure = FIGURE_##name

const struct cause_type cause_table[CAUSE_COUNT] = {
#define CAUSE(id, ...) {__VA_ARGS__},
#include "model/causes.def"
};

const char *cause_layer_name(enum cause_layer layer)
{
    static const char *const names[] = {[LAYER_GUEST] = "guest", [LAYER_VMM] = "vmm", [LAYER_HOST] = "host"};
    return names[layer];
}

void delays_add(struct delays *sum, const struct delays *part)
{
    sum->span_ns = quantity_add(sum->span_ns, part->span_ns);
    sum->backlog_ns = quantity_add(sum->backlog_ns, part->backlog_ns);
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        sum->ns[id] = quantity_add(sum->ns[id], part->ns[id]);
        sum->estimate_ns[id] = quantity_add(sum->estimate_ns[id], part->estimate_ns[id]);
        sum->is_measured[id] |= part->is_measured[id];
    }
}

uint64_t delays_active_ns(const struct delays *delays)
{
    uint64_t active_ns = 0;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        active_ns = quantity_add(active_ns, cause_is_active(id) ? delays->ns[id] : 0);
    return active_ns;
}

double delays_cpus(const struct delays *delays, enum cause_id id)
{
    return derived_ratio(delays_of(delays, id), delays->span_ns);
}

bool delays_is_estimate(const struct delays *delays, enum cause_id id)
{
    return delays->estimate_ns[id] > delays->ns[id] / CERTAIN_PARTS;
}

bool delays_is_problem(const struct delays *delays, enum cause_id id)
{
    uint64_t ns = delays->ns[id];
    bool has_backlog =
        cause_table[id].needs_backlog && derived_ratio(delays->backlog_ns, delays->span_ns) >= LEAST_BACKLOG;
    if (ns < LEAST_PROBLEM_NS || !(cause_is_delay(id) || has_backlog) ||
        !(delays_cpus(delays, id) >= cause_table[id].problem.cpus))
        return false;
    uint64_t active_ns = delays_active_ns(delays), larger_ns = 0;
    double share = derived_ratio(ns, active_ns);
    for (enum cause_id other = 0; !has_backlog && share >= LEAST_SECOND_SHARE && other < CAUSE_COUNT; other++)
        if (cause_is_delay(other) && delays->ns[other] > MAX(ns, larger_ns))
            larger_ns = delays->ns[other];
    return derived_ratio(ns, quantity_rise(larger_ns, active_ns)) >= cause_table[id].problem.share;
}

bool delays_has_problem(const struct delays *delays)
{
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        if (delays_is_problem(delays, id))
            return true;
    return false;
}
