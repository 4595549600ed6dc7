#include "profile/profiler.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/text.h"
#include "io/loop.h"
#include "profile/aggregate/aggregate.h"
#include "profile/sample_decoder.h"
#include "profile/sleep_decoder.h"
#include "system/available_memory.h"
#include "system/pmu_counters.h"

enum {
    TICK_MS = 100,
    /* Waking a thread is expensive in a guest, so samples are collected for a while first. */
    TICKS_PER_BATCH = 10,
    BATCH_SIZE = 1 << 20,
    /* In an off-CPU profile, each CPU may take the stacks of an eighth of a second at once. */
    BURSTS_PER_SECOND = 8,
    BURST_MIN = 8,
};

enum profiler_stage {
    STAGE_SELECTING,
    STAGE_READY, /* the selection is ready; sampling starts at the next tick that finds no work running */
    STAGE_SAMPLING,
    STAGE_STOPPING, /* the last batches are waiting or being symbolized */
    STAGE_STOPPED,
};

struct profiler {
    struct profiler_hooks hooks;
    uv_timer_t timer;
    uv_poll_t *rings_poll;
    uv_work_t work;
    enum profiler_stage stage;
    bool working, fetching, fetch_was_delayed, closed;
    unsigned ticks, held_since_tick;

    struct memory_limits limits;
    struct sampling_config sampling;
    struct selection *selection;
    struct sample_decoder decoder;
    struct notices notes;
    struct target_set matches_sent;

    /* The pool's thread owns these while `working` is set. */
    struct sample_batch batch;
    bool last_batch;
    struct stack_aggregate aggregate;
    struct sleep_tracer *tracer;
    struct error tracer_failure;
};

/* What the running profiles may take. Most of that is not in use, and so still counts as available. */
static size_t promised_memory;

static void on_tick(uv_timer_t *timer);

static void tick_now(struct profiler *profiler)
{
    uv_timer_start(&profiler->timer, on_tick, 0, TICK_MS);
}

static void free_if_unused(struct profiler *profiler)
{
    if (profiler->working || !profiler->closed)
        return;
    sleep_tracer_destroy(profiler->tracer);
    aggregate_deinit(&profiler->aggregate);
    sample_decoder_deinit(&profiler->decoder);
    batch_deinit(&profiler->batch);
    notices_deinit(&profiler->notes);
    promised_memory -= memory_limits_total(&profiler->limits);
    free(profiler);
    /* An agent that goes back to counting should not keep a profile's megabytes. */
    malloc_trim(0);
}

static void on_closed(uv_handle_t *timer)
{
    struct profiler *profiler = timer->data;
    profiler->closed = true;
    free_if_unused(profiler);
}

void profiler_destroy(struct profiler *profiler)
{
    if (!profiler)
        return;
    profiler->aggregate.resolver.cancelled = true;
    loop_handle_destroy(profiler->rings_poll);
    sample_decoder_close(&profiler->decoder);
    pmu_counters_take(-profiler->sampling.encoding.hardware);
    if (profiler->selection)
        selection_destroy(profiler->selection);
    uv_close((uv_handle_t *)&profiler->timer, on_closed);
}

static void add_note_to_page(void *page, const char *text)
{
    TEXT_COPY(VEC_ADD(&((struct profile_page *)page)->notes)->text, text);
}

/* Notes wait for the next page. The collector keeps only PROFILE_NOTES_MAX, so there is no use in more. */
static void hold_notes(struct notices *notes)
{
    *notes = (struct notices){
        .deliver = add_note_to_page, .burst = PROFILE_NOTES_MAX, .period_ns = 3600 * NS_PER_SECOND};
    notices_hold(notes);
}

static void move_notes(struct profile_page *page, struct notices *notes)
{
    notes->context = page;
    notices_release(notes);
    notices_hold(notes);
}

static void explain_shortage(struct profiler *profiler)
{
    const struct sample_decoder *decoder = &profiler->decoder;
    bool did_less = decoder->flaws.lost || decoder->dropped_stacks || decoder->maps_table.hit_limit ||
                    profiler->aggregate.counter.abridged || profiler->aggregate.ledger.overflowed;
    if (did_less && profiler->limits.table_divisor > 1)
        notices_say_first(
            &profiler->notes,
            "the agent had only %.0f MB of memory available, so its buffers were smaller than usual",
            (double)profiler->limits.available / 1e6);
}

static void send_page(struct profiler *profiler)
{
    explain_shortage(profiler);
    struct profile_page page = {.weighted = !profiler->sampling.setup.period_ns,
                                .flaws = profiler->aggregate.flaws};
    calltree_take_page(&profiler->aggregate.counter.tree, &profiler->aggregate.cursor, &page);
    page.flaws.abridged = profiler->aggregate.counter.abridged;
    page.flaws.lost = profiler->decoder.flaws.lost;
    page.flaws.throttled = profiler->decoder.flaws.throttled;
    page.sleeps = profiler->aggregate.ledger.totals;
    move_notes(&page, &profiler->notes);
    move_notes(&page, &profiler->aggregate.resolver.notes);
    for (size_t target = 0; target < selection_target_count(profiler->selection); target++) {
        if (target_set_has(&profiler->decoder.denied, target))
            VEC_PUSH(&page.denied, (int)target);
        if (!selection_target(profiler->selection, target)->matched ||
            target_set_has(&profiler->matches_sent, target))
            continue;
        target_set_add(&profiler->matches_sent, target);
        VEC_PUSH(&page.matched, (int)target);
    }
    profiler->fetching = false;
    profiler->hooks.page(profiler->hooks.context, &page, profiler->stage == STAGE_STOPPED && !page.more);
    profile_page_deinit(&page);
}

