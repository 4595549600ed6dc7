#include "count/budget/budget.h"

#include "base/clock.h"

/* The budget of this much busy time can be spent at once. */
#define BURST_NS (250 * NS_PER_MS)
/* An idle CPU gets the budget of one that is this busy. */
#define LEAST_BUSY 0.05
/* The work runs without a break again when it would have taken under half of the budget for this long. */
#define CHEAP_NS (2 * NS_PER_SECOND)
#define LONGEST_PERIOD_NS (60 * NS_PER_SECOND)
#define LONGEST_REPAYMENT_NS (600 * NS_PER_SECOND)
#define LARGEST_DUTY 0.25
#define TOGGLE_PART 0.15
#define PEAK_DECAY 0.85
#define GOLDEN_RATIO 0.6180339887498949

void budget_deinit(struct budget *budget)
{
    VEC_FREE(&budget->debts_ns);
}

static double base_of(const struct spending *cpu, uint64_t elapsed_ns)
{
    return MAX((double)cpu->busy_ns - (double)cpu->cost_ns, LEAST_BUSY * (double)MAX(elapsed_ns, 1));
}

static double worst_ratio(const spending_vec *cpus, uint64_t elapsed_ns)
{
    double worst = 0;
    VEC_EACH(cpu, cpus)
        worst = MAX(worst, (double)cpu->cost_ns / base_of(cpu, elapsed_ns));
    return worst;
}

static double busy_cpus(const spending_vec *cpus, uint64_t elapsed_ns)
{
    double busy_ns = 0;
    VEC_EACH(cpu, cpus)
        busy_ns += (double)cpu->busy_ns;
    return MAX(busy_ns / (double)MAX(elapsed_ns, 1), LEAST_BUSY);
}

void budget_spend(struct budget *budget, const spending_vec *cpus, uint64_t elapsed_ns)
{
    while (budget->debts_ns.count < cpus->count)
        VEC_ADD(&budget->debts_ns);
    for (size_t i = 0; budget->share > 0 && i < cpus->count; i++) {
        double *debt_ns = &budget->debts_ns.items[i];
        *debt_ns += (double)cpus->items[i].cost_ns - budget->share * base_of(&cpus->items[i], elapsed_ns);
        *debt_ns = MAX(*debt_ns, 0);
        budget->in_windows |= *debt_ns > budget->share * BURST_NS;
    }
    if (!budget->in_windows)
        return;
    double worst_ns = 0;
    VEC_EACH(debt_ns, &budget->debts_ns)
        worst_ns = MAX(worst_ns, *debt_ns);
    budget->repaying_ns = (uint64_t)MIN(worst_ns / budget->share, (double)LONGEST_REPAYMENT_NS);
    budget->debts_ns.count = 0;
    budget->cost_ratio = worst_ratio(cpus, elapsed_ns);
    budget->busy_cpus = busy_cpus(cpus, elapsed_ns);
    budget->cheap_ns = 0;
    budget->phase = 0.5; /* which puts the first window early in its period */
}

bool budget_is_overrun(const struct budget *budget, const spending_vec *cpus, const struct window_plan *plan)
{
    VEC_EACH(cpu, cpus)
        if ((double)cpu->cost_ns > 2 * budget->share * (double)plan->period_ns)
            return true;
    return false;
}

void budget_end_window(struct budget *budget, const spending_vec *cpus, uint64_t length_ns,
                       uint64_t period_ns, uint64_t toggle_ns)
{
    double ratio = worst_ratio(cpus, length_ns);
    budget->cost_ratio = MAX(ratio, budget->cost_ratio * PEAK_DECAY);
    budget->busy_cpus += (busy_cpus(cpus, length_ns) - budget->busy_cpus) / 8;
    budget->toggle_ns += ((double)toggle_ns - budget->toggle_ns) / (budget->toggle_ns > 0 ? 4 : 1);
    budget->cheap_ns = ratio < budget->share / 2 ? budget->cheap_ns + MIN(period_ns, CHEAP_NS / 3) : 0;
    budget->repaying_ns -= MIN(budget->repaying_ns, period_ns);
    budget->in_windows = budget->share > 0 && (budget->cheap_ns < CHEAP_NS || budget->repaying_ns > 0);
}

/*
 * A window's place in its period moves on by the golden ratio. That spreads the windows evenly over any cycle
 * in the load, and does so sooner than random places would.
 */
struct window_plan budget_plan_window(struct budget *budget)
{
    double planned = budget->planned_part * budget->share;
    double duty = budget->cost_ratio * LARGEST_DUTY > planned ? planned / budget->cost_ratio : LARGEST_DUTY;
    double period_ns = MAX((double)budget->shortest_period_ns, (double)budget->shortest_window_ns / duty);
    period_ns = MAX(period_ns, budget->toggle_ns / (TOGGLE_PART * budget->share * budget->busy_cpus));
    period_ns = MIN(period_ns, (double)LONGEST_PERIOD_NS);
    /* Timers count milliseconds. A period that was lengthened for the sake of opening gets no longer window.
     */
    double length_ms = duty * MIN(period_ns, 2.0 * (double)budget->shortest_period_ns) / NS_PER_MS;
    uint64_t length_ns = MAX((uint64_t)length_ms * NS_PER_MS, budget->shortest_window_ns);
    budget->phase += GOLDEN_RATIO;
    budget->phase -= (int)budget->phase;
    return (struct window_plan){(uint64_t)period_ns, (uint64_t)(budget->phase * period_ns), length_ns};
}
