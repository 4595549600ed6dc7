#include "waits/sampler.h"

#include "io/loop.h"
#include "waits/target_waits.h"

/* The part of --overhead that sampling may take, as a share of one CPU; and what stands for no limit. */
#define BUDGET_PART 0.3
#define UNLIMITED_PPM 100000
/* The period at an --overhead of 1%, which a higher one shortens in proportion. */
#define SHORTEST_PERIOD_AT_ONE_PERCENT_NS (200 * NS_PER_MS)
/* A sample is not believed for longer than this past the time of the next. */
#define STALE_NS (2 * NS_PER_SECOND)
#define FIRST_WEIGHT_NS (100 * NS_PER_MS)

enum {
    /* For --top, a process that has requests in progress counts as one that runs for this part of the time.
     */
    REQUEST_LOAD_DIVISOR = 4,
    PEER_STEPS = 3,
};

struct wait_sampler {
    struct selection *selection;    /* NULL once it has been destroyed */
    void (*started)(void *context); /* NULL once it has been called */
    void *context;
    uv_timer_t *timer;
    uv_work_t work;
    bool is_working;
    double overhead;
    unsigned seed;
    uint64_t samples, last_cost_ns;

    sampled_wait_vec current;
    uint64_t added_until_ns, valid_until_ns;
    bool is_new;
    struct target_waits *targets;
    size_t target_count;

    /* The pool's thread owns these while `is_working` is set. */
    struct wait_sampling sampling;
    sampled_wait_vec next;
    int result;
    uint64_t cost_ns;
};

static void free_sampler(struct wait_sampler *sampler)
{
    for (size_t i = 0; i < sampler->target_count; i++)
        target_waits_deinit(&sampler->targets[i]);
    free(sampler->targets);
    wait_sampling_deinit(&sampler->sampling);
    VEC_FREE(&sampler->current);
    VEC_FREE(&sampler->next);
    free(sampler);
}

static bool is_in_a_target(const struct wait_sampler *sampler, uint32_t pid)
{
    for (size_t target = 0; target < sampler->target_count; target++)
        if (selection_contains(sampler->selection, target, (pid_t)pid))
            return true;
    return false;
}

/* A process that is stuck uses no CPU time, and --top must find it all the same. */
static bool weigh_for_top(const struct wait_sampler *sampler, uint64_t span_ns)
{
    bool any = false;
    VEC_EACH(wait, &sampler->current) {
        const struct wait_group *group = &wait->group;
        bool is_held_up = group->kind == WAIT_LOCK || group->kind == WAIT_DISK ||
                          (group->is_slow && (group->is_held || group->kind == WAIT_UNREAD));
        if (is_held_up || group->kind == WAIT_REQUEST)
            selection_note_wait(sampler->selection, (pid_t)group->pid, false,
                                is_held_up ? span_ns : span_ns / REQUEST_LOAD_DIVISOR);
        if (is_held_up && group->peer_pid && is_in_a_target(sampler, group->pid))
            selection_note_wait(sampler->selection, (pid_t)group->peer_pid, true, span_ns);
        any |= is_held_up || group->kind == WAIT_REQUEST;
    }
    return any;
}

static void add_until_now(struct wait_sampler *sampler)
{
    uint64_t now_ns = clock_monotonic_ns();
    uint64_t span_ns = quantity_rise(sampler->added_until_ns, MIN(now_ns, sampler->valid_until_ns));
    sampler->added_until_ns = now_ns;
    if (!span_ns)
        return;
    for (size_t i = 0; i < sampler->target_count; i++)
        target_waits_add(&sampler->targets[i], sampler->selection, i, &sampler->current, span_ns,
                         sampler->is_new);
    weigh_for_top(sampler, span_ns);
    sampler->is_new = false;
}

static void take_sample(uv_work_t *work)
{
    struct wait_sampler *sampler = work->data;
    uint64_t start_ns = clock_thread_cpu_ns();
    sampler->result = wait_sampling_take(&sampler->sampling, &sampler->next, NULL);
    sampler->cost_ns = clock_thread_cpu_ns() - start_ns;
}

