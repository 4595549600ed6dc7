#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "count/tool_events.h"
#include "support/unit.h"

#define WORK_NS (100 * NS_PER_MS)

static void note_ready(void *context)
{
    *(bool *)context = true;
}

static void work_in_a_child(void)
{
    pid_t child = fork();
    if (child == 0) {
        while (clock() < (clock_t)(WORK_NS / 1000))
            continue;
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
}

/* What the kernel's accounting lacks is estimated. It can leave out steal, which is not lacking. */
static void steal_is_not_taken_for_the_time_of_ended_children(void **state)
{
    (void)state;
    static const struct selection_listener listener = {.ready = note_ready};
    uv_loop_t loop = {0}; /* uv_loop_init keeps `data`, which holds the tracker */
    struct watch watch = {0};
    struct event_plan plan = {0};
    char pid[TEXT_NUMBER_SIZE];
    bool is_ready = false;
    uv_loop_init(&loop);
    TEXT_FORMAT(pid, "%d", getpid());
    assert_int_equal(watch_add_selector(&watch, TARGET_PID, pid, NULL), 0);
    struct selection *selection =
        selection_create(&loop, &watch, SELECTION_PLAIN, &listener, &is_ready, NULL);
    assert_non_null(selection);
    while (!is_ready)
        uv_run(&loop, UV_RUN_ONCE);
    VEC_ADD(&plan.events)->encoding.tool = TOOL_USER_TIME;
    VEC_ADD(&plan.events)->encoding.tool = TOOL_SYSTEM_TIME;
    struct tool_events *tools = tool_events_create(&plan, selection);
    tool_events_start(tools);
    work_in_a_child();

    struct guest_reading reading = {0};
    struct target_reading *target = VEC_ADD(&reading.targets);
    *target = (struct target_reading){
        .cpu_ns = 3 * WORK_NS, .stolen_ns = 2 * WORK_NS, .processes = 1, .peak_processes = 2};
    VEC_ADD(&target->events);
    VEC_ADD(&target->events);
    tool_events_read(tools, &reading);
    const struct reading *user = &target->events.items[0], *system = &target->events.items[1];
    assert_true(user->raw + system->raw > WORK_NS / 2);
    assert_int_equal(user->scaled + system->scaled, user->raw + system->raw);

    guest_reading_deinit(&reading);
    tool_events_destroy(tools);
    selection_destroy(selection);
    VEC_FREE(&plan.events);
    watch_deinit(&watch);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(steal_is_not_taken_for_the_time_of_ended_children)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
