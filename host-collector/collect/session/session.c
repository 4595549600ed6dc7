#include "collect/session/session.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/text.h"
#include "collect/session/advice.h"
#include "collect/session/force_quit.h"
#include "collect/session/preflight.h"
#include "collect/session/tick.h"
#include "io/loop.h"
#include "privsep/child.h"

enum {
    SCAN_PERIOD_MS = 1000,
    /* How long a guest can keep the start waiting; longer where something depends on its being attached. */
    ATTACH_LIMIT_MS = 6 * 1000,
    ATTACH_PATIENT_LIMIT_MS = 30 * 1000,
    /* How long a tick waits for readings; longer at the two ends, where no later reading makes up for one. */
    GRACE_MS = 500,
    GRACE_AT_ENDS_MS = 3000,
    COMMAND_END_LIMIT_MS = 2000,
};

enum phase {
    PHASE_ATTACHING,  /* for the guests to settle */
    PHASE_STARTING,   /* for the command's holds */
    PHASE_COLLECTING, /* in a tick, for the readings */
    PHASE_RESTING,    /* between ticks */
    PHASE_ENDING,     /* for the command's holds */
    PHASE_REAPING,    /* for COMMAND to end */
    PHASE_DONE,
};

struct session {
    struct session_options options;
    struct watch watch;
    struct broker_plan plan;
    struct session_shared shared;
    struct child child;
    struct fleet *fleet;
    struct tick tick;

    uv_timer_t *deadline; /* ends the wait of the present phase */
    uv_timer_t *step;     /* takes the next step from the loop, and so never from inside a link's callback */
    uv_timer_t *scan;
    uv_signal_t *signals[4];

    enum phase phase;
    bool overdue;
    unsigned holds;
    bool stopping; /* the next tick is the last */
    bool signalled;
    bool hurried; /* nothing is waited for any more, as after a second signal */
    uint64_t ticks;
    bool last_tick;
    int failure; /* the exit status of a run that failed, or 0 */
};

static void advance(struct session *session);

static void on_step(uv_timer_t *timer)
{
    advance(timer->data);
}

