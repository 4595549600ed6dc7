#include "collect/session/measured_vm.h"

#include "analysis/suspect.h"
#include "base/clock.h"
#include "base/text.h"
#include "collect/session/advice.h"
#include "collect/session/guest_events.h"
#include "wire/count_codec.h"
#include "wire/devices_codec.h"

/* A guest can cause a burst of messages, and then one for each period. */
enum {
    MESSAGE_BURST = 160,
    MESSAGE_PERIOD_SECONDS = 30,
    EXAMINATION_PERIOD_MS = 5 * 60 * 1000,
    FOLLOWED_SECONDS = 2,
};

/* Lines after the first are advice, which is left out if it has been given for another VM. */
static void deliver_with_name(void *context, const char *text)
{
    struct measured_vm *vm = context;
    if (vm->guest->is_followed)
        return;
    int first_line = (int)strcspn(text, "\n");
    const char *advice = text + first_line;
    notices_say(&vm->shared->messages, "%s: %.*s%s", vm->guest->vm.identity.name, first_line, text,
                notices_is_repeat(&vm->shared->advice, advice) ? "" : advice);
}

static void report_progress(void *context)
{
    const struct measured_vm *vm = context;
    vm->shared->progress(vm->shared->context);
}

static void reject_answer(struct measured_vm *vm, const struct error *error)
{
    char detail[sizeof error->text];
    TEXT_FORMAT(detail, "it broke the protocol: %s", error->text);
    link_fail(vm->guest->link, AGENT_LOST, detail);
}

static void drop_reading(struct measured_vm *vm)
{
    guest_reading_deinit(&vm->reading);
    vm->has_reading = false;
}

static void stop_counting(struct measured_vm *vm)
{
    if (vm->guest->link)
        link_forget(vm->guest->link, vm);
    if (vm->attribution)
        attribution_stop(vm->attribution);
    vm->stage = STAGE_IDLE;
    vm->reads_waiting = 0;
    vm->awaits_reading = vm->awaits_timeline = false;
}

/*
 * A late reading is replaced by the next before it is merged. That takes over what is not cumulative: the
 * peaks, and the last figures of a name that --top has dropped since.
 */
static void take_over_late_reading(struct guest_reading *late, struct guest_reading *next)
{
    VEC_EACH(target, &late->targets) {
        bool stays = false;
        VEC_EACH(other, &next->targets) {
            if (!text_equal(other->name, target->name))
                continue;
            stays = true;
            other->peak_processes = MAX(other->peak_processes, target->peak_processes);
            other->peak_threads = MAX(other->peak_threads, target->peak_threads);
        }
        if (!stays && next->targets.count < WATCH_TARGETS_MAX) {
            VEC_PUSH(&next->targets, *target);
            *target = (struct target_reading){0};
        }
    }
}

static void on_reading(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct measured_vm *vm = context;
    struct guest_reading reading = {0};
    struct error error;
    vm->awaits_reading &= --vm->reads_waiting > 0;
    if (!body) {
        notices_say_once(&vm->notices, "the agent gave no reading: %s", failure->text);
    } else if (count_decode_reading(*body, &vm->watch, &reading, &error) < 0) {
        reject_answer(vm, &error);
    } else {
        guest_events_add_command_times(vm, &reading);
        if (vm->reading.epoch == vm->epoch)
            take_over_late_reading(&vm->reading, &reading);
        drop_reading(vm);
        vm->reading = reading;
        vm->reading.epoch = vm->epoch;
        vm->reading.per_thread = vm->watch.per_thread;
        vm->reading.first = !vm->epoch_sampled;
        vm->has_reading = vm->ever_read = true;
        VEC_EACH(target, &reading.targets) {
            vm->matched[target->selector] |= target->matched;
            if (target->note[0])
                notices_say_once(&vm->notices, "%s: %s", target->name, target->note);
        }
    }
    report_progress(vm);
}

/* A starved agent may answer no heartbeat while it attaches, and a new connection would start that again. */
static void begin_attaching(struct measured_vm *vm)
{
    vm->attach_began_ms = uv_now(vm->shared->options->loop);
    link_allow_silence(vm->guest->link, SLOW_AGENT_LIMIT_MS);
}

static void end_attaching(struct measured_vm *vm)
{
    uint64_t took_ms = uv_now(vm->shared->options->loop) - vm->attach_began_ms;
    vm->attach_took_ms = MIN(took_ms, (uint64_t)SLOW_AGENT_LIMIT_MS);
    link_allow_silence(vm->guest->link, vm->attach_took_ms);
}