static void symbolize_batch(uv_work_t *work)
{
    struct profiler *profiler = work->data;
    batch_read_stacks(&profiler->batch);
    aggregate_add(&profiler->aggregate, &profiler->batch);
    if (profiler->last_batch)
        aggregate_finish(&profiler->aggregate);
}

static void on_work_done(uv_work_t *work, int status);

static void hand_over_batch(struct profiler *profiler)
{
    struct sample_batch full = profiler->decoder.batch;
    profiler->decoder.batch = profiler->batch;
    batch_reuse(&profiler->decoder.batch, full.number + 1);
    profiler->batch = full;
    profiler->held_since_tick = 0;
    profiler->working = true;
    uv_queue_work(profiler->timer.loop, &profiler->work, symbolize_batch, on_work_done);
}

/* A batch is held back for a while if the mappings of one of its processes are still being read. */
static bool awaits_maps(struct profiler *profiler)
{
    const struct sample_decoder *decoder = &profiler->decoder;
    if (!decoder->batch.unread_processes || batch_size(&decoder->batch) >= decoder->batch_room / 3 * 2)
        return false;
    if (!profiler->held_since_tick)
        profiler->held_since_tick = profiler->ticks + 1;
    return profiler->ticks < profiler->held_since_tick + TICKS_PER_BATCH;
}

/* Starts the next step that needs the aggregate, unless that is in use. It may destroy the profiler. */
static void advance(struct profiler *profiler, bool batch_is_due)
{
    if (profiler->working)
        return;
    struct sample_decoder *decoder = &profiler->decoder;
    bool is_stopping = profiler->stage == STAGE_STOPPING;
    /* Sleeping threads are listed only now, so that their stacks are read right afterwards. */
    bool has_more = decoder->sampler.tracer && profiler->stage != STAGE_STOPPED &&
                    (sleep_decoder_scan(decoder) || (is_stopping && !sleep_decoder_finish(decoder)));
    bool fetch_is_first = profiler->fetching && !is_stopping && profiler->fetch_was_delayed;
    if ((is_stopping || batch_is_due || decoder->batch.urgent) && !fetch_is_first && !awaits_maps(profiler)) {
        profiler->last_batch = is_stopping && !has_more;
        profiler->fetch_was_delayed = profiler->fetching;
        hand_over_batch(profiler);
    } else if (profiler->fetching && !is_stopping) {
        profiler->fetch_was_delayed = false;
        send_page(profiler);
    }
}

static void on_work_done(uv_work_t *work, int status)
{
    (void)status;
    struct profiler *profiler = work->data;
    profiler->working = false;
    if (uv_is_closing((uv_handle_t *)&profiler->timer)) {
        free_if_unused(profiler);
        return;
    }
    if (profiler->last_batch)
        profiler->stage = STAGE_STOPPED;
    if (profiler->stage == STAGE_READY)
        tick_now(profiler);
    advance(profiler, false);
}

static void load_tracer(uv_work_t *work)
{
    struct profiler *profiler = work->data;
    const struct sampling_config *sampling = &profiler->sampling;
    size_t half_a_ring = sampling->ring_size / sampling_record_size(sampling) / 2;
    size_t burst = MAX(MIN(sampling->setup.frequency / BURSTS_PER_SECOND, half_a_ring), (size_t)BURST_MIN);
    profiler->tracer =
        sleep_tracer_create(sampling->setup.frequency, (uint32_t)burst, &profiler->tracer_failure);
}

static void read_samples(struct profiler *profiler, bool batch_is_due)
{
    if (profiler->stage == STAGE_SAMPLING)
        sample_decoder_read(&profiler->decoder);
    const struct sample_batch *batch = &profiler->decoder.batch;
    size_t usual_size = MIN(profiler->decoder.batch_room / 4, (size_t)BATCH_SIZE);
    advance(profiler, batch_size(batch) >= usual_size || (batch_is_due && batch->samples.count));
}

static void on_ring_filling(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    read_samples(poll->data, false);
}

static int start_decoder(struct profiler *profiler, struct error *error)
{
    if (profiler->sampling.setup.off_cpu && !profiler->tracer)
        return error_set(error, "--off-cpu cannot work here: %s", profiler->tracer_failure.text);
    if (sample_decoder_start(&profiler->decoder, &profiler->sampling, profiler->selection, profiler->tracer,
                             error) < 0)
        return -1;
    profiler->rings_poll = loop_poll_create(profiler->timer.loop, profiler->decoder.sampler.rings.poll_fd,
                                            UV_READABLE, on_ring_filling, profiler);
    return 0;
}

