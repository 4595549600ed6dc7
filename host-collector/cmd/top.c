/* vmperf top: every VM of this host, live, in the terminal. */
#include <unistd.h>

#include "base/command.h"
#include "base/log.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/runtime.h"
#include "views/top/draw.h"
#include "views/top/terminal.h"

struct top {
    struct runtime runtime;
    struct session *session;
    struct terminal *terminal;
    struct view view;
    bool on_screen;
};

static void on_stale(void *context)
{
    struct top *top = context;
    if (view_wants_totals(&top->view)) {
        struct snapshot totals = {0};
        session_totals(top->session, &totals);
        view_take_totals(&top->view, &totals);
        snapshot_deinit(&totals);
    }
    draw_screen(&top->view, terminal_canvas(top->terminal));
    terminal_show(top->terminal);
}

static void on_ended(void *context)
{
    session_abandon(((struct top *)context)->session);
}

static void on_key(void *context, int key)
{
    struct top *top = context;
    if (top->view.done)
        return;
    view_take_key(&top->view, key);
    if (top->view.done)
        session_abandon(top->session);
}

/* The screen is taken only now, so that a run that cannot start fails as any other command does. */
static int on_starting(void *context, struct error *error)
{
    (void)error;
    struct top *top = context;
    struct terminal_hooks hooks = {top, on_key, on_stale, on_ended};
    terminal_start(top->terminal, &top->runtime.loop, &hooks);
    top->on_screen = true;
    on_stale(top);
    return 0;
}

static int on_interval(void *context, const struct snapshot *interval, struct error *error)
{
    (void)error;
    struct top *top = context;
    view_take_interval(&top->view, interval);
    if (top->on_screen && !top->view.done)
        on_stale(top);
    return 0;
}

static void on_message(void *context, const char *text)
{
    view_take_message(&((struct top *)context)->view, text);
}

static int run(struct top *top, const struct measure_options *measure)
{
    struct session_options options = {
        .measure = measure,
        .hooks = {top, .interval = on_interval, .message = on_message, .starting = on_starting},
        .is_live = true,
    };
    int status;
    top->session = runtime_start_session(&top->runtime, options, &status);
    if (top->session) {
        session_run(top->session, &status);
        if (top->on_screen)
            terminal_stop(top->terminal);
        session_destroy(top->session);
    }
    runtime_deinit(&top->runtime);
    VEC_EACH(message, &top->view.messages)
        log_message("%s", *message);
    return status;
}

static int show(struct measure_options *measure)
{
    struct error error;
    measure->watch.waits = WAITS_ON;
    if (measure_finish(measure, &measure_usual_defaults, NULL, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    measure->per_vcpu = true;
    measure->attribute_steal = !measure->filter.local;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        log_message(
            "top needs a terminal. For a pipe or a file use vmperf stat, which takes the same flags.");
        return STATUS_USAGE;
    }
    struct top top = {.terminal = terminal_create(&error)};
    if (!top.terminal)
        return command_fail(STATUS_FAILED, &error);
    view_init(&top.view, measure->interval_ns);
    int status = run(&top, measure);
    view_deinit(&top.view);
    terminal_destroy(top.terminal);
    return status;
}

int top_command(int argc, char **argv)
{
    struct measure_options measure = {0};
    const struct option_group groups[] = {
        vm_filter_options(&measure.filter), measure_target_options(&measure),
        measure_event_options(&measure),    measure_host_options(&measure),
        measure_detail_options(&measure),   measure_interval_options(&measure),
    };
    struct options options = {
        .usage = "vmperf top [WHERE] [WHAT] [-I MS]",
        .about =
            "Shows every VM live: CPU, steal, exits, and the state of its vPMU and agent. Enter opens a VM,\n"
            "? lists the keys, and q quits.",
        .examples = "  vmperf top                         every VM, and the five busiest programs in each\n"
                    "  vmperf top --vm 'web*' -n nginx    some VMs, and nginx in them\n"
                    "  vmperf top --local                 this machine's own processes",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = measure_hints,
    };
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = show(&measure);
    measure_options_deinit(&measure);
    return status;
}