static void schedule_step(void *context)
{
    struct session *session = context;
    if (session->step && !uv_is_active((uv_handle_t *)session->step))
        uv_timer_start(session->step, on_step, 0, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    struct session *session = timer->data;
    session->overdue = true;
    advance(session);
}

/* `deadline_ns` is 0 for none. */
static void enter(struct session *session, enum phase phase, uint64_t deadline_ns)
{
    session->phase = phase;
    session->overdue = false;
    uv_timer_stop(session->deadline);
    if (deadline_ns)
        loop_timer_start_at(session->deadline, on_deadline, deadline_ns);
    schedule_step(session);
}

static uint64_t in_ms(uint64_t ms)
{
    return clock_monotonic_ns() + ms * NS_PER_MS;
}

static void reap(struct session *session)
{
    if (child_is_running(&session->child)) {
        voice_say(&session->shared.voice, "stopping %s, which is still running", session->child.program);
        broker_signal_command(fleet_broker(session->fleet), SIGTERM, NULL);
    }
    enter(session, PHASE_REAPING, in_ms(COMMAND_END_LIMIT_MS));
}

static void fail(struct session *session, int status, const struct error *error)
{
    /* A reader that has had enough, such as head, needs no message. */
    if (error && !(error->code == EPIPE && text_after(error->text, "cannot write")))
        voice_say(&session->shared.voice, "%s", error->text);
    session->failure = status;
    reap(session);
}

static void pass_on_notices(struct session *session)
{
    struct session_shared *shared = &session->shared;
    for (const char *notice; (notice = host_source_take_notice(shared->host));)
        voice_say(&shared->voice, "%s", notice);
    for (const char *notice; shared->exits && (notice = exits_source_take_notice(shared->exits));)
        voice_say(&shared->voice, "%s", notice);
}

static void finish_attaching(struct session *session)
{
    int status = preflight_check_agents(&session->shared, session->fleet);
    if (status != STATUS_OK) {
        fail(session, status, NULL);
        return;
    }
    session->shared.started = true;
    for (size_t i = 0; i < fleet_count(session->fleet); i++) {
        struct measured_vm *vm = fleet_guest(session->fleet, i)->owner;
        advice_on_agent(vm);
        advice_on_events(vm);
        if (!measured_vm_is_ready(vm) && !session->options.endless)
            measured_vm_say(vm, false, "the agent has not attached in time; starting without it");
    }
    pass_on_notices(session);
    const struct session_hooks *hooks = &session->options.hooks;
    struct error error;
    if (hooks->starting && hooks->starting(hooks->context, &error) < 0)
        fail(session, STATUS_FAILED, &error);
    else if (!session->failure)
        enter(session, PHASE_STARTING, 0);
}

static uint64_t end_of_run(const struct session *session)
{
    uint64_t duration_ns = session->options.measure->duration_ns;
    return duration_ns && session->ticks ? session->tick.first_ns + duration_ns : UINT64_MAX;
}

static void begin_tick(struct session *session)
{
    session->last_tick = session->ticks && (session->stopping || clock_monotonic_ns() >= end_of_run(session));
    uint64_t grace_ms = MIN(session->options.measure->interval_ns / NS_PER_MS / 2, (uint64_t)GRACE_MS);
    if (session->last_tick || (!session->ticks && session->child.pid))
        grace_ms = GRACE_AT_ENDS_MS;
    tick_begin(&session->tick, session->fleet, session->last_tick);
    enter(session, PHASE_COLLECTING, in_ms(grace_ms));
}

static int launch_command(struct session *session, struct error *error)
{
    if (!session->options.measure->filter.local)
        voice_say(&session->shared.voice, "running %s on this host, not in a guest", session->child.program);
    return child_launch(&session->child, error);
}

static void end_run(struct session *session)
{
    uv_timer_stop(session->scan);
    session->stopping = true;
    for (size_t i = 0; i < fleet_count(session->fleet); i++)
        advice_at_end(fleet_guest(session->fleet, i)->owner);
    enter(session, PHASE_ENDING, 0);
    if (session->options.hooks.ending)
        session->options.hooks.ending(session->options.hooks.context);
}

static void end_tick(struct session *session)
{
    struct error error;
    if (tick_end(&session->tick, session->fleet, &session->options.hooks, &error) < 0) {
        fail(session, STATUS_FAILED, &error);
        return;
    }
    pass_on_notices(session);
    if (session->failure)
        return;
    if (session->last_tick) {
        end_run(session);
        return;
    }
    fleet_sweep(session->fleet);
    if (session->ticks++ == 0 && session->child.pid && !session->stopping &&
        launch_command(session, &error) < 0) {
        fail(session, session->child.status, &error);
        return;
    }
    /* Ticks keep to a grid from the baseline. Those that were missed are not made up for. */
    uint64_t interval_ns = session->options.measure->interval_ns;
    uint64_t passed = (clock_monotonic_ns() - session->tick.first_ns) / interval_ns;
    enter(session, PHASE_RESTING,
          MIN(session->tick.first_ns + (passed + 1) * interval_ns, end_of_run(session)));
}

static bool all_ready(const struct session *session)
{
    for (size_t i = 0; i < fleet_count(session->fleet); i++)
        if (!measured_vm_is_ready(fleet_guest(session->fleet, i)->owner))
            return false;
    return true;
}

/* That is a failure only where somebody waits for totals. */
static void stop_before_the_start(struct session *session)
{
    bool abandoned = session->hurried && !session->signalled;
    if (session->options.endless || abandoned) {
        reap(session);
        return;
    }
    voice_say(&session->shared.voice, "stopped before the measurement began");
    fail(session, STATUS_FAILED, NULL);
}

static void advance(struct session *session)
{
    if (session->stopping && session->phase <= PHASE_STARTING)
        stop_before_the_start(session);
    switch (session->phase) {
    case PHASE_ATTACHING:
        if (session->overdue || all_ready(session))
            finish_attaching(session);
        break;
    case PHASE_STARTING:
        if (!session->holds)
            begin_tick(session);
        break;
    case PHASE_COLLECTING:
        if (session->overdue || session->hurried || tick_is_complete(session->fleet))
            end_tick(session);
        break;
    case PHASE_RESTING:
        if (session->overdue || session->stopping)
            begin_tick(session);
        break;
    case PHASE_ENDING:
        if (!session->holds || session->hurried)
            reap(session);
        break;
    case PHASE_REAPING:
        if (session->overdue || !child_is_running(&session->child))
            enter(session, PHASE_DONE, 0);
        break;
    case PHASE_DONE:
        uv_stop(fleet_loop(session->fleet));
        break;
    }
}

void session_stop(struct session *session)
{
    session->stopping = true;
    schedule_step(session);
}

void session_abandon(struct session *session)
{
    session->hurried = true;
    session_stop(session);
}

void session_fail(struct session *session)
{
    if (session->phase < PHASE_REAPING)
        fail(session, STATUS_FAILED, NULL);
}

void session_hold(struct session *session)
{
    session->holds++;
}

void session_release(struct session *session)
{
    session->holds--;
    schedule_step(session);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct session *session = handle->data;
    force_quit_note_delivery();
    if (number != SIGCHLD) {
        /* A closing terminal sends SIGHUP more than once. */
        session->hurried |= number != SIGHUP && (session->options.endless || session->signalled ||
                                                 session->phase == PHASE_ENDING);
        session->signalled = true;
        session_stop(session);
    } else if (!child_is_running(&session->child) && session->child.ended) {
        session_stop(session);
    }
}

static void on_scan(uv_timer_t *timer)
{
    struct session *session = timer->data;
    struct error error;
    if (session->phase < PHASE_ENDING && fleet_scan(session->fleet, &error) < 0)
        fail(session, STATUS_FAILED, &error);
}

static void on_guest_added(void *context, struct guest *guest)
{
    struct session *session = context;
    guest->owner = measured_vm_create(&session->shared, guest);
    if (session->ticks)
        measured_vm_say(guest->owner, false, "the VM has started");
}

static void on_guest_changed(void *context, struct guest *guest)
{
    (void)context;
    measured_vm_agent_changed(guest->owner);
}

static void on_guest_removed(void *context, struct guest *guest)
{
    struct session *session = context;
    if (session->phase < PHASE_ENDING && guest->gone && guest->has_host_side) {
        measured_vm_say(guest->owner, false, "the VM has ended");
        advice_at_end(guest->owner);
    }
    if (session->options.hooks.leaving)
        session->options.hooks.leaving(session->options.hooks.context, guest);
    measured_vm_destroy(guest->owner);
}

/* All that must be done while this process has its rights. Returns an exit status. */
static int prepare(struct session *session, struct error *error)
{
    const struct measure_options *measure = session->options.measure;
    struct session_shared *shared = &session->shared;
    for (size_t i = 0; i < session->options.file_count; i++)
        VEC_PUSH(&session->plan.files, session->options.files[i]);
    shared->host = host_source_create(&measure->host_events, measure->per_vcpu, &session->plan, error);
    if (!shared->host)
        return STATUS_USAGE;
    if (measure->exits != EXITS_OFF)
        shared->exits = exits_source_create(
            &(struct exits_options){measure->exits, measure->per_vcpu, measure->attribute_exits},
            &session->plan);
    shared->verdicts = verdict_source_create(&session->plan);

    if (measure->command && child_prepare(&session->child, measure->command, error) < 0)
        return STATUS_FAILED;
    session->plan.command = session->child.pid;
    watch_copy(&session->watch, &measure->watch);
    VEC_EACH(selector, &session->watch.selectors)
        if (selector->kind == TARGET_COMMAND)
            TEXT_FORMAT(selector->argument, "%d", session->child.pid);

    const struct fleet_options fleet = {
        .filter = &measure->filter,
        .plan = &session->plan,
        .redial = true,
        .hooks = {session, on_guest_added, on_guest_changed, on_guest_removed},
    };
    session->fleet = fleet_create(&fleet, error);
    return session->fleet ? STATUS_OK : STATUS_FAILED;
}

struct session *session_create(const struct session_options *options, int *status)
{
    struct session *session = NEW(struct session);
    session->options = *options;
    session->shared = (struct session_shared){
        .options = &session->options,
        .watch = &session->watch,
        .voice = {.hook = options->hooks.message, .context = options->hooks.context},
        .context = session,
        .progress = schedule_step,
    };
    struct error error;
    *status = prepare(session, &error);
    if (*status != STATUS_OK) {
        command_fail((enum exit_status) * status, &error);
        session_destroy(session);
        return NULL;
    }
    uv_loop_t *loop = fleet_loop(session->fleet);
    session->tick.merge = merge_create(!options->endless);
    session->deadline = loop_timer_create(loop, session);
    session->step = loop_timer_create(loop, session);
    session->scan = loop_timer_create(loop, session);
    const int signals[ARRAY_COUNT(session->signals)] = {SIGINT, SIGTERM, SIGCHLD, SIGHUP};
    /* A lost terminal must not cost a recording. But nohup means to go on, and a service reloads. */
    struct sigaction hangup;
    bool ends_on_hangup =
        !options->endless && sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN;
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++)
        if (signals[i] != SIGHUP || ends_on_hangup)
            session->signals[i] = loop_signal_create(loop, signals[i], on_signal, session);
    force_quit_arm();
    return session;
}

