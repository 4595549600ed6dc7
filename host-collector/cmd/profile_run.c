#include "cmd/profile_run.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/progress.h"
#include "cmd/runtime.h"
#include "collect/profile/fetcher.h"
#include "io/loop.h"
#include "perf/event.h"
#include "views/flame/assemble.h"
#include "views/flame/formats.h"
#include "views/flame/ranking.h"

enum {
    TICK_MS = 100,
    FETCH_PERIOD_MS = 2000,
    START_LIMIT_MS = 30 * 1000,
    /* The last samples may need the names of a large file. */
    STOP_LIMIT_MS = 90 * 1000,
    FUNCTIONS_SHOWN = 15,
    FOLDED_SIZE_MAX = 1 << 30,
};

struct profile_run {
    const struct measure_options *measure;
    struct profile_options options;
    const struct flame_format *format; /* NULL if there is no file to write */
    struct output_file file;
    char partial_name[PATH_MAX]; /* "NAME.partial.html", for a profile that was cut off */
    struct runtime runtime;
    struct session *session;
    struct watch watch;
    VEC(struct fetcher *) fetchers;

    enum fetcher_stage stage; /* the one that the fetchers are in, or are being waited out of */
    uint64_t stage_ns, fetched_ns;
    uv_timer_t *timer;
    struct progress progress;
    uint64_t wall_ns, span_ns;
    bool declined; /* no guest could be sampled */
};

static size_t count_in_stage(const struct profile_run *run, enum fetcher_stage stage)
{
    size_t count = 0;
    VEC_EACH(fetcher, &run->fetchers)
        count += (*fetcher)->stage == stage;
    return count;
}

static void abandon_all(struct profile_run *run, enum fetcher_stage stage, const char *why)
{
    VEC_EACH(fetcher, &run->fetchers)
        if ((*fetcher)->stage == stage)
            fetcher_abandon(*fetcher, why);
}

static void enter(struct profile_run *run, enum fetcher_stage stage)
{
    run->stage = stage;
    run->stage_ns = clock_monotonic_ns();
}

static void announce(const struct profile_run *run, const struct guest_profile *guest)
{
    bool fell_back = !run->watch.events.count && guest->setup.period_ns;
    if (guest->failure[0])
        log_message("%s: %s", guest->vm.name, guest->failure);
    else if (guest->setup.off_cpu)
        log_message("%s: tracing where threads sleep", guest->vm.name);
    else
        log_message("%s: sampling %s at %u Hz%s", guest->vm.name, guest->setup.event, guest->setup.frequency,
                    fell_back ? ", since no PMU here can sample cycles (\"vmperf check\" says why)" : "");
}

static void advance(void *context)
{
    struct profile_run *run = context;
    if (run->stage == FETCHER_DONE || run->declined || count_in_stage(run, run->stage))
        return;
    if (run->stage == FETCHER_SAMPLING) {
        session_stop(run->session);
        return;
    }
    session_release(run->session);
    enter(run, run->stage == FETCHER_STARTING ? FETCHER_SAMPLING : FETCHER_DONE);
    if (run->stage == FETCHER_DONE)
        return;
    run->wall_ns = clock_wall_ns();
    /* The first page comes early, so that the progress line soon has a number. */
    run->fetched_ns = run->stage_ns - FETCH_PERIOD_MS / 2 * NS_PER_MS;
    VEC_EACH(fetcher, &run->fetchers)
        announce(run, &(*fetcher)->gathered);
    run->declined = !count_in_stage(run, FETCHER_SAMPLING);
    if (run->declined)
        session_fail(run->session);
}

static void poll_and_draw(struct profile_run *run, uint64_t now_ns)
{
    bool due = now_ns - run->fetched_ns >= FETCH_PERIOD_MS * NS_PER_MS;
    uint64_t samples = 0;
    VEC_EACH(fetcher, &run->fetchers) {
        if (due)
            fetcher_poll(*fetcher);
        samples = quantity_add(samples, (*fetcher)->gathered.samples);
    }
    if (due)
        run->fetched_ns = now_ns;
    /* COMMAND has the terminal. */
    if (!run->measure->command)
        progress_draw(&run->progress, now_ns - run->stage_ns, run->measure->duration_ns, samples);
}

