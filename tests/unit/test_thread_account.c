/* Threads' accounts and tallies, against a simulated kernel whose threads' times are known. */
#include "base/clock.h"
#include "base/memory.h"
#include "count/bpf/threads.h"
#include "support/random.h"
#include "support/unit.h"

#define MS NS_PER_MS

enum {
    SLOTS = 6,
    COLLECTORS = 3
};

struct simulated_thread {
    uint32_t tid; /* 0 if there is none in this slot */
    uint64_t start_ns, changed_ns;
    enum thread_state state;
    struct thread_usage usage;
    bool has_false_wait;
};

/* It has a tally for each slot, which takes whichever thread is in that slot. */
struct collector {
    struct tally *tallies[SLOTS];
    uint64_t start_ns;
};

struct machine {
    struct random random;
    uint64_t now_ns;
    struct counting_control control;
    struct threads threads;
    struct simulated_thread slots[SLOTS];
    struct collector collectors[COLLECTORS];
    uint32_t last_tid;
};

static const struct event_origins no_events;

static enum interest classify(void *context, const struct thread *thread, const char *comm,
                              tally_vec *tallies)
{
    (void)comm;
    VEC_PUSH(tallies, ((struct collector *)context)->tallies[thread->task - 1]);
    return INTEREST_IN_THREADS;
}

static void report(struct machine *machine, size_t slot, enum record_kind kind)
{
    const struct simulated_thread *simulated = &machine->slots[slot];
    struct record record = {.time_ns = machine->now_ns, .task = slot + 1, .pid = 1, .kind = kind};
    record.flags = RECORD_HAS_THREAD | (kind == RECORD_EXIT ? RECORD_EXITING : 0);
    record.thread = (struct record_thread){.usage = simulated->usage,
                                           .since = simulated->changed_ns,
                                           .start_ns = simulated->start_ns,
                                           .tid = simulated->tid,
                                           .state = simulated->state,
                                           .has_false_wait = simulated->has_false_wait};
    struct thread *thread = threads_find_or_add(&machine->threads, &record);
    uint64_t run_ns = threads_charge(&machine->threads, thread, &record);
    if (kind == RECORD_EXIT)
        threads_end(&machine->threads, thread, &record);
    else
        threads_refresh(&machine->threads, thread, &record, run_ns);
}

static void list(struct machine *machine)
{
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (machine->slots[slot].tid)
            report(machine, slot, RECORD_SNAPSHOT);
}

static void set_state(struct machine *machine, size_t slot, enum thread_state state)
{
    struct simulated_thread *thread = &machine->slots[slot];
    uint64_t passed_ns = machine->now_ns - thread->changed_ns;
    thread->usage.run_ns += thread->state == THREAD_RUNNING ? passed_ns : 0;
    thread->usage.wait_ns += thread->state == THREAD_QUEUED || thread->has_false_wait ? passed_ns : 0;
    thread->usage.sleeps += state >= THREAD_ASLEEP;
    thread->state = state;
    thread->changed_ns = machine->now_ns;
    thread->has_false_wait = false;
}

static void start_thread(struct machine *machine, size_t slot)
{
    machine->slots[slot] = (struct simulated_thread){.tid = 1 + ++machine->last_tid,
                                                     .start_ns = machine->now_ns,
                                                     .changed_ns = machine->now_ns,
                                                     .state = THREAD_QUEUED};
}

static void start_collector(struct machine *machine, struct collector *collector)
{
    for (size_t slot = 0; slot < SLOTS; slot++)
        collector->tallies[slot] = tally_create(&no_events);
    threads_add_classifier(&machine->threads, (struct thread_classifier){classify, collector});
    list(machine);
    for (size_t slot = 0; slot < SLOTS; slot++)
        tally_fold(collector->tallies[slot], (struct tally_clock){0}, &(struct event_counts){0});
    collector->start_ns = machine->now_ns;
}

static void stop_collector(struct machine *machine, struct collector *collector)
{
    threads_remove_classifier(&machine->threads, collector);
    for (size_t slot = 0; collector->start_ns && slot < SLOTS; slot++)
        tally_close(collector->tallies[slot]);
    collector->start_ns = 0;
}

