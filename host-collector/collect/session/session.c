#include "collect/session/session.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/text.h"
#include "collect/session/advice.h"
#include "collect/session/force_quit.h"
#include "collect/session/preflight.h"
#include "collect/session/tick.h"
#include "io/loop.h"

enum {
    SCAN_PERIOD_MS = 1000,
    /*
     * How long a guest can keep the start waiting. It is SLOW_AGENT_LIMIT_MS for an agent that has said
     * hello, and where something depends on its being attached.
     */
    ATTACH_LIMIT_MS = 6 * 1000,
    /* How long a tick waits for readings; longer at the two ends, where no later reading makes up for one. */
    GRACE_MS = 500,
    GRACE_AT_ENDS_MS = 3000,
    /* How much longer it waits for the broker, whose part no later reading makes up for either. */
    BROKER_GRACE_MS = 1000,
    COMMAND_END_LIMIT_MS = 2000,
    /* An endless run does not wait for agents, only for the host side. */
    ATTACH_ENDLESS_LIMIT_MS = 1000,
    HOST_FACTS_LIMIT_MS = 5000,
    /* How much longer a run goes on for a VM that it began to follow late. */
    FOLLOW_LIMIT_MS = 10 * 1000,
};

enum session_phase {
    PHASE_SCANNING,   /* for the first scan */
    PHASE_ATTACHING,  /* for the guests to settle */
    PHASE_LINGERING,  /* for the agents that are there, but slow */
    PHASE_STARTING,   /* for the command's holds */
    PHASE_COLLECTING, /* in a tick, for the readings */
    PHASE_CLOSING,    /* in a tick, for the broker alone */
    PHASE_RESTING,    /* between ticks */
    PHASE_EXPLAINING, /* for the host's facts, to explain suspect counts */
    PHASE_ENDING,     /* for the command's holds */
    PHASE_REAPING,    /* for COMMAND to end */
    PHASE_DONE,
};

struct session {
    struct session_options options;
    struct watch watch;
    struct session_shared shared;
    struct fleet *fleet;
    struct tick tick;

    uv_timer_t *deadline; /* ends the wait of the present phase */
    uv_timer_t *step;     /* takes the next step from the loop, and so never from inside a link's callback */
    uv_timer_t *scan;
    uv_signal_t *signals[4];

    enum session_phase phase;
    bool wait_is_over;
    unsigned holds;
    bool stopping; /* the next tick is the last */
    bool signalled;
    bool is_abandoned; /* nothing is waited for any more, as after a second signal */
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
    session->wait_is_over = true;
    advance(session);
}

/* `deadline_ns` is 0 for none. */
static void enter(struct session *session, enum session_phase phase, uint64_t deadline_ns)
{
    session->phase = phase;
    session->wait_is_over = false;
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
    if (child_is_running(session->options.command)) {
        notices_say(&session->shared.messages, "stopping %s, which is still running",
                    session->options.command->program);
        broker_send(session->options.broker, (struct broker_request){.kind = REQUEST_STOP_COMMAND}, NULL,
                    NULL);
    }
    enter(session, PHASE_REAPING, in_ms(COMMAND_END_LIMIT_MS));
}

static void fail(struct session *session, int status, const struct error *error)
{
    /* A reader that has had enough, such as head, needs no message. */
    if (error && !(error->code == EPIPE && text_after(error->text, "cannot write")))
        notices_say(&session->shared.messages, "%s", error->text);
    session->failure = status;
    reap(session);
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
        if (!measured_vm_agent_is_ready(vm) && !session->options.endless)
            notices_say(&vm->notices, "the agent has not attached in time; starting without it");
    }
    notices_release(&session->shared.host_notices);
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
    if (!duration_ns || !session->ticks)
        return UINT64_MAX;
    uint64_t planned_ns = session->tick.first_ns + duration_ns, end_ns = planned_ns;
    for (size_t i = 0; session->options.follows_peers && i < fleet_count(session->fleet); i++)
        end_ns = MAX(end_ns, measured_vm_followed_until(fleet_guest(session->fleet, i)->owner));
    return MIN(end_ns, planned_ns + FOLLOW_LIMIT_MS * NS_PER_MS);
}

