#include "count/budget/windows.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/proc.h"
#include "count/budget/own_cost.h"
#include "io/loop.h"

enum {
    PERIOD_MS = 100,
    /* Opening a window interrupts every CPU, which is what nohz_full is there to avoid. */
    TICKLESS_PERIOD_MS = 1000,
    /* Reviews take at most this part of a CPU. */
    REVIEW_DIVISOR = 200,
    TIMER_SLACK_MS = 2,
    LONGEST_DELAY_MS = 5000,
    /* After this many calls to open, it is taken to be failing, and is called once a second. */
    QUICK_OPENS = 200,
};

struct windows {
    struct windows_options options;
    struct budget budget;
    uv_timer_t *timer;
    bool is_open;
    unsigned opens; /* calls that have returned false */
    struct window_plan plan;
    uint64_t period_start_ns, opened_ns, toggle_ns;
    spending_vec spent; /* since `opened_ns` */
};

static void on_open(uv_timer_t *timer);

static void measure(struct windows *windows)
{
    windows->options.calls->measure(windows->options.context, &windows->spent);
}

static void start_span(struct windows *windows)
{
    windows->spent.count = 0;
    windows->opened_ns = clock_monotonic_ns();
}

static void on_review(uv_timer_t *timer)
{
    struct windows *windows = timer->data;
    uint64_t own_ns = clock_own_cpu_ns();
    windows_review(windows);
    uint64_t pause_ms = (clock_own_cpu_ns() - own_ns) * REVIEW_DIVISOR / NS_PER_MS;
    if (!windows->budget.in_windows)
        uv_timer_start(timer, on_review, MAX(windows->options.review_ms, pause_ms), 0);
}

static void run_without_break(struct windows *windows)
{
    uv_timer_stop(windows->timer);
    if (windows->options.review_ms && windows->budget.share > 0)
        uv_timer_start(windows->timer, on_review, windows->options.review_ms, 0);
}

static void plan_window(struct windows *windows)
{
    uint64_t now_ns = clock_monotonic_ns();
    windows->period_start_ns += windows->plan.period_ns;
    windows->plan = budget_plan_window(&windows->budget);
    /* Periods that the agent has slept through are not made up for. */
    if (windows->period_start_ns + windows->plan.period_ns < now_ns)
        windows->period_start_ns = now_ns;
    loop_timer_start_at(windows->timer, on_open, windows->period_start_ns + windows->plan.offset_ns);
}

static void close_now(struct windows *windows)
{
    uint64_t own_ns = clock_own_cpu_ns();
    windows->options.calls->close(windows->options.context);
    windows->is_open = false;
    windows->toggle_ns += clock_own_cpu_ns() - own_ns;
}

static void on_close(uv_timer_t *timer)
{
    struct windows *windows = timer->data;
    uint64_t length_ns = clock_monotonic_ns() - windows->opened_ns;
    close_now(windows);
    measure(windows);
    /* A window that the agent was too late to close stands for a longer period, at the same weight and cost.
     */
    double late_ns = (double)length_ns - (double)(windows->plan.length_ns + TIMER_SLACK_MS * NS_PER_MS);
    double delay_ns = MAX(late_ns, 0) * (double)windows->plan.period_ns / (double)windows->plan.length_ns;
    windows->plan.period_ns += (uint64_t)MIN(delay_ns, (double)(LONGEST_DELAY_MS * NS_PER_MS));
    budget_end_window(&windows->budget, &windows->spent, length_ns, windows->plan.period_ns,
                      windows->toggle_ns);
    own_cost_add((struct own_cost){.budgeted_ns = windows->toggle_ns});
    windows->toggle_ns = 0;
    if (windows->budget.in_windows)
        plan_window(windows);
    else
        on_open(timer);
}

static void on_open(uv_timer_t *timer)
{
    struct windows *windows = timer->data;
    bool is_window = windows->budget.in_windows;
    uint64_t own_ns = clock_own_cpu_ns();
    windows->is_open = windows->options.calls->open(
        windows->options.context,
        is_window ? (double)windows->plan.period_ns / (double)windows->plan.length_ns : 0);
    windows->toggle_ns += clock_own_cpu_ns() - own_ns;
    start_span(windows);
    uv_update_time(timer->loop);
    windows->opens = windows->is_open ? 0 : windows->opens + 1;
    if (!windows->is_open)
        uv_timer_start(timer, on_open, windows->opens < QUICK_OPENS ? 1 : 1000, 0);
    else if (is_window)
        uv_timer_start(timer, on_close, windows->plan.length_ns / NS_PER_MS, 0);
    else
        run_without_break(windows);
}

struct windows *windows_create(uv_loop_t *loop, const struct windows_options *options)
{
    struct windows *windows = NEW(struct windows);
    *windows = (struct windows){.options = *options, .is_open = true};
    windows->budget = (struct budget){
        .planned_part = options->planned_part,
        .shortest_window_ns = options->shortest_window_ms * NS_PER_MS,
        .shortest_period_ns = (proc_has_tickless_cpus() ? TICKLESS_PERIOD_MS : PERIOD_MS) * NS_PER_MS};
    windows->timer = loop_timer_create(loop, windows);
    start_span(windows);
    return windows;
}

void windows_destroy(struct windows *windows)
{
    if (!windows)
        return;
    loop_handle_destroy(windows->timer);
    budget_deinit(&windows->budget);
    VEC_FREE(&windows->spent);
    free(windows);
}

void windows_set_overhead(struct windows *windows, uint32_t overhead_ppm)
{
    struct budget *budget = &windows->budget;
    budget->share = overhead_ppm / 1e6;
    if (!budget->in_windows && windows->is_open) {
        run_without_break(windows);
    } else if (overhead_ppm == 0) {
        if (windows->is_open)
            close_now(windows);
        budget->in_windows = false;
        on_open(windows->timer);
    }
}

void windows_review(struct windows *windows)
{
    if (!windows->is_open)
        return;
    measure(windows);
    if (windows->budget.in_windows) {
        if (budget_is_overrun(&windows->budget, &windows->spent, &windows->plan))
            on_close(windows->timer);
        return;
    }
    budget_spend(&windows->budget, &windows->spent, clock_monotonic_ns() - windows->opened_ns);
    start_span(windows);
    if (!windows->budget.in_windows)
        return;
    close_now(windows);
    measure(windows);
    windows->toggle_ns = 0;
    windows->period_start_ns = clock_monotonic_ns();
    windows->plan.period_ns = 0;
    plan_window(windows);
}