static int set_up(void **state)
{
    struct machine *machine = *state = NEW(struct machine);
    machine->random = random_seeded(20);
    machine->now_ns = 1000 * MS;
    machine->threads.control = &machine->control;
    return 0;
}

static int tear_down(void **state)
{
    struct machine *machine = *state;
    for (size_t i = 0; i < COLLECTORS; i++)
        stop_collector(machine, &machine->collectors[i]);
    threads_deinit(&machine->threads);
    free(machine);
    return 0;
}

static void change_a_thread(struct machine *machine)
{
    size_t slot = random_below(&machine->random, SLOTS);
    struct simulated_thread *thread = &machine->slots[slot];
    if (!thread->tid) {
        start_thread(machine, slot);
    } else if (thread->state != THREAD_RUNNING) {
        set_state(machine, slot, thread->state == THREAD_QUEUED ? THREAD_RUNNING : THREAD_QUEUED);
    } else if (random_below(&machine->random, 20) == 0) {
        /* Some exits are lost. */
        if (random_below(&machine->random, 4))
            report(machine, slot, RECORD_EXIT);
        thread->tid = 0;
    } else {
        set_state(
            machine, slot,
            (enum thread_state)random_between(&machine->random, THREAD_QUEUED, THREAD_AWAITS_COMPLETIONS));
        thread->has_false_wait = thread->state != THREAD_QUEUED && random_below(&machine->random, 8) == 0;
        if (random_below(&machine->random, 2))
            report(machine, slot, RECORD_SWITCH);
    }
}

static void no_threads_parts_exceed_the_time_that_passed(void **state)
{
    struct machine *machine = *state;
    uint64_t checked_ns = 0;
    for (int round = 0; round < 200000; round++) {
        machine->now_ns +=
            1 + random_below(&machine->random, random_below(&machine->random, 50) ? MS : 500 * MS);
        /* The two clocks may be out of step by any amount. */
        machine->threads.clock_offset_ns =
            random_below(&machine->random, 10) ? 0 : random_below(&machine->random, 40 * MS) - 20 * MS;
        struct collector *collector = &machine->collectors[random_below(&machine->random, COLLECTORS)];
        uint64_t choice = random_below(&machine->random, 200);
        if (choice == 0 && collector->start_ns)
            stop_collector(machine, collector);
        else if (choice == 0)
            start_collector(machine, collector);
        else if (choice < 10)
            list(machine);
        else
            change_a_thread(machine);
        for (size_t slot = 0; collector->start_ns && slot < SLOTS; slot++) {
            const struct tally *tally = collector->tallies[slot];
            uint64_t parts_ns = tally->usage.run_ns + tally->usage.wait_ns + tally->io_ns +
                                tally->stopped_ns + tally->blocked_ns;
            assert_true(parts_ns <= machine->now_ns - collector->start_ns);
            assert_true(tally->threads <= 1);
            checked_ns += parts_ns;
        }
    }
    assert_true(checked_ns > 0);
}

static void pass(struct machine *machine, enum thread_state state, uint64_t ms, bool is_seen)
{
    set_state(machine, 0, state);
    if (is_seen && state >= THREAD_ASLEEP)
        report(machine, 0, RECORD_SWITCH);
    machine->now_ns += ms * MS;
}

static const struct tally *watch_one_thread(struct machine *machine, enum thread_state state)
{
    start_thread(machine, 0);
    pass(machine, state, 700, false);
    start_collector(machine, machine->collectors);
    return machine->collectors->tallies[0];
}

static void a_wait_that_never_ends_is_charged_from_the_start(void **state)
{
    struct machine *machine = *state;
    const struct tally *tally = watch_one_thread(machine, THREAD_QUEUED);
    machine->now_ns += 300 * MS;
    list(machine);
    assert_int_equal(tally->usage.wait_ns, 300 * MS);
    pass(machine, THREAD_RUNNING, 5, false);
    pass(machine, THREAD_IN_IO, 200, false);
    list(machine);
    machine->now_ns += 100 * MS;
    list(machine);
    assert_true(tally->usage.wait_ns == 300 * MS && tally->usage.run_ns == 5 * MS);
    assert_true(tally->io_ns == 300 * MS && tally->sleep_estimate_ns == 0);
}