static void on_watching(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct measured_vm *vm = context;
    struct error error;
    end_attaching(vm);
    watch_reply_deinit(&vm->support);
    if (!body) {
        vm->stage = STAGE_DECLINED;
        notices_say_once(&vm->notices, "the agent will not count that: %s", failure->text);
    } else if (count_decode_watch_reply(*body, &vm->watch, &vm->support, &error) < 0) {
        reject_answer(vm, &error);
    } else {
        guest_events_adopt(vm);
        if (!vm->pids_as_of_ns)
            vm->pids_as_of_ns = vm->support.time_ns;
        vm->stage = STAGE_COUNTING;
        vm->counting_since_ns = clock_monotonic_ns();
        vm->epoch = ++vm->shared->last_epoch;
        vm->epoch_sampled = false;
        if (vm->attribution)
            attribution_start(vm->attribution, vm->guest->link, &vm->watch);
        if (vm->shared->started)
            advice_on_events(vm);
    }
    report_progress(vm);
}

static const struct watch *wanted_watch(const struct measured_vm *vm)
{
    const struct session_hooks *hooks = &vm->shared->options->hooks;
    return hooks->watch_for ? hooks->watch_for(hooks->context, &vm->guest->vm.identity) : vm->shared->watch;
}

/* In another boot or another VM, and perhaps after a lost link, the same numbers are other processes. */
static void retire_stale_pids(struct measured_vm *vm)
{
    const char *boot = link_boot(vm->guest->link);
    VEC_EACH(selector, &vm->watch.selectors) {
        if (selector->kind != TARGET_PID && selector->kind != TARGET_THREAD)
            continue;
        vm->watch.pids_as_of_ns = vm->pids_as_of_ns;
        if (!vm->shared->pids_boot[0])
            TEXT_COPY(vm->shared->pids_boot, boot);
        if (text_equal(vm->shared->pids_boot, boot))
            continue;
        TEXT_FORMAT(selector->argument, "%d", INT32_MAX); /* no process can have it */
        notices_say_once(&vm->notices,
                         "the guest has booted since -p named its processes, so \"%s\" is empty from now on",
                         selector->name);
    }
}

/* The agent finds the services for which a target waits by itself, so no guest is told what another does. */
static void make_room_for_peers(struct measured_vm *vm)
{
    struct watch *watch = &vm->watch;
    if (vm->guest->is_followed) {
        watch->selectors.count = 0;
        watch_add_selector(watch, TARGET_TOP, "5", NULL);
    }
    if (watch->waits == WAITS_OFF || !watch->selectors.count || !link_offers(vm->guest->link, METHOD_WATCH_2))
        return;
    VEC_PUSH(&watch->selectors, ((struct selector){TARGET_TOP, .only_peers = true, .argument = "3"}));
    if (watch_check_targets(watch, NULL) < 0)
        watch->selectors.count--;
}

/* An empty watch is sent only to make the agent close the counters of an earlier one. */
static void send_watch(struct measured_vm *vm, bool replacing)
{
    stop_counting(vm);
    watch_reply_deinit(&vm->support);
    watch_deinit(&vm->watch);
    watch_copy(&vm->watch, wanted_watch(vm));
    retire_stale_pids(vm);
    watch_deinit(&vm->asked);
    watch_copy(&vm->asked, &vm->watch);
    make_room_for_peers(vm);
    if (vm->shared->options->no_counting || (!vm->watch.selectors.count && !replacing)) {
        end_attaching(vm);
        return;
    }
    byte_vec request = {0};
    count_encode_watch(&vm->watch, &request);
    if (link_call(vm->guest->link, METHOD_WATCH, &request, on_watching, vm) == 0)
        vm->stage = STAGE_ATTACHING;
    VEC_FREE(&request);
}

static void on_devices(void *context, const struct wire_bytes *body, const struct error *failure)
{
    (void)failure;
    struct measured_vm *vm = context;
    device_range_vec devices = {0};
    struct error error;
    if (body && devices_decode(*body, &devices, &error) < 0)
        reject_answer(vm, &error);
    else if (body && vm->exits_vm)
        exits_vm_set_devices(vm->exits_vm, &devices);
    VEC_FREE(&devices);
}

static void on_host_facts(void *context)
{
    advice_on_suspect_counts(context);
}

static void on_verdict(void *context)
{
    struct measured_vm *vm = context;
    const struct session_hooks *hooks = &vm->shared->options->hooks;
    vm->has_new_settings = true;
    if (vm->stage == STAGE_CHECKING) {
        send_watch(vm, false);
        if (vm->shared->options->measure->exits == EXITS_DETAIL &&
            link_offers(vm->guest->link, METHOD_DEVICES))
            link_call(vm->guest->link, METHOD_DEVICES, NULL, on_devices, vm);
        if (hooks->connected && guest_agent_status(vm->guest) == AGENT_CONNECTED)
            hooks->connected(hooks->context, vm->guest, &vm->watch);
    } else if (vm->suspected) {
        enum host_depth depth = vm->guest->has_host_side ? HOST_DEPTH_FULL : HOST_DEPTH_NONE;
        if (!host_probe_refresh(vm->shared->host_probe, depth, on_host_facts, vm))
            advice_on_suspect_counts(vm);
    }
    report_progress(vm);
}