static void on_tick(uv_timer_t *timer)
{
    struct profile_run *run = timer->data;
    uint64_t now_ns = clock_monotonic_ns();
    uint64_t limit_ms = run->stage == FETCHER_STARTING ? START_LIMIT_MS : STOP_LIMIT_MS;
    if (run->stage == FETCHER_SAMPLING)
        poll_and_draw(run, now_ns);
    else if (now_ns - run->stage_ns > limit_ms * NS_PER_MS)
        abandon_all(run, run->stage, "the agent did not answer in time");
    advance(run);
}

static void on_message(void *context, const char *text)
{
    struct profile_run *run = context;
    progress_clear(&run->progress);
    log_message("%s", text);
}

/* Only this watch has COMMAND's pid. */
static void on_connected(void *context, struct guest *guest, const struct watch *watch)
{
    (void)guest;
    struct profile_run *run = context;
    watch_deinit(&run->watch);
    watch_copy(&run->watch, watch);
}

static void on_leaving(void *context, struct guest *guest)
{
    struct profile_run *run = context;
    VEC_EACH(fetcher, &run->fetchers)
        if ((*fetcher)->link == guest->link)
            fetcher_abandon(*fetcher, "the VM has ended");
}

static int on_starting(void *context, struct error *error)
{
    (void)error;
    struct profile_run *run = context;
    struct fleet *fleet = session_fleet(run->session);
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        const struct guest *guest = fleet_guest(fleet, i);
        struct fetcher *fetcher = NEW(struct fetcher);
        *fetcher = (struct fetcher){.gathered = {.vm = guest->vm.identity, .is_local = guest->is_local},
                                    .changed = advance,
                                    .context = run};
        VEC_PUSH(&run->fetchers, fetcher);
        fetcher_start(fetcher, guest->link, &run->watch, &run->options);
    }
    enter(run, FETCHER_STARTING);
    session_hold(run->session);
    uv_timer_start(run->timer, on_tick, 0, TICK_MS);
    return 0;
}

static void on_ending(void *context)
{
    struct profile_run *run = context;
    progress_clear(&run->progress);
    run->span_ns = clock_monotonic_ns() - run->stage_ns;
    enter(run, FETCHER_STOPPING);
    session_hold(run->session);
    VEC_EACH(fetcher, &run->fetchers)
        fetcher_stop(*fetcher);
    advance(run);
}

/* A few megabytes of deep stacks with long names can fold to a disk's worth. */
static void drop_if_too_large(struct guest_profile *guest)
{
    if (flame_folded_size(&guest->copy.tree) <= FOLDED_SIZE_MAX)
        return;
    TEXT_COPY(guest->failure, "its folded stacks would take more than 1 GiB: write .pb.gz or .html");
    guest->samples = guest->weight = 0;
}

static void assemble(struct profile_run *run, struct report *report, bool keeps_addresses)
{
    report_init(report);
    report->keeps_addresses = keeps_addresses;
    AUTO_FREE const struct guest_profile **guests = memory_allocate(run->fetchers.count, sizeof *guests);
    for (size_t i = 0; i < run->fetchers.count; i++) {
        guests[i] = &run->fetchers.items[i]->gathered;
        if (run->format && run->format->write == flame_write_folded)
            drop_if_too_large(&run->fetchers.items[i]->gathered);
    }
    struct snapshot totals = {0};
    session_totals(run->session, &totals);
    profile_assemble(report, guests, run->fetchers.count, &run->watch, &totals);
    snapshot_deinit(&totals);
    report->wall_ns = run->wall_ns;
    report->span_ns = run->span_ns;
}

static void print_facts(const struct report_guest *guest)
{
    printf("\n%s\n", guest->name);
    VEC_EACH(fact, &guest->facts)
        printf("  %-8s %s (%s)\n", fact->label, fact->value, fact->detail);
}

static int write_file(struct profile_run *run, const struct report *report, enum output_step step,
                      struct error *error)
{
    if (!output_file_stream(&run->file, error))
        return -1;
    struct report detailed = {0};
    if (run->format->has_addresses)
        assemble(run, &detailed, true);
    run->format->write(run->file.stream, run->format->has_addresses ? &detailed : report);
    report_deinit(&detailed);
    return output_file_flush(&run->file, error) < 0 ? -1 : runtime_output_step(&run->runtime, step, error);
}