static void start_sampling(struct profiler *profiler)
{
    struct error error;
    bool started = start_decoder(profiler, &error) == 0;
    profiler->stage = started ? STAGE_SAMPLING : STAGE_STOPPED;
    profiler->hooks.started(profiler->hooks.context, started ? &profiler->sampling.setup : NULL, &error);
}

static void on_tick(uv_timer_t *timer)
{
    struct profiler *profiler = timer->data;
    if (profiler->stage == STAGE_READY) {
        if (!profiler->working)
            start_sampling(profiler);
        return;
    }
    bool due = ++profiler->ticks % TICKS_PER_BATCH == 0;
    if (due && profiler->stage == STAGE_SAMPLING)
        selection_refresh(profiler->selection);
    read_samples(profiler, due);
}

void profiler_fetch(struct profiler *profiler, bool stop)
{
    profiler->fetching = true;
    if (stop && profiler->stage == STAGE_SAMPLING) {
        sample_decoder_stop(&profiler->decoder);
        profiler->stage = STAGE_STOPPING;
    }
    tick_now(profiler);
}

static void on_ready(void *context)
{
    struct profiler *profiler = context;
    profiler->stage = STAGE_READY;
    tick_now(profiler);
}

static void on_joined(void *context, size_t target, struct tracked_process *process,
                      const struct tracked_process *parent)
{
    struct profiler *profiler = context;
    if (profiler->stage <= STAGE_SAMPLING)
        sample_decoder_add_process(&profiler->decoder, target, process, parent != NULL);
}

static void on_detached(void *context, size_t target, struct tracked_process *process, bool certain)
{
    (void)target;
    struct profiler *profiler = context;
    if (certain && !profiler->sampling.whole_machine)
        notices_say(&profiler->notes, "%s (%d) is left out because it gained privileges", process->comm,
                    process->pid);
}

static void on_cpu_online(void *context, int cpu)
{
    struct profiler *profiler = context;
    struct error error;
    if (profiler->stage != STAGE_SAMPLING)
        return;
    if (sampler_add_cpu(&profiler->decoder.sampler, cpu, &error) < 0)
        notices_say(&profiler->notes, "%s", error.text);
    else
        notices_say(&profiler->notes, "CPU %d came online, and ran for a while before it was sampled", cpu);
}

/*
 * The busiest names are known only at the end, so for --top everything is sampled and the collector chooses.
 */
static struct selection *select_targets(struct profiler *profiler, const struct watch *watch,
                                        struct error *error)
{
    static const struct selection_listener listener = {
        .ready = on_ready, .joined = on_joined, .detached = on_detached, .cpu_online = on_cpu_online};
    struct watch plain = {0};
    watch_copy(&plain, watch);
    VEC_EACH(selector, &plain.selectors)
        if (selector->kind == TARGET_TOP)
            *selector = (struct selector){.kind = TARGET_ALL};
    struct selection *selection =
        selection_create(profiler->timer.loop, &plain, SELECTION_PLAIN, &listener, profiler, error);
    watch_deinit(&plain);
    return selection;
}

struct profiler *profiler_create(uv_loop_t *loop, const struct watch *watch,
                                 const struct profile_options *options, const struct profiler_hooks *hooks,
                                 struct error *error)
{
    if (!watch->selectors.count || watch->events.count > !options->off_cpu) {
        error_format(error, 0, "a profile needs a target, and samples one event");
        return NULL;
    }
    struct memory_limits limits;
    size_t available = available_memory();
    if (memory_limits_choose(&limits, available - MIN(promised_memory, available), error) < 0)
        return NULL;
    promised_memory += memory_limits_total(&limits);

    struct profiler *profiler = NEW(struct profiler);
    profiler->limits = limits;
    profiler->hooks = *hooks;
    hold_notes(&profiler->notes);
    uv_timer_init(loop, &profiler->timer);
    profiler->timer.data = profiler->work.data = profiler;
    const char *event = watch->events.count ? watch->events.items[0].name : NULL;
    int chosen = sampling_choose(&profiler->sampling, event, options, limits.rings, &profiler->notes, error);
    pmu_counters_take(profiler->sampling.encoding.hardware);
    sample_decoder_init(&profiler->decoder, loop, &limits, !watch->no_inherit, options->per_thread,
                        &profiler->notes);
    /* A clock event also fires on an idle CPU. Other events fire only where there is work. */
    aggregate_init(&profiler->aggregate, watch->selectors.count, options, &limits,
                   profiler->sampling.setup.period_ns != 0);
    hold_notes(&profiler->aggregate.resolver.notes);
    if (chosen < 0 || !(profiler->selection = select_targets(profiler, watch, error))) {
        profiler_destroy(profiler);
        return NULL;
    }
    if (options->off_cpu) {
        profiler->working = true;
        uv_queue_work(loop, &profiler->work, load_tracer, on_work_done);
    }
    return profiler;
}