/* Loading the program or a file's symbols is paid only once, so the cheaper of two samples counts. */
static uint64_t choose_period(struct wait_sampler *sampler)
{
    double cost_ns = (double)MIN(sampler->cost_ns, sampler->last_cost_ns);
    sampler->last_cost_ns = sampler->cost_ns;
    double mean_ns = MAX(cost_ns / (sampler->overhead * BUDGET_PART),
                         (double)SHORTEST_PERIOD_AT_ONE_PERCENT_NS * 0.01 / sampler->overhead);
    return (uint64_t)(mean_ns * (0.5 + (double)rand_r(&sampler->seed) / RAND_MAX));
}

/* So that what is stuck already, and what that waits for, are targets from the first reading on. */
static void finish_start(struct wait_sampler *sampler)
{
    for (int step = 0; step < PEER_STEPS && weigh_for_top(sampler, FIRST_WEIGHT_NS); step++)
        selection_rank_waits(sampler->selection);
    sampler->started(sampler->context);
    sampler->started = NULL;
}

static void on_due(uv_timer_t *timer);

static void on_sampled(uv_work_t *work, int status)
{
    (void)status;
    struct wait_sampler *sampler = work->data;
    sampler->is_working = false;
    if (!sampler->selection) {
        free_sampler(sampler);
        return;
    }
    add_until_now(sampler);
    uint64_t due_ns = sampler->added_until_ns + choose_period(sampler);
    if (sampler->result == 0) {
        sampled_wait_vec last = sampler->current;
        sampler->current = sampler->next;
        sampler->next = last;
        sampler->samples++;
        sampler->is_new = true;
        sampler->valid_until_ns = due_ns + STALE_NS;
    }
    if (sampler->sampling.probe)
        loop_timer_start_at(sampler->timer, on_due, due_ns);
    if (sampler->started)
        finish_start(sampler);
}

static void on_due(uv_timer_t *timer)
{
    struct wait_sampler *sampler = timer->data;
    map_deinit(&sampler->sampling.wanted);
    VEC_EACH(wait, &sampler->current)
        if (wait->group.kind != WAIT_DISK && is_in_a_target(sampler, wait->group.pid))
            map_put(&sampler->sampling.wanted, wait->group.pid, sampler);
    sampler->is_working = true;
    uv_queue_work(timer->loop, &sampler->work, take_sample, on_sampled);
}

struct wait_sampler *wait_sampler_create(uv_loop_t *loop, const struct watch *watch,
                                         const struct wait_sampler_options *options)
{
    struct wait_sampler *sampler = NEW(struct wait_sampler);
    size_t count = selection_target_count(options->selection);
    *sampler =
        (struct wait_sampler){.selection = options->selection,
                              .started = options->started,
                              .context = options->context,
                              .timer = loop_timer_create(loop, sampler),
                              .work.data = sampler,
                              .overhead = (watch->overhead_ppm ? watch->overhead_ppm : UNLIMITED_PPM) / 1e6,
                              .seed = (unsigned)clock_monotonic_ns(),
                              .targets = memory_allocate(MAX(count, 1), sizeof *sampler->targets),
                              .target_count = count,
                              .sampling = {watch->waits, .with_stacks = options->with_stacks}};
    on_due(sampler->timer);
    return sampler;
}

void wait_sampler_destroy(struct wait_sampler *sampler)
{
    if (!sampler)
        return;
    loop_handle_destroy(sampler->timer);
    sampler->selection = NULL;
    if (!sampler->is_working)
        free_sampler(sampler);
}

static bool is_measuring(const struct wait_sampler *sampler)
{
    return sampler && sampler->added_until_ns <= sampler->valid_until_ns && sampler->samples;
}

void wait_sampler_read_guest(struct wait_sampler *sampler, struct guest_reading *reading)
{
    if (sampler)
        add_until_now(sampler);
    reading->wait_samples = is_measuring(sampler) ? sampler->samples : UNMEASURED;
}

void wait_sampler_read_target(struct wait_sampler *sampler, size_t target, struct target_reading *reading)
{
    if (!is_measuring(sampler))
        return;
    /* A socket belongs to a whole process. */
    size_t cursor = 0;
    const struct tracked_process *first = selection_next_process(sampler->selection, target, &cursor);
    if (!first || !selection_takes_part(sampler->selection, target, first->pid))
        target_waits_read(&sampler->targets[target], sampler->sampling.with_stacks, reading);
}

void wait_sampler_restart_target(struct wait_sampler *sampler, size_t target)
{
    if (sampler)
        target_waits_deinit(&sampler->targets[target]);
}
