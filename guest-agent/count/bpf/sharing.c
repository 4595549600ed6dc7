#include "count/bpf/sharing.h"

#include <bpf/libbpf.h>
#include <errno.h>

#include "base/clock.h"
#include "base/memory.h"
#include "count/bpf/pool.h"
#include "io/loop.h"

enum {
    /* The sizes are fixed by the first watch, so they leave room for others. */
    SPARE_HARDWARE_SLOTS = 6,
    SPARE_SOFTWARE_SLOTS = 10,
    ACCOUNTS = 1024,
    ACCOUNTS_WITH_ROWS = 2 * READING_PROCESSES_MAX,
    /* Events can wait, since the program keeps the counts meanwhile. */
    BATCH_MS = 25,
    OPEN_WAITS_MS = 450,
};

struct sharing {
    VEC(const struct sharing_needs *) users;
    struct program *program;
    struct pool pool;
    struct ledger ledger;
    struct tracker *tracker;
    struct ring_buffer *ring;
    uv_poll_t *poll;
    uv_timer_t *timer;
    uint64_t lost_events, skipped_runs, open_waits_ns;
    bool had_events;
    bool eager; /* a command line can only be read from /proc, while its process lives */
};

static struct sharing *instance;
static struct sharing_cost earlier_cost; /* of the instances before it */

static void on_timer(uv_timer_t *timer);

static int handle_event(void *context, void *data, size_t size)
{
    static const enum task_event_kind kinds[] = {[SHARED_FORK] = TASK_EVENT_FORK,
                                                 [SHARED_RENAME] = TASK_EVENT_COMM,
                                                 [SHARED_EXEC] = TASK_EVENT_EXEC,
                                                 [SHARED_MOVE] = TASK_EVENT_MOVE,
                                                 [SHARED_EXIT] = TASK_EVENT_EXIT};
    struct sharing *sharing = context;
    const struct shared_event *shared = data;
    sharing->had_events = true;
    struct task_event event = {.time_ns = shared->time_ns,
                               .pid = (pid_t)shared->pid,
                               .tid = (pid_t)shared->tid,
                               .parent_pid = (pid_t)shared->parent_pid,
                               .parent_tid = (pid_t)shared->parent_tid};
    memcpy(event.comm, shared->comm, sizeof event.comm - 1);
    if (size >= sizeof(struct shared_text_event) && shared->text_size > 0) {
        const struct shared_text_event *text = data;
        event.text = text->text;
        event.text_size = shared->text_size;
        event.executable = text->executable;
    }
    if (shared->kind == SHARED_FORK && event.pid == event.tid)
        tracker_make_way(sharing->tracker, &event);
    ledger_handle(&sharing->ledger, shared);
    if (shared->kind < ARRAY_COUNT(kinds)) {
        event.kind = kinds[shared->kind];
        tracker_handle(sharing->tracker, &event);
    }
    return 0;
}

static void read_events(void *context)
{
    struct sharing *sharing = context;
    ring_buffer__consume(sharing->ring);
    uint64_t lost = sharing->program->control->lost_events + sharing->skipped_runs;
    if (lost != sharing->lost_events)
        tracker_handle(sharing->tracker,
                       &(struct task_event){.kind = TASK_EVENT_LOST, .time_ns = clock_monotonic_ns()});
    sharing->lost_events = lost;
    if (sharing->had_events)
        loop_timer_start_within(sharing->timer, on_timer, BATCH_MS);
}

static void reopen_cpu(void *context, int cpu)
{
    pool_reopen_cpu(&((struct sharing *)context)->pool, cpu);
}

/* An idle CPU has nothing to charge, and is left asleep, unless the whole machine is counted. */
static void flush(const struct sharing *sharing, bool rebound, bool machine)
{
    const struct program *program = sharing->program;
    for (uint32_t number = 0; number < program->cpu_count; number++) {
        const volatile struct shared_cpu *cpu = &program->cpus[number];
        if (cpu->current.account || (rebound && !cpu->idle) ||
            (machine && (program->control->counts_machine || cpu->machine.account)))
            program_flush_cpu(program, (int)number);
    }
}

static void commit(struct sharing *sharing, bool for_reading)
{
    bool rebound = false;
    if (ledger_commit(&sharing->ledger, &rebound))
        loop_timer_start_within(sharing->timer, on_timer, BATCH_MS);
    rebound |= sharing->ledger.accounts.closed.count > 0;
    if (rebound || for_reading)
        flush(sharing, rebound, for_reading);
    accounts_free_closed(&sharing->ledger.accounts);
}