static int conclude(struct profile_run *run, const struct report *report, int status)
{
    bool cut_off = false, left_out = false;
    for (size_t i = 0; i < run->fetchers.count; i++) {
        const struct guest_profile *guest = &run->fetchers.items[i]->gathered;
        const struct report_guest *heading = &report->guests.items[i];
        bool began = guest->setup.frequency != 0;
        cut_off |= began && guest->failure[0];
        left_out |= !began;
        for (size_t note = 0; began && note < heading->notes.count; note++)
            log_message("%s: %s", heading->name, heading->notes.items[note].text);
    }
    if (!report->frames.items[0].weight) {
        if (run->format)
            log_message("there are no samples, so %s is not written", run->file.name);
        else
            log_message("there are no samples");
        return status ? status : STATUS_FAILED;
    }
    /* The file comes first: it must not depend on whether anyone reads the table. */
    struct error error;
    int written =
        run->format ? write_file(run, report, cut_off ? OUTPUT_PUBLISH_PARTIAL : OUTPUT_PUBLISH, &error) : 0;
    VEC_EACH(guest, &report->guests)
        print_facts(guest);
    ranking_write(stdout, report, FUNCTIONS_SHOWN, run->options.with_idle);
    command_flush_output();
    if (written < 0)
        return command_fail(STATUS_FAILED, &error);
    if (run->format && cut_off)
        log_message("wrote what there is to %s%s, and nothing to %s",
                    run->file.place.is_linked ? basename(run->partial_name) : run->partial_name,
                    run->file.place.is_linked ? " beside the link's target" : "", run->file.name);
    else if (run->format)
        log_message("wrote %s", run->file.name);
    /* Of every VM of the host, some may well have no agent; one that was asked for is missed. */
    bool failed = cut_off || (left_out && vm_filter_is_set(&run->measure->filter));
    return failed && !status ? STATUS_FAILED : status;
}

static bool has_unknown_event(const struct watch *watch)
{
    struct error error;
    return watch->events.count && perf_check_name(watch->events.items[0].name, &error) != PERF_NAME_KNOWN;
}

static int measure_and_write(struct profile_run *run)
{
    int status;
    run->timer = loop_timer_create(&run->runtime.loop, run);
    bool measured = session_run(run->session, &status);
    loop_handle_destroy(run->timer);
    progress_clear(&run->progress);
    run->stage = FETCHER_DONE;
    VEC_EACH(fetcher, &run->fetchers)
        fetcher_abandon(*fetcher, "its last samples were not waited for");
    if (!measured)
        return run->declined && has_unknown_event(&run->watch) ? STATUS_USAGE : status;
    struct report report;
    assemble(run, &report, false);
    status = conclude(run, &report, status);
    report_deinit(&report);
    return status;
}

static int open_output(struct profile_run *run, const char *path, struct error *error)
{
    run->format = flame_format_of(path);
    run->options.addresses = run->format->has_addresses;
    TEXT_FORMAT(run->partial_name, "%.*s.partial%s", (int)(strlen(path) - strlen(run->format->ending)), path,
                run->format->ending);
    const struct output_file_options file_options = {.needs_draft = true,
                                                     .partial_name = basename(run->partial_name)};
    if (output_file_open(&run->file, path, &file_options, error) < 0)
        return -1;
    runtime_plan_output(&run->runtime, &run->file);
    return 0;
}

int profile_run(const struct measure_options *measure, const struct profile_options *options,
                const char *path)
{
    struct profile_run run = {.measure = measure, .options = *options};
    struct error error;
    if (path && open_output(&run, path, &error) < 0)
        return command_fail(STATUS_FAILED, &error);

    watch_copy(&run.watch, &measure->watch);
    const struct session_options session = {
        .measure = measure,
        .hooks = {.context = &run,
                  .message = on_message,
                  .connected = on_connected,
                  .leaving = on_leaving,
                  .starting = on_starting,
                  .ending = on_ending},
        .no_counting = true,
    };
    int status;
    run.session = runtime_start_session(&run.runtime, session, &status);
    if (run.session)
        status = measure_and_write(&run);
    session_destroy(run.session);
    runtime_deinit(&run.runtime);
    if (path)
        output_file_close(&run.file);
    VEC_EACH(fetcher, &run.fetchers) {
        fetcher_deinit(*fetcher);
        free(*fetcher);
    }
    VEC_FREE(&run.fetchers);
    watch_deinit(&run.watch);
    return status;
}
