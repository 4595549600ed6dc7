#include "collect/session/measured_vm.h"

#include <stdarg.h>
#include <stdio.h>

#include "analysis/suspect.h"
#include "base/text.h"
#include "collect/session/advice.h"
#include "wire/count_codec.h"

void member_say(struct member *member, bool once, const char *format, ...)
{
    char text[VOICE_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    voice_say_of_guest(&member->commons->voice, &member->allowance, member->guest->vm.identity.name, once,
                       text);
}

static void report_progress(const struct member *member)
{
    member->commons->progress(member->commons->context);
}

static void reject_answer(struct member *member, const struct error *error)
{
    char detail[sizeof error->text];
    TEXT_FORMAT(detail, "it broke the protocol: %s", error->text);
    link_fail(member->guest->link, AGENT_LOST, detail);
}

static void drop_reading(struct member *member)
{
    guest_reading_deinit(&member->reading);
    member->has_reading = false;
}

static void stop_counting(struct member *member)
{
    if (member->guest->link)
        link_forget(member->guest->link, member);
    if (member->attribution)
        attribution_stop(member->attribution);
    member->stage = MEMBER_IDLE;
    member->reads_waiting = 0;
    member->awaited = member->placing = false;
}

/* A late reading is replaced by the next before it is merged. A name that --top has dropped since keeps its
 * last. */
static void keep_departed_targets(struct guest_reading *late, struct guest_reading *next)
{
    VEC_EACH(target, &late->targets) {
        bool stays = false;
        VEC_EACH(other, &next->targets)
            stays |= text_equal(other->name, target->name);
        if (!stays && next->targets.count < WATCH_TARGETS_MAX) {
            VEC_PUSH(&next->targets, *target);
            *target = (struct target_reading){0};
        }
    }
}

static void on_reading(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct member *member = context;
    struct guest_reading reading = {0};
    struct error error;
    member->awaited &= --member->reads_waiting > 0;
    if (!body) {
        member_say(member, true, "the agent gave no reading: %s", failure->text);
    } else if (count_decode_reading(*body, &member->watch, &reading, &error) < 0) {
        reject_answer(member, &error);
    } else {
        if (member->reading.epoch == member->epoch)
            keep_departed_targets(&member->reading, &reading);
        drop_reading(member);
        member->reading = reading;
        member->reading.epoch = member->epoch;
        member->reading.first = !member->epoch_sampled;
        member->has_reading = member->ever_read = true;
        VEC_EACH(target, &reading.targets) {
            member->matched[target->selector] |= target->matched;
            if (target->note[0])
                member_say(member, true, "%s: %s", target->name, target->note);
        }
    }
    report_progress(member);
}

/* A guest with no vPMU has no "cpu" PMU to look an event up in. That is not a mistake in the event's name. */
static void excuse_core_pmu_events(struct member *member)
{
    if (guest_verdict_state(member->verdict)->status != VPMU_ABSENT)
        return;
    for (size_t i = 0; i < member->support.events.count; i++) {
        const char *name = member->watch.events.items[i].name;
        struct event_support *event = &member->support.events.items[i];
        if (event->unknown && strchr(name, '/') && (text_after(name, "cpu") || text_after(name, "armv"))) {
            event->unknown = false;
            event->hardware = true;
        }
    }
}

static void on_watching(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct member *member = context;
    struct error error;
    VEC_FREE(&member->support.events);
    if (!body) {
        member->stage = MEMBER_DECLINED;
        member_say(member, true, "the agent will not count that: %s", failure->text);
    } else if (count_decode_watch_reply(*body, &member->watch, &member->support, &error) < 0) {
        reject_answer(member, &error);
    } else {
        excuse_core_pmu_events(member);
        if (!member->pids_as_of_ns)
            member->pids_as_of_ns = member->support.time_ns;
        member->stage = MEMBER_COUNTING;
        member->epoch = ++member->commons->last_epoch;
        member->epoch_sampled = false;
        if (member->attribution)
            attribution_start(member->attribution, member->guest->link, &member->watch);
        if (member->commons->started)
            advice_on_events(member);
    }
    report_progress(member);
}

static const struct watch *wanted_watch(const struct member *member)
{
    const struct session_hooks *hooks = &member->commons->options->hooks;
    return hooks->watch_for ? hooks->watch_for(hooks->context, &member->guest->vm.identity)
                            : member->commons->watch;
}

/* In another boot or another VM, and perhaps after a lost link, the same numbers are other processes. */
static void retire_stale_pids(struct member *member)
{
    const char *boot = link_boot(member->guest->link);
    VEC_EACH(selector, &member->watch.selectors) {
        if (selector->kind != TARGET_PID)
            continue;
        member->watch.pids_as_of_ns = member->pids_as_of_ns;
        if (!member->commons->pids_boot[0])
            TEXT_COPY(member->commons->pids_boot, boot);
        if (text_equal(member->commons->pids_boot, boot))
            continue;
        TEXT_FORMAT(selector->argument, "%d", INT32_MAX); /* no process can have it */
        member_say(member, true,
                   "the guest has booted since -p named its processes, so \"%s\" is empty from now on",
                   selector->name);
    }
}

/* An empty watch is sent only to make the agent close the counters of an earlier one. */
static void send_watch(struct member *member, bool replacing)
{
    stop_counting(member);
    watch_deinit(&member->watch);
    watch_copy(&member->watch, wanted_watch(member));
    retire_stale_pids(member);
    if (member->commons->options->no_counting || (!member->watch.selectors.count && !replacing))
        return;
    byte_vec request = {0};
    count_encode_watch(&member->watch, &request);
    if (link_call(member->guest->link, METHOD_WATCH, &request, on_watching, member) == 0)
        member->stage = MEMBER_ATTACHING;
    VEC_FREE(&request);
}

static void on_verdict(void *context)
{
    struct member *member = context;
    const struct session_hooks *hooks = &member->commons->options->hooks;
    if (member->stage == MEMBER_CHECKING) {
        send_watch(member, false);
        if (hooks->connected && guest_agent_status(member->guest) == AGENT_CONNECTED)
            hooks->connected(hooks->context, member->guest, &member->watch);
    } else {
        advice_on_suspect_counts(member);
    }
    report_progress(member);
}

void member_agent_changed(struct member *member)
{
    stop_counting(member);
    if (member->commons->started)
        advice_on_agent(member);
    if (guest_agent_status(member->guest) == AGENT_CONNECTED) {
        member->stage = MEMBER_CHECKING;
        guest_verdict_ask(member->verdict);
    }
    report_progress(member);
}

void member_rewatch(struct member *member)
{
    if (guest_agent_status(member->guest) == AGENT_CONNECTED && member->stage != MEMBER_CHECKING &&
        !watch_equal(&member->watch, wanted_watch(member)))
        send_watch(member, true);
}

bool member_is_ready(const struct member *member)
{
    return member->guest->settled && member->stage != MEMBER_CHECKING && member->stage != MEMBER_ATTACHING;
}

static void on_exits_placed(void *context)
{
    struct member *member = context;
    member->placing = false;
    report_progress(member);
}

static void on_timeline_declined(void *context, const char *why)
{
    member_say(context, true, "exits are not attributed: %s", why);
}

static struct attribution *create_attribution(struct member *member)
{
    const struct guest *guest = member->guest;
    return attribution_create(&(struct attribution_options){
        .loop = fleet_loop(guest->fleet),
        .broker = fleet_broker(guest->fleet),
        .beacons = fleet_beacons(guest->fleet),
        .exits = member->exits_vm,
        .pid = guest->vm.identity.pid,
        .vcpus = guest->vm.identity.vcpus,
        .context = member,
        .answered = on_exits_placed,
        .declined = on_timeline_declined,
    });
}

struct member *member_create(struct member_commons *commons, struct guest *guest)
{
    struct member *member = NEW(struct member);
    member->commons = commons;
    member->guest = guest;
    member->verdict = guest_verdict_create(commons->verdicts, guest, &commons->options->measure->required,
                                           on_verdict, member);
    if (!guest->has_host_side)
        return member;
    struct broker *broker = fleet_broker(guest->fleet);
    member->host_vm = host_vm_create(commons->host, broker, &guest->vm);
    if (commons->exits)
        member->exits_vm = exits_vm_create(commons->exits, fleet_loop(guest->fleet), broker, &guest->vm);
    if (member->exits_vm && commons->options->measure->attribute_exits)
        member->attribution = create_attribution(member);
    return member;
}

void member_destroy(struct member *member)
{
    stop_counting(member);
    guest_verdict_destroy(member->verdict);
    attribution_destroy(member->attribution);
    if (member->exits_vm)
        exits_vm_destroy(member->exits_vm);
    if (member->host_vm)
        host_vm_destroy(member->host_vm);
    drop_reading(member);
    watch_deinit(&member->watch);
    VEC_FREE(&member->support.events);
    voice_allowance_deinit(&member->allowance);
    free(member);
}

void member_begin_tick(struct member *member, bool last)
{
    member->host = member->host_vm ? host_vm_read(member->host_vm) : NULL;
    member->exits = member->exits_vm ? exits_vm_read(member->exits_vm) : NULL;
    bool placing = member->attribution && attribution_ask(member->attribution);
    /* A guest that still owes a reading is not asked again, nor waited for, until the end. */
    member->awaited = member->stage == MEMBER_COUNTING && (last || !member->reads_waiting) &&
                      link_call(member->guest->link, METHOD_READ, NULL, on_reading, member) == 0;
    member->reads_waiting += member->awaited;
    member->placing = placing && member->awaited;
}

/* An epoch starts from zero. That is the baseline if no reading came for it, so the targets are known
 * meanwhile. */
static void assume_first_reading(struct member *member)
{
    struct guest_reading *reading = &member->reading;
    *reading = (struct guest_reading){.epoch = member->epoch,
                                      .first = true,
                                      .per_process = member->watch.per_process,
                                      .events = member->watch.events};
    VEC_UNSHARE(&reading->events);
    VEC_EACH(selector, &member->watch.selectors) {
        if (selector->kind == TARGET_TOP)
            continue;
        struct target_reading *target = VEC_ADD(&reading->targets);
        target->selector = (uint32_t)(selector - member->watch.selectors.items);
        target->kind = selector->kind;
        TEXT_COPY(target->name, selector->name);
        VEC_EACH(event, &member->support.events)
            VEC_ADD(&target->events)->status = event->status;
    }
    member->has_reading = true;
}

struct vm_sample member_sample(struct member *member)
{
    if (!member->ever_sampled && !member->has_reading && member->stage == MEMBER_COUNTING)
        assume_first_reading(member);
    member->ever_sampled = true;
    member->epoch_sampled |= member->has_reading && member->reading.epoch == member->epoch;
    const struct guest_reading *guest = member->has_reading ? &member->reading : NULL;
    return (struct vm_sample){
        .vm = member->guest->vm.identity,
        .agent = guest_agent_status(member->guest),
        .vpmu = *guest_verdict_state(member->verdict),
        .guest = guest,
        .host = member->host,
        .exits = member->attribution ? attribution_finish(member->attribution, member->exits, guest)
                                     : member->exits,
    };
}

static bool has_suspect_count(const struct target_snapshot *target)
{
    VEC_EACH(event, &target->events)
        if (event->count.status == EVENT_SUSPECT)
            return true;
    return false;
}

void member_end_tick(struct member *member, const struct vm_snapshot *interval)
{
    drop_reading(member);
    member->awaited = member->placing = false;
    if (!interval)
        return;
    bool doubts = false;
    VEC_EACH(target, &interval->targets) {
        doubts |= suspect_doubts(target);
        member->suspected |= has_suspect_count(target);
    }
    /* A new verdict may name the cause, so the user is told when it has come. */
    if (doubts && member->stage == MEMBER_COUNTING)
        guest_verdict_ask(member->verdict);
}