void sharing_commit(struct sharing *sharing)
{
    commit(sharing, false);
}

static void on_timer(uv_timer_t *timer)
{
    struct sharing *sharing = timer->data;
    /* After a quiet batch, go back to being woken. That is asked for first, so that no event slips between.
     */
    sharing->program->control->wants_wakeup = sharing->eager || !sharing->had_events;
    sharing->had_events = false;
    tracker_sync(sharing->tracker);
    sharing_commit(sharing);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct sharing *sharing = poll->data;
    sharing->program->control->wants_wakeup = sharing->eager;
    read_events(sharing);
    sharing_commit(sharing);
    loop_timer_start_within(sharing->timer, on_timer, BATCH_MS);
}

void sharing_collect(struct sharing *sharing)
{
    uint64_t skipped = program_skipped_runs(sharing->program);
    if (skipped != sharing->skipped_runs) {
        sharing->skipped_runs = skipped;
        tracker_sync(sharing->tracker);
    }
    commit(sharing, true);
    accounts_collect(&sharing->ledger.accounts);
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < sharing->open_waits_ns + OPEN_WAITS_MS * NS_PER_MS)
        return;
    sharing->open_waits_ns = now_ns;
    accounts_find_open_waits(&sharing->ledger.accounts);
}

static uint16_t reads_for(const struct sharing_needs *needs)
{
    return !needs->hardware_events ? SHARED_READ_NEVER
           : needs->budget         ? SHARED_READ_IN_BUDGET
                                   : SHARED_READ_ALWAYS;
}

static void apply_needs(struct sharing *sharing)
{
    uint32_t reads = SHARED_READ_NEVER, budget = 0;
    bool command_lines = false;
    VEC_EACH(needs, &sharing->users) {
        reads = MAX(reads, reads_for(*needs));
        budget = MAX(budget, (*needs)->hardware_events ? (*needs)->budget : 0);
        command_lines |= (*needs)->command_lines;
    }
    volatile struct shared_control *control = sharing->program->control;
    control->default_reads = reads;
    control->budget = budget;
    control->wants_long_text = command_lines;
    sharing->eager = command_lines && !sharing->program->settings.offsets.mm;
    control->wants_wakeup = true;
}

static void destroy(struct sharing *sharing)
{
    loop_handle_destroy(sharing->poll);
    loop_handle_destroy(sharing->timer);
    tracker_destroy(sharing->tracker);
    ring_buffer__free(sharing->ring);
    ledger_deinit(&sharing->ledger);
    program_destroy(sharing->program);
    VEC_FREE(&sharing->users);
    free(sharing);
}

static struct program_size size_for(const struct sharing_needs *needs)
{
    return (struct program_size){MIN(needs->hardware_events + SPARE_HARDWARE_SLOTS, SHARED_HARDWARE_MAX),
                                 MIN(needs->software_events + SPARE_SOFTWARE_SLOTS, SHARED_SOFTWARE_MAX),
                                 needs->rows ? ACCOUNTS_WITH_ROWS : ACCOUNTS, needs->command_lines};
}

struct loader *sharing_prepare(uv_loop_t *loop, const struct sharing_needs *needs,
                               void (*done)(void *context), void *context)
{
    return instance ? NULL : loader_start(loop, size_for(needs), done, context);
}

static struct sharing *create(uv_loop_t *loop, const struct sharing_needs *needs, struct loader *loader,
                              struct error *error)
{
    struct program *program = loader_take(loader, size_for(needs), error);
    if (!program)
        return NULL;
    struct sharing *sharing = NEW(struct sharing);
    sharing->program = sharing->pool.program = program;
    ledger_init(&sharing->ledger, program);
    sharing->timer = loop_timer_create(loop, sharing);
    sharing->ring = ring_buffer__new(program->events_fd, handle_event, sharing, NULL);
    if (sharing->ring)
        sharing->poll = loop_poll_create(loop, program->events_fd, UV_READABLE, on_readable, sharing);
    if (!sharing->poll) {
        error_errno(error, errno, "cannot read the BPF program's events");
        destroy(sharing);
        return NULL;
    }
    sharing->tracker = tracker_create(loop, &(struct task_source){read_events, reopen_cpu, sharing});
    return sharing;
}