static void io_is_exact_with_every_switch_and_else_an_estimate(void **state)
{
    struct machine *machine = *state;
    const struct tally *tally = watch_one_thread(machine, THREAD_ASLEEP);
    for (int is_seen = 1; is_seen >= 0; is_seen--) {
        for (int i = 0; i < 10; i++) {
            pass(machine, THREAD_QUEUED, 1, is_seen);
            pass(machine, THREAD_RUNNING, 1, is_seen);
            pass(machine, THREAD_IN_IO, 8, is_seen);
        }
        pass(machine, THREAD_QUEUED, 0, is_seen);
        pass(machine, THREAD_RUNNING, 0, is_seen);
        pass(machine, THREAD_ASLEEP, 400, is_seen);
        list(machine);
        assert_int_equal(tally->io_ns, is_seen ? 80 * MS : 160 * MS);
        assert_int_equal(tally->sleep_estimate_ns > 0, !is_seen);
        /* A window sees one of the next burst's sleeps end. */
        thread_account_sample_sleep(&threads_find(&machine->threads, 1)->account, 8 * MS + 10 * MS / 13,
                                    true);
    }
}

static void a_sleep_that_the_kernel_takes_for_a_wait_is_not_one(void **state)
{
    struct machine *machine = *state;
    const struct tally *tally = watch_one_thread(machine, THREAD_RUNNING);
    pass(machine, THREAD_ASLEEP, 900, true);
    machine->slots[0].has_false_wait = true;
    report(machine, 0, RECORD_SNAPSHOT);
    pass(machine, THREAD_QUEUED, 3, true);
    pass(machine, THREAD_RUNNING, 1, true);
    list(machine);
    assert_int_equal(tally->usage.wait_ns, 3 * MS);
}

static struct reading fold(struct tally *tally, uint64_t run_ns, uint64_t traced_ns)
{
    struct reading total = {0};
    tally->usage.run_ns = run_ns;
    tally->traced_ns = traced_ns;
    tally_fold(tally, (struct tally_clock){.cpu_ns = run_ns},
               &(struct event_counts){.events = {&total, 1, 1}});
    return total;
}

static void counters_are_scaled_only_for_what_was_not_read(void **state)
{
    (void)state;
    const struct event_origins origins = {{FROM_COUNTER}, {{.slot = 0, .clock = 1}}, 1};
    struct tally *tally = tally_create(&origins);
    struct reading total = fold(tally, MS, 0);
    assert_true(total.running_ns == 0 && total.unscheduled_ns == MS);

    /* A fifth of this slice is the scheduler program's own time. */
    struct slice slice = {.ends_in_switch = true,
                          .gross_ns = 50000,
                          .net_ns = 40000,
                          .counted_ns = 40000,
                          .counter_count = 2,
                          .counts = {30000, 50000}};
    tally_add_slice(tally, &slice, 0);
    total = fold(tally, 51000, 51000);
    assert_true(total.raw == 30000 && total.scaled == 30000 && total.running_ns == total.enabled_ns);

    tally_add_slice(tally, &slice, 50);
    tally->usage.sleeps = 100;
    total = fold(tally, 50000 + 99 * 40000, 0);
    assert_true(total.raw == 30000 && total.running_ns == 50000);
    assert_int_equal(total.scaled, 100 * 30000);

    /* The group had the PMU for a quarter of the slice. */
    slice.counts[0] = 7500;
    slice.counts[1] = 10000;
    slice.gross_ns = slice.net_ns;
    tally_add_slice(tally, &slice, 0);
    tally->usage.sleeps = 1;
    total = fold(tally, 40000, 40000);
    assert_true(total.scaled == 30000 && total.running_ns == 10000 && total.enabled_ns == 40000);
    tally_close(tally);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(no_threads_parts_exceed_the_time_that_passed),
        CASE(a_wait_that_never_ends_is_charged_from_the_start),
        CASE(io_is_exact_with_every_switch_and_else_an_estimate),
        CASE(a_sleep_that_the_kernel_takes_for_a_wait_is_not_one),
        cmocka_unit_test(counters_are_scaled_only_for_what_was_not_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