void session_destroy(struct session *session)
{
    if (!session)
        return;
    session->phase = PHASE_DONE;
    if (session->fleet)
        fleet_close_guests(session->fleet);
    if (session->shared.exits)
        exits_source_destroy(session->shared.exits);
    loop_handle_destroy(session->deadline);
    loop_handle_destroy(session->step);
    loop_handle_destroy(session->scan);
    session->step = NULL;
    for (size_t i = 0; i < ARRAY_COUNT(session->signals); i++)
        loop_handle_destroy(session->signals[i]);
    fleet_destroy(session->fleet);
    child_deinit(&session->child);
    if (session->shared.verdicts)
        verdict_source_destroy(session->shared.verdicts);
    if (session->shared.host)
        host_source_destroy(session->shared.host);
    voice_deinit(&session->shared.voice);
    tick_deinit(&session->tick);
    watch_deinit(&session->watch);
    broker_plan_deinit(&session->plan);
    free(session);
}

static uint64_t attach_limit_ms(const struct session *session)
{
    if (session->child.pid || session->options.measure->required.count)
        return ATTACH_PATIENT_LIMIT_MS;
    return session->options.endless ? 0 : ATTACH_LIMIT_MS;
}

bool session_run(struct session *session, int *status)
{
    struct error error;
    if (fleet_scan(session->fleet, &error) < 0) {
        voice_say(&session->shared.voice, "%s", error.text);
        session->failure = STATUS_FAILED;
    } else {
        session->failure = preflight_check_guests(&session->shared, session->fleet);
    }
    if (!session->failure) {
        if (session->plan.discover)
            uv_timer_start(session->scan, on_scan, SCAN_PERIOD_MS, SCAN_PERIOD_MS);
        enter(session, PHASE_ATTACHING, in_ms(attach_limit_ms(session)));
        uv_run(fleet_loop(session->fleet), UV_RUN_DEFAULT);
    }
    *status = session->failure ? session->failure : session->child.status;
    if (child_is_running(&session->child)) {
        voice_say(&session->shared.voice, "%s has not stopped; it is pid %d", session->child.program,
                  session->child.pid);
        *status = STATUS_FAILED;
    }
    return !session->failure;
}

void session_rewatch(struct session *session)
{
    for (size_t i = 0; i < fleet_count(session->fleet); i++)
        measured_vm_rewatch(fleet_guest(session->fleet, i)->owner);
}

void session_totals(const struct session *session, struct snapshot *totals)
{
    merge_totals(session->tick.merge, totals);
}

struct fleet *session_fleet(const struct session *session)
{
    return session->fleet;
}