/* An agent that was slow to attach is given as long for a reading. */
static uint64_t grace_at_ends_ms(const struct session *session)
{
    uint64_t grace_ms = GRACE_AT_ENDS_MS;
    for (size_t i = 0; i < fleet_count(session->fleet); i++) {
        const struct measured_vm *vm = fleet_guest(session->fleet, i)->owner;
        grace_ms = MAX(grace_ms, vm->attach_took_ms);
    }
    return grace_ms;
}

static void begin_tick(struct session *session)
{
    session->last_tick = session->ticks && (session->stopping || clock_monotonic_ns() >= end_of_run(session));
    uint64_t grace_ms = MIN(session->options.measure->interval_ns / NS_PER_MS / 2, (uint64_t)GRACE_MS);
    if (session->last_tick || (!session->ticks && session->options.command->pid))
        grace_ms = grace_at_ends_ms(session);
    tick_begin(&session->tick, session->fleet, session->last_tick);
    enter(session, PHASE_COLLECTING, in_ms(grace_ms));
}

static int launch_command(struct session *session, struct error *error)
{
    if (!session->options.measure->filter.local)
        notices_say(&session->shared.messages, "running %s on this host, not in a guest",
                    session->options.command->program);
    return child_launch(session->options.command, error);
}

static void end_run(struct session *session)
{
    for (size_t i = 0; i < fleet_count(session->fleet); i++)
        advice_at_end(fleet_guest(session->fleet, i)->owner);
    enter(session, PHASE_ENDING, 0);
    if (session->options.hooks.ending)
        session->options.hooks.ending(session->options.hooks.context);
}

static void on_host_facts(void *context)
{
    struct session *session = context;
    session->wait_is_over |= session->phase == PHASE_EXPLAINING;
    schedule_step(session);
}

static void explain_and_end(struct session *session)
{
    uv_timer_stop(session->scan);
    session->stopping = true;
    enum host_depth depth = HOST_DEPTH_NONE;
    for (size_t i = 0; i < fleet_count(session->fleet); i++) {
        const struct measured_vm *vm = fleet_guest(session->fleet, i)->owner;
        if (vm->suspected && vm->guest->has_host_side)
            depth = HOST_DEPTH_FULL;
    }
    if (host_probe_refresh(session->shared.host_probe, depth, on_host_facts, session))
        enter(session, PHASE_EXPLAINING, in_ms(HOST_FACTS_LIMIT_MS));
    else
        end_run(session);
}

