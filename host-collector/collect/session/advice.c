#include "collect/session/advice.h"

#include "base/text.h"

enum {
    LIST_SIZE = 512,
    EXPLANATION_SIZE = VERDICT_TEXT_SIZE + LIST_SIZE
};

void advice_on_agent(struct member *member)
{
    const struct guest *guest = member->guest;
    bool connected = guest_agent_status(guest) == AGENT_CONNECTED;
    /* Nobody misses an agent that would be asked for nothing. */
    bool wanted = member->commons->watch->selectors.count || member->was_away || member->ever_read;
    if (!guest->settled || guest->gone || !wanted || (connected && !member->was_away))
        return;
    char text[EXPLANATION_SIZE];
    guest_explain_agent(guest, text, sizeof text);
    member_say(member, false, "%s", text);
    member->was_away = !connected;
}

/* Whether the verdict on the vPMU is what explains this event. */
static bool verdict_explains(const struct member *member, const struct event_support *event)
{
    enum vpmu_status status = guest_verdict_state(member->verdict)->status;
    if (event->status == EVENT_DENIED)
        return status == VPMU_DENIED;
    return event->status == EVENT_NOT_SUPPORTED && event->hardware && !event->unknown &&
           (status == VPMU_ABSENT || status == VPMU_PARTIAL || status == VPMU_WORKING);
}

static bool fails_alike(const struct member *member, const struct event_support *one,
                        const struct event_support *other)
{
    if (one->status != other->status || verdict_explains(member, one) != verdict_explains(member, other))
        return false;
    return one->status == EVENT_COUNTED || verdict_explains(member, one) ||
           text_equal(one->detail, other->detail);
}

/* Lists the events that fare as `like` does. Returns whether it is the first of them. */
static bool list_alike(const struct member *member, const struct event_support *like, char list[LIST_SIZE])
{
    const struct event_support *first = NULL;
    list[0] = '\0';
    for (size_t i = 0; i < member->support.events.count; i++) {
        const struct event_support *event = &member->support.events.items[i];
        if (!fails_alike(member, like, event))
            continue;
        text_append(list, LIST_SIZE, "%s%s", first ? ", " : "", member->watch.events.items[i].name);
        first = first ? first : event;
    }
    return first == like;
}

void advice_on_events(struct member *member)
{
    char names[LIST_SIZE], counted[LIST_SIZE], explanation[EXPLANATION_SIZE];
    list_alike(member, &(struct event_support){.status = EVENT_COUNTED}, counted);
    bool uses_vpmu = false;
    VEC_EACH(event, &member->support.events) {
        uses_vpmu |= event->status == EVENT_COUNTED && event->hardware;
        if (event->status == EVENT_COUNTED && event->detail[0])
            member_say(member, true, "%s", event->detail);
        if (event->status == EVENT_COUNTED || !list_alike(member, event, names))
            continue;
        if (verdict_explains(member, event)) {
            guest_verdict_explain(member->verdict, explanation, sizeof explanation);
            if (counted[0])
                TEXT_APPEND(explanation, "\n  Counting %s only.", counted);
        } else {
            TEXT_COPY(explanation, event->detail[0] ? event->detail : "the guest's kernel cannot count that");
        }
        member_say(member, true, "%s: %s: %s", names,
                   event->status == EVENT_DENIED ? "denied" : "not supported", explanation);
    }
    if (uses_vpmu && guest_verdict_state(member->verdict)->status == VPMU_BUSY) {
        guest_verdict_explain(member->verdict, explanation, sizeof explanation);
        member_say(member, true, "hardware events may not be counted: %s", explanation);
    }
}

void advice_on_suspect_counts(struct member *member)
{
    if (!member->suspected)
        return;
    char explanation[EXPLANATION_SIZE];
    guest_verdict_explain_suspect(member->verdict, explanation, sizeof explanation);
    member_say(member, true, "hardware counts are suspect: %s", explanation);
}

void advice_at_end(struct member *member)
{
    advice_on_suspect_counts(member);
    if (member->stage == MEMBER_COUNTING && !member->ever_read && member->ever_sampled)
        member_say(member, true, "the agent gave no reading in time");
    for (size_t i = 0; member->ever_read && i < member->watch.selectors.count; i++) {
        const struct selector *selector = &member->watch.selectors.items[i];
        bool can_miss =
            selector->kind != TARGET_TOP && selector->kind != TARGET_ALL && selector->kind != TARGET_COMMAND;
        if (can_miss && !member->matched[i])
            member_say(member, true, "the target \"%s\" never matched a process", selector->name);
    }
}
