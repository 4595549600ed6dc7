#include "collect/session/advice.h"

#include "base/text.h"
#include "model/metric_sets.h"

enum {
    LIST_SIZE = 512,
    EXPLANATION_SIZE = VERDICT_TEXT_SIZE + LIST_SIZE
};

void advice_on_agent(struct measured_vm *vm)
{
    const struct guest *guest = vm->guest;
    bool connected = guest_agent_status(guest) == AGENT_CONNECTED;
    if (guest->lacks_source_port)
        notices_say_first(&vm->shared->messages, "%s, and perhaps other VMs, cannot be reached: %s",
                          guest->vm.identity.name, link_detail(guest->link));
    /* Nobody misses an agent that would be asked for nothing. */
    bool wanted = vm->shared->watch->selectors.count || vm->was_away || vm->ever_read;
    if (!guest->settled || guest->gone || !wanted || (connected && !vm->was_away))
        return;
    char text[EXPLANATION_SIZE];
    guest_explain_agent(guest, text, sizeof text);
    notices_say(&vm->notices, "%s", text);
    vm->was_away = !connected;
}

/* Whether the verdict on the vPMU is what explains this event. */
static bool verdict_explains(const struct measured_vm *vm, const struct event_support *event)
{
    enum vpmu_status status = guest_verdict_state(vm->verdict)->status;
    if (event->status == EVENT_DENIED)
        return status == VPMU_DENIED;
    return event->status == EVENT_NOT_SUPPORTED && event->hardware && !event->unknown &&
           !event->has_own_cause &&
           (status == VPMU_ABSENT || status == VPMU_PARTIAL || status == VPMU_WORKING);
}

static bool fails_alike(const struct measured_vm *vm, const struct event_support *one,
                        const struct event_support *other)
{
    if (one->status != other->status || verdict_explains(vm, one) != verdict_explains(vm, other))
        return false;
    return one->status == EVENT_COUNTED || verdict_explains(vm, one) ||
           text_equal(one->detail, other->detail);
}

/* Lists the events that fare as `like` does. Returns whether it is the first of them. */
static bool list_alike(const struct measured_vm *vm, const struct event_support *like, char list[LIST_SIZE])
{
    const struct event_support *first = NULL;
    list[0] = '\0';
    for (size_t i = 0; i < vm->support.events.count; i++) {
        const struct event_support *event = &vm->support.events.items[i];
        if (!fails_alike(vm, like, event))
            continue;
        text_append(list, LIST_SIZE, "%s%s", first ? ", " : "", vm->watch.events.items[i].name);
        first = first ? first : event;
    }
    return first == like;
}

/* The message for each event says why it is missing. */
static void advise_on_metric_sets(struct measured_vm *vm)
{
    const struct metric_set *set;
    for (size_t index = 0; (set = metric_set_at(index)); index++) {
        char missing[LIST_SIZE] = "";
        for (size_t i = 0; vm->watch.metric_sets & 1U << index && i < vm->support.events.count; i++)
            if (vm->support.events.items[i].status != EVENT_COUNTED &&
                metric_set_has(set, vm->watch.events.items[i].name))
                TEXT_APPEND(missing, "%s%s", missing[0] ? ", " : "", vm->watch.events.items[i].name);
        if (missing[0])
            notices_say_once(&vm->notices, "the set \"%s\" lacks figures, because this guest cannot count %s",
                             set->name, missing);
    }
}

static void advise_on_cpu_model(struct measured_vm *vm)
{
    char names[LIST_SIZE] = "";
    for (size_t i = 0; i < vm->support.events.count; i++)
        if (vm->watch.events.items[i].is_for_other_cpu && vm->support.events.items[i].status == EVENT_COUNTED)
            TEXT_APPEND(names, "%s%s", names[0] ? ", " : "", vm->watch.events.items[i].name);
    if (names[0])
        notices_say_once(
            &vm->notices,
            "%s: suspect: the VM's CPU model is not the host's, so the guest may count another event "
            "under that name.\n  fix: run the VM with -cpu host, or give the event in raw form for the "
            "host's CPU.",
            names);
}

void advice_on_events(struct measured_vm *vm)
{
    char names[LIST_SIZE], counted[LIST_SIZE], explanation[EXPLANATION_SIZE];
    list_alike(vm, &(struct event_support){.status = EVENT_COUNTED}, counted);
    bool uses_vpmu = false;
    VEC_EACH(event, &vm->support.events) {
        uses_vpmu |= event->status == EVENT_COUNTED && event->hardware;
        if (event->status == EVENT_COUNTED && event->detail[0])
            notices_say_once(&vm->notices, "%s", event->detail);
        if (event->status == EVENT_COUNTED || !list_alike(vm, event, names))
            continue;
        if (verdict_explains(vm, event)) {
            guest_verdict_explain(vm->verdict, explanation, sizeof explanation);
            if (counted[0])
                TEXT_APPEND(explanation, "\n  Counting %s only.", counted);
        } else {
            TEXT_COPY(explanation, event->detail[0] ? event->detail : "the guest's kernel cannot count that");
        }
        notices_say_once(&vm->notices, "%s: %s: %s", names,
                         event->status == EVENT_DENIED        ? "denied"
                         : event->status == EVENT_NOT_COUNTED ? "not counted"
                                                              : "not supported",
                         explanation);
    }
    advise_on_metric_sets(vm);
    advise_on_cpu_model(vm);
    if (uses_vpmu && guest_verdict_state(vm->verdict)->status == VPMU_BUSY) {
        guest_verdict_explain(vm->verdict, explanation, sizeof explanation);
        notices_say_once(&vm->notices, "hardware events may not be counted: %s", explanation);
    }
}

void advice_on_suspect_counts(struct measured_vm *vm)
{
    if (!vm->suspected)
        return;
    char explanation[EXPLANATION_SIZE];
    guest_verdict_explain_suspect(vm->verdict, explanation, sizeof explanation);
    notices_say_once(&vm->notices, "hardware counts are suspect: %s", explanation);
}

void advice_at_end(struct measured_vm *vm)
{
    advice_on_suspect_counts(vm);
    if (vm->stage == STAGE_COUNTING && !vm->ever_read && vm->ever_sampled)
        notices_say_once(&vm->notices, "the agent gave no reading in time");
    for (size_t i = 0; vm->ever_read && i < vm->watch.selectors.count; i++) {
        const struct selector *selector = &vm->watch.selectors.items[i];
        bool can_miss =
            selector->kind != TARGET_TOP && selector->kind != TARGET_ALL && selector->kind != TARGET_COMMAND;
        const char *nearest = i < vm->support.hints.count ? vm->support.hints.items[i].nearest : "";
        if (can_miss && !vm->matched[i])
            notices_say_once(&vm->notices, "the target \"%s\" never matched a process%s%s", selector->name,
                             nearest[0] ? "; the nearest names were: " : "", nearest);
    }
}