struct sharing *sharing_join(uv_loop_t *loop, const struct sharing_needs *needs, struct loader *loader,
                             struct error *error)
{
    if (!instance && !(instance = create(loop, needs, loader, error)))
        return NULL;
    VEC_PUSH(&instance->users, needs);
    apply_needs(instance);
    return instance;
}

void sharing_leave(struct sharing *sharing, const struct sharing_needs *needs)
{
    for (size_t i = sharing->users.count; i > 0; i--)
        if (sharing->users.items[i - 1] == needs)
            VEC_REMOVE(&sharing->users, i - 1);
    if (sharing->users.count > 0) {
        apply_needs(sharing);
        sharing_commit(sharing);
        return;
    }
    earlier_cost = sharing_cost();
    destroy(sharing);
    instance = NULL;
}

int sharing_take_counters(struct sharing *sharing, const struct perf_encoding *const *encodings, size_t count,
                          size_t *words, struct error *error)
{
    int slots[WATCH_EVENTS_MAX + 1];
    if (pool_take(&sharing->pool, encodings, count, slots, error) < 0)
        return -1;
    size_t hardware_slots = sharing->program->settings.hardware_slots;
    for (size_t i = 0; i < count; i++)
        words[i] = SHARED_COUNTERS + (size_t)slots[i] +
                   MIN((size_t)slots[i], hardware_slots) * (SHARED_HARDWARE_WORDS - 1);
    return 0;
}

bool sharing_has_counter(const struct sharing *sharing, const struct perf_encoding *encoding)
{
    return pool_has(&sharing->pool, encoding);
}

void sharing_release_counter(struct sharing *sharing, size_t word)
{
    size_t hardware_slots = sharing->program->settings.hardware_slots, position = word - SHARED_COUNTERS;
    size_t hardware_before = MIN(position / SHARED_HARDWARE_WORDS, hardware_slots);
    pool_release(&sharing->pool, (int)(position - hardware_before * (SHARED_HARDWARE_WORDS - 1)));
}

struct tracker *sharing_tracker(const struct sharing *sharing)
{
    return sharing->tracker;
}

struct ledger *sharing_ledger(struct sharing *sharing)
{
    return &sharing->ledger;
}

void sharing_tally_init(struct sharing *sharing, struct tally *tally, const struct sharing_needs *needs,
                        bool is_row)
{
    *tally = (struct tally){.words = memory_allocate(sharing->program->account_words, sizeof *tally->words),
                            .reads = reads_for(needs),
                            .is_row = is_row};
}

void sharing_tally_clear(const struct sharing *sharing, struct tally *tally)
{
    memset(tally->words, 0, sharing->program->account_words * sizeof *tally->words);
}

static void update_machine(const struct sharing *sharing)
{
    const tally_vec *tallies = &sharing->ledger.accounts.machine->tallies;
    bool hardware = false;
    VEC_EACH(tally, tallies)
        hardware |= (*tally)->reads != SHARED_READ_NEVER;
    program_account(sharing->program, SHARED_MACHINE_ACCOUNT)->reads =
        hardware ? SHARED_READ_ALWAYS : SHARED_READ_NEVER;
    sharing->program->control->counts_machine = tallies->count > 0;
}

void sharing_count_machine(struct sharing *sharing, struct tally *tally)
{
    sharing_collect(sharing);
    tallies_add(&sharing->ledger.accounts.machine->tallies, tally);
    update_machine(sharing);
}

void sharing_tally_deinit(struct sharing *sharing, struct tally *tally)
{
    accounts_remove_tally(&sharing->ledger.accounts, tally);
    update_machine(sharing);
    free(tally->words);
}

struct sharing_state sharing_state(const struct sharing *sharing)
{
    const struct program *program = sharing->program;
    return (struct sharing_state){.row_capacity = program->account_count / 2,
                                  .has_runtime = program->settings.offsets.runtime != 0,
                                  .has_io_wait = program->settings.offsets.state != 0,
                                  .untimed_threads = program->control->untimed_threads};
}

struct sharing_cost sharing_cost(void)
{
    struct sharing_cost cost = earlier_cost;
    for (uint32_t cpu = 0; instance && cpu < instance->program->cpu_count; cpu++) {
        cost.ns += instance->program->cpus[cpu].own_ns;
        cost.hardware_reads += instance->program->cpus[cpu].hardware_reads;
    }
    return cost;
}