void measured_vm_agent_changed(struct measured_vm *vm)
{
    stop_counting(vm);
    if (vm->examination)
        examination_ask_guest(vm->examination);
    if (vm->shared->started)
        advice_on_agent(vm);
    if (guest_agent_status(vm->guest) == AGENT_CONNECTED) {
        vm->stage = STAGE_CHECKING;
        begin_attaching(vm);
        guest_verdict_ask(vm->verdict);
    }
    report_progress(vm);
}

void measured_vm_rewatch(struct measured_vm *vm)
{
    if (guest_agent_status(vm->guest) == AGENT_CONNECTED && vm->stage != STAGE_CHECKING &&
        !watch_equal(&vm->asked, wanted_watch(vm))) {
        begin_attaching(vm);
        send_watch(vm, true);
    }
}

bool measured_vm_host_is_ready(const struct measured_vm *vm)
{
    return (!vm->host_vm || host_vm_is_settled(vm->host_vm)) &&
           (!vm->exits_vm || exits_vm_is_settled(vm->exits_vm));
}

bool measured_vm_agent_is_ready(const struct measured_vm *vm)
{
    return vm->guest->settled && vm->stage != STAGE_CHECKING && vm->stage != STAGE_ATTACHING;
}

bool measured_vm_agent_is_attaching(const struct measured_vm *vm)
{
    return vm->guest->link && link_is_greeted(vm->guest->link) && !measured_vm_agent_is_ready(vm);
}

uint64_t measured_vm_followed_until(const struct measured_vm *vm)
{
    if (!vm->guest->is_followed)
        return 0;
    return measured_vm_agent_is_ready(vm) ? vm->counting_since_ns + FOLLOWED_SECONDS * NS_PER_SECOND
                                          : UINT64_MAX;
}

static void on_examined(void *context)
{
    ((struct measured_vm *)context)->has_new_settings = true;
}

static void follow_settings(struct measured_vm *vm, struct vm_identity *identity)
{
    uint64_t now_ms = uv_now(vm->shared->options->loop);
    if (now_ms > vm->examined_ms + EXAMINATION_PERIOD_MS) {
        vm->examined_ms = now_ms;
        examination_ask_host(vm->examination);
        examination_ask_guest(vm->examination);
    }
    if (vm->has_new_settings) {
        struct check_result results[CHECK_COUNT];
        examination_judge(vm->examination, guest_verdict_state(vm->verdict), false, results);
        checks_mark(results, identity);
        vm->warnings = identity->warnings;
        vm->notes = identity->notes;
        vm->has_new_settings = false;
    }
    identity->warnings = vm->warnings;
    identity->notes = vm->notes;
}

static void on_exits_placed(void *context)
{
    struct measured_vm *vm = context;
    vm->awaits_timeline = false;
    report_progress(vm);
}

static void on_timeline_declined(void *context, const char *why)
{
    struct measured_vm *vm = context;
    notices_say_once(&vm->notices, "exits are not attributed: %s", why);
}

static struct attribution *create_attribution(struct measured_vm *vm)
{
    const struct guest *guest = vm->guest;
    return attribution_create(&(struct attribution_options){
        .loop = vm->shared->options->loop,
        .beacons = fleet_beacons(guest->fleet),
        .exits = vm->exits_vm,
        .pid = guest->vm.identity.pid,
        .vcpus = guest->vm.identity.vcpus,
        .context = vm,
        .answered = on_exits_placed,
        .declined = on_timeline_declined,
    });
}

static void on_exits_settled(void *context)
{
    struct measured_vm *vm = context;
    if (exits_vm_is_counting(vm->exits_vm) && vm->shared->options->measure->attribute_exits)
        vm->attribution = create_attribution(vm);
    if (vm->attribution && vm->stage == STAGE_COUNTING)
        attribution_start(vm->attribution, vm->guest->link, &vm->watch);
    report_progress(vm);
}

struct measured_vm *measured_vm_create(struct session_shared *shared, struct guest *guest)
{
    struct measured_vm *vm = NEW(struct measured_vm);
    vm->shared = shared;
    vm->guest = guest;
    vm->notices = (struct notices){.deliver = deliver_with_name,
                                   .context = vm,
                                   .burst = MESSAGE_BURST,
                                   .period_ns = MESSAGE_PERIOD_SECONDS * NS_PER_SECOND};
    const struct verdict_options verdict = {shared->options->loop, shared->host_probe, guest, on_verdict, vm};
    vm->verdict = guest_verdict_create(&verdict, &shared->options->measure->required);
    vm->counting_since_ns = clock_monotonic_ns();
    vm->examined_ms = uv_now(shared->options->loop);
    if (shared->examiner)
        vm->examination = examination_create(shared->examiner, &guest->vm, guest, on_examined, vm);
    if (!guest->has_host_side)
        return vm;
    /* Exits first: the broker answers in order, so their vCPUs are known by the time that the host side is
     * ready. */
    if (shared->exits)
        vm->exits_vm = exits_vm_create(shared->exits, &guest->vm, on_exits_settled, vm);
    vm->host_vm = host_vm_create(shared->host, &guest->vm);
    return vm;
}