static void end_tick(struct session *session)
{
    struct error error;
    if (tick_end(&session->tick, session->fleet, &session->options.hooks, &error) < 0) {
        fail(session, STATUS_FAILED, &error);
        return;
    }
    if (session->failure)
        return;
    if (session->last_tick) {
        explain_and_end(session);
        return;
    }
    fleet_sweep(session->fleet);
    if (session->ticks++ == 0 && session->options.command->pid && !session->stopping &&
        launch_command(session, &error) < 0) {
        fail(session, session->options.command->status, &error);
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
    for (size_t i = 0; i < fleet_count(session->fleet); i++) {
        const struct measured_vm *vm = fleet_guest(session->fleet, i)->owner;
        if (!measured_vm_host_is_ready(vm) || (!session->options.endless && !measured_vm_agent_is_ready(vm)))
            return false;
    }
    return true;
}

static uint64_t attach_limit_ms(const struct session *session)
{
    if (session->options.command->pid || session->options.measure->required.count)
        return SLOW_AGENT_LIMIT_MS;
    return session->options.endless ? ATTACH_ENDLESS_LIMIT_MS : ATTACH_LIMIT_MS;
}

bool session_is_attaching(const struct session *session)
{
    for (size_t i = 0; i < fleet_count(session->fleet); i++)
        if (measured_vm_agent_is_attaching(fleet_guest(session->fleet, i)->owner))
            return true;
    return false;
}

/* A starved guest is the one that most needs measuring, and a short run would be over before it attached. */
static void linger_or_start(struct session *session)
{
    uint64_t left_ms = SLOW_AGENT_LIMIT_MS - attach_limit_ms(session);
    if (!left_ms || session->options.endless || session->options.is_live || !session_is_attaching(session)) {
        finish_attaching(session);
        return;
    }
    for (size_t i = 0; i < fleet_count(session->fleet); i++) {
        struct measured_vm *vm = fleet_guest(session->fleet, i)->owner;
        if (measured_vm_agent_is_attaching(vm))
            notices_say(&vm->notices, "the agent is slow to attach; waiting for up to %u more seconds",
                        (unsigned)(left_ms / 1000));
    }
    enter(session, PHASE_LINGERING, in_ms(left_ms));
}

/* That is a failure only where somebody waits for totals. */
static void stop_before_the_start(struct session *session)
{
    bool abandoned = session->is_abandoned && !session->signalled;
    if (session->options.endless || abandoned) {
        reap(session);
        return;
    }
    notices_say(&session->shared.messages, "stopped before the measurement began");
    fail(session, STATUS_FAILED, NULL);
}

static void advance(struct session *session)
{
    if (session->stopping && session->phase <= PHASE_STARTING)
        stop_before_the_start(session);
    switch (session->phase) {
    case PHASE_SCANNING:
        break;
    case PHASE_ATTACHING:
        if (session->wait_is_over || all_ready(session))
            linger_or_start(session);
        break;
    case PHASE_LINGERING:
        if (session->wait_is_over || !session_is_attaching(session))
            finish_attaching(session);
        break;
    case PHASE_STARTING:
        if (!session->holds)
            begin_tick(session);
        break;
    case PHASE_COLLECTING:
        if (!session->wait_is_over && !session->is_abandoned && !tick_is_complete(session->fleet))
            break;
        if (host_source_is_read(session->shared.host))
            end_tick(session);
        else
            enter(session, PHASE_CLOSING, in_ms(BROKER_GRACE_MS));
        break;
    case PHASE_CLOSING:
        if (session->wait_is_over || session->is_abandoned || host_source_is_read(session->shared.host))
            end_tick(session);
        break;
    case PHASE_RESTING:
        if (session->wait_is_over || session->stopping)
            begin_tick(session);
        break;
    case PHASE_EXPLAINING:
        if (session->wait_is_over || session->is_abandoned)
            end_run(session);
        break;
    case PHASE_ENDING:
        if (!session->holds || session->is_abandoned)
            reap(session);
        break;
    case PHASE_REAPING:
        if (session->wait_is_over || !child_is_running(session->options.command))
            enter(session, PHASE_DONE, 0);
        break;
    case PHASE_DONE:
        uv_stop(session->options.loop);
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
    session->is_abandoned = true;
    session_stop(session);
}

void session_fail(struct session *session)
{
    if (session->phase < PHASE_REAPING)
        fail(session, STATUS_FAILED, NULL);
}

bool session_is_ending(const struct session *session)
{
    return session->last_tick;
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
        bool needs_no_end = session->options.endless && !session->options.keeps_samples;
        session->is_abandoned |=
            number != SIGHUP && (needs_no_end || session->signalled || session->phase == PHASE_ENDING);
        session->signalled = true;
        session_stop(session);
    } else if (!child_is_running(session->options.command) && session->options.command->ended) {
        session_stop(session);
    }
}

static void on_scan_due(uv_timer_t *timer)
{
    struct session *session = timer->data;
    if (session->phase < PHASE_EXPLAINING)
        fleet_scan(session->fleet);
}

static void start_attaching(struct session *session)
{
    int status = preflight_check_guests(&session->shared, session->fleet);
    if (status != STATUS_OK) {
        fail(session, status, NULL);
        return;
    }
    if (broker_get_plan(session->options.broker)->allows[REQUEST_SCAN])
        uv_timer_start(session->scan, on_scan_due, SCAN_PERIOD_MS, SCAN_PERIOD_MS);
    enter(session, PHASE_ATTACHING, in_ms(attach_limit_ms(session)));
}

static void on_scanned(void *context, const struct error *failure)
{
    struct session *session = context;
    if (failure && session->phase > PHASE_SCANNING && errno_is_transient(failure->code))
        notices_say_first(&session->shared.messages, "new VMs are not noticed for now: %s", failure->text);
    else if (failure && session->phase < PHASE_EXPLAINING)
        fail(session, STATUS_FAILED, failure);
    else if (session->phase == PHASE_SCANNING)
        start_attaching(session);
}

static void on_guest_added(void *context, struct guest *guest)
{
    struct session *session = context;
    struct measured_vm *vm = guest->owner = measured_vm_create(&session->shared, guest);
    if (session->ticks && !guest->is_followed)
        notices_say(&vm->notices, "the VM has started");
}

static void on_guest_changed(void *context, struct guest *guest)
{
    (void)context;
    measured_vm_agent_changed(guest->owner);
}

static void on_guest_removed(void *context, struct guest *guest)
{
    struct session *session = context;
    struct measured_vm *vm = guest->owner;
    if (session->phase < PHASE_ENDING && guest->gone && guest->has_host_side) {
        notices_say(&vm->notices, "the VM has ended");
        advice_at_end(vm);
    }
    if (session->options.hooks.leaving)
        session->options.hooks.leaving(session->options.hooks.context, guest);
    measured_vm_destroy(vm);
}

static struct exits_options exits_options_of(const struct measure_options *measure)
{
    return (struct exits_options){measure->exits, measure->per_vcpu, measure->attribute_exits};
}

int session_plan(struct broker_plan *plan, const struct measure_options *measure, struct error *error)
{
    fleet_plan(plan, &measure->filter);
    if (host_source_plan(plan, &measure->host_events, !measure->host_events_given, error) < 0)
        return -1;
    if (measure->attribute_steal)
        host_source_plan_steal(plan);
    if (plan->allows[REQUEST_SCAN])
        host_probe_plan(plan, NULL);
    const struct exits_options exits = exits_options_of(measure);
    struct notices to_stderr = {0};
    if (measure->exits != EXITS_OFF)
        exits_source_plan(plan, &exits, &to_stderr);
    notices_deinit(&to_stderr);
    return 0;
}

static void create_sources(struct session *session)
{
    const struct session_options *options = &session->options;
    const struct exits_options exits = exits_options_of(options->measure);
    struct session_shared *shared = &session->shared;
    shared->host = session->tick.host = host_source_create(
        options->broker, &shared->host_notices, options->measure->per_vcpu, schedule_step, session);
    if (exits.mode != EXITS_OFF)
        shared->exits = exits_source_create(&exits, options->loop, options->broker, &shared->host_notices);
    shared->host_probe = host_probe_create(options->broker);
    shared->examiner = options->checks_settings ? examiner_create(options->broker) : NULL;
    session->fleet = fleet_create(&(struct fleet_options){
        .loop = options->loop,
        .broker = options->broker,
        .filter = &options->measure->filter,
        .local_agent = options->local_agent,
        .redial = true,
        .hooks = {session, on_scanned, on_guest_added, on_guest_changed, on_guest_removed},
    });
}

struct session *session_create(const struct session_options *options)
{
    struct session *session = NEW(struct session);
    session->options = *options;
    const struct notices to_user = {.deliver = options->hooks.message, .context = options->hooks.context};
    session->shared = (struct session_shared){
        .options = &session->options,
        .watch = &session->watch,
        .messages = to_user,
        .host_notices = to_user,
        .context = session,
        .progress = schedule_step,
    };
    notices_hold(&session->shared.host_notices);
    watch_copy(&session->watch, &options->measure->watch);
    VEC_EACH(selector, &session->watch.selectors)
        if (selector->kind == TARGET_COMMAND)
            TEXT_FORMAT(selector->argument, "%d", options->command->pid);
    create_sources(session);

    uv_loop_t *loop = options->loop;
    session->tick.merge = merge_create(!options->endless);
    session->tick.follows_peers = options->follows_peers;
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
    fleet_destroy(session->fleet);
    exits_source_destroy(session->shared.exits);
    host_probe_destroy(session->shared.host_probe);
    examiner_destroy(session->shared.examiner);
    host_source_destroy(session->shared.host);
    loop_handle_destroy(session->deadline);
    loop_handle_destroy(session->step);
    loop_handle_destroy(session->scan);
    session->step = NULL;
    for (size_t i = 0; i < ARRAY_COUNT(session->signals); i++)
        loop_handle_destroy(session->signals[i]);
    notices_deinit(&session->shared.messages);
    notices_deinit(&session->shared.host_notices);
    notices_deinit(&session->shared.advice);
    tick_deinit(&session->tick);
    watch_deinit(&session->watch);

    free(session);
}

bool session_run(struct session *session, int *status)
{
    fleet_scan(session->fleet);
    uv_run(session->options.loop, UV_RUN_DEFAULT);
    *status = session->failure ? session->failure : session->options.command->status;
    if (child_is_running(session->options.command)) {
        notices_say(&session->shared.messages, "%s has not stopped; it is pid %d",
                    session->options.command->program, session->options.command->pid);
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
