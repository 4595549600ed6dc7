/*
 * Decides when the work that is done at each context switch may run, so that it stays within --overhead. It
 * runs without a break while its credit lasts, and beyond that in windows. It does no I/O.
 */
#pragma once

#include "base/vec.h"

/* What one CPU did while the work ran. The CPU that fares worst decides for all. */
struct spending {
    uint64_t busy_ns; /* includes the cost */
    uint64_t cost_ns;
};
typedef VEC(struct spending) spending_vec;

struct budget {
    double share; /* of a CPU's busy time; 0 is no limit */
    /* The part of the share that windows are planned for. The rest is for opening them, and for errors. */
    double planned_part;
    uint64_t shortest_window_ns, shortest_period_ns;
    bool in_windows;

    VEC(double) debts_ns;
    double cost_ratio; /* of the cost to the other busy time, while the work runs; it follows the peaks */
    double busy_cpus, toggle_ns, phase;
    uint64_t cheap_ns;    /* since a window last showed that the work would not fit */
    uint64_t repaying_ns; /* for how long windows go on anyway, because the credit was overdrawn */
};

/* Each period has one window. */
struct window_plan {
    uint64_t period_ns, offset_ns, length_ns;
};

void budget_deinit(struct budget *budget);
/* For work that runs without a break. It may set `in_windows`. */
void budget_spend(struct budget *budget, const spending_vec *cpus, uint64_t elapsed_ns);
/* Whether a window has cost so much more than was planned that it should end now. */
bool budget_is_overrun(const struct budget *budget, const spending_vec *cpus, const struct window_plan *plan);
/* `toggle_ns` is what it took to open and close the window. It may clear `in_windows`. */
void budget_end_window(struct budget *budget, const spending_vec *cpus, uint64_t length_ns,
                       uint64_t period_ns, uint64_t toggle_ns);
struct window_plan budget_plan_window(struct budget *budget);