void measured_vm_destroy(struct measured_vm *vm)
{
    stop_counting(vm);
    guest_verdict_destroy(vm->verdict);
    examination_destroy(vm->examination);
    attribution_destroy(vm->attribution);
    if (vm->exits_vm)
        exits_vm_destroy(vm->exits_vm);
    if (vm->host_vm)
        host_vm_destroy(vm->host_vm);
    drop_reading(vm);
    watch_deinit(&vm->asked);
    watch_deinit(&vm->watch);
    watch_reply_deinit(&vm->support);
    host_probe_forget(vm->shared->host_probe, vm);
    notices_deinit(&vm->notices);
    free(vm);
}

void measured_vm_begin_tick(struct measured_vm *vm, bool last)
{
    if (vm->host_vm)
        host_vm_read(vm->host_vm, last);
    vm->exits = vm->exits_vm ? exits_vm_read(vm->exits_vm) : NULL;
    bool has_asked_for_timeline = vm->exits && vm->attribution && attribution_ask(vm->attribution);
    /* A guest that still owes a reading is not asked again, nor waited for, until the end. */
    vm->awaits_reading = vm->stage == STAGE_COUNTING && (last || !vm->reads_waiting) &&
                         link_call(vm->guest->link, METHOD_READ, NULL, on_reading, vm) == 0;
    vm->reads_waiting += vm->awaits_reading;
    vm->awaits_timeline = has_asked_for_timeline && vm->awaits_reading;
}

/* An epoch starts from zero. That is the baseline if no reading came for it, so the targets are known
 * meanwhile. */
static void assume_first_reading(struct measured_vm *vm)
{
    struct guest_reading *reading = &vm->reading;
    *reading = (struct guest_reading){.epoch = vm->epoch,
                                      .first = true,
                                      .per_process = vm->watch.per_process,
                                      .per_thread = vm->watch.per_thread,
                                      .events = vm->watch.events};
    VEC_UNSHARE(&reading->events);
    VEC_EACH(selector, &vm->watch.selectors) {
        if (selector->kind == TARGET_TOP)
            continue;
        struct target_reading *target = VEC_ADD(&reading->targets);
        target->selector = (uint32_t)(selector - vm->watch.selectors.items);
        target->kind = selector->kind;
        TEXT_COPY(target->name, selector->name);
        VEC_EACH(event, &vm->support.events)
            VEC_ADD(&target->events)->status = event->status;
    }
    vm->has_reading = true;
}

struct vm_sample measured_vm_sample(struct measured_vm *vm)
{
    if (!vm->ever_sampled && !vm->has_reading && vm->stage == STAGE_COUNTING)
        assume_first_reading(vm);
    vm->ever_sampled = true;
    vm->epoch_sampled |= vm->has_reading && vm->reading.epoch == vm->epoch;
    const struct guest_reading *guest = vm->has_reading ? &vm->reading : NULL;
    struct vm_identity identity = vm->guest->vm.identity;
    if (vm->examination)
        follow_settings(vm, &identity);
    return (struct vm_sample){
        .vm = identity,
        .agent = guest_agent_status(vm->guest),
        .vpmu = *guest_verdict_state(vm->verdict),
        .guest = guest,
        .host = vm->host_vm ? host_vm_finish_reading(vm->host_vm) : NULL,
        .exits =
            vm->exits && vm->attribution ? attribution_finish(vm->attribution, vm->exits, guest) : vm->exits,
    };
}

static bool has_suspect_count(const struct target_snapshot *target)
{
    VEC_EACH(event, &target->events)
        if (event->count.status == EVENT_SUSPECT && !event->is_for_other_cpu)
            return true;
    return false;
}

void measured_vm_end_tick(struct measured_vm *vm, const struct vm_snapshot *interval)
{
    drop_reading(vm);
    vm->awaits_reading = vm->awaits_timeline = false;
    if (!interval)
        return;
    bool doubts = false;
    VEC_EACH(target, &interval->targets) {
        doubts |= suspect_doubts(target);
        vm->suspected |= has_suspect_count(target);
    }
    /* A new verdict may name the cause, so the user is told when it has come. */
    if (doubts && vm->stage == STAGE_COUNTING)
        guest_verdict_ask(vm->verdict);
}
