#include "collect/agents/verdict.h"

#include <errno.h>

#include "base/clock.h"
#include "base/command.h"
#include "base/scope.h"
#include "base/text.h"
#include "vpmu_check/check.h"
#include "wire/facts_codec.h"

enum {
    ANSWER_WITHIN_MS = 20000,
    /* The least time between probes that doubts cause, and the time after which trouble may have passed. */
    RETRY_MS = 10000,
    REFRESH_MS = 60000,
};

struct guest_verdict {
    struct verdict_source *source;
    struct guest *guest;
    void (*changed)(void *context);
    void *context;
    struct requirements required;
    struct error bad_requirement; /* its text is empty if there is none */
    bool exacting;

    uv_timer_t timer;
    bool calling;
    bool owed;              /* `changed` must come */
    uint64_t next_doubt_ms; /* by the loop's clock: until then, doubts cause no probe */
    bool doubted;           /* one was put off */

    /* The last facts as we encode them, which is a small part of their structure's size; or empty. */
    byte_vec facts;
    /* Why a connected agent gave none. */
    enum agent_status failure;
    char failure_text[256];
    struct vpmu_state state;
    char *suspicion; /* the last explanation of suspect counts, or NULL */
};

static void describe_silence(const struct guest_verdict *verdict, struct facts *facts)
{
    facts->agent = guest_agent_status(verdict->guest);
    if (facts->agent == AGENT_CONNECTED) {
        bool failed = verdict->failure != AGENT_CONNECTED;
        facts->agent = failed ? verdict->failure : AGENT_LOST;
        TEXT_COPY(facts->vm.agent_detail, failed ? verdict->failure_text : "the agent has not answered yet.");
        return;
    }
    char text[sizeof facts->vm.agent_detail + sizeof facts->vm.agent_fix];
    guest_explain_agent(verdict->guest, text, sizeof text);
    char *rest = text;
    TEXT_CLEAN(facts->vm.agent_detail, strsep(&rest, "\n"));
    for (const char *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " ");
        TEXT_APPEND(facts->vm.agent_fix, "%s%s", facts->vm.agent_fix[0] ? " " : "",
                    text_after(line, "fix: ") ? text_after(line, "fix: ") : line);
    }
}

/* The guest's side alone. Free the result. */
static struct facts *recall(const struct guest_verdict *verdict)
{
    const struct guest *guest = verdict->guest;
    struct facts *facts = NEW(struct facts);
    facts_init(facts, guest->is_local ? SCOPE_LOCAL : SCOPE_VM);
    TEXT_COPY(facts->vm.name, guest->vm.identity.name);
    TEXT_COPY(facts->vm.id, guest->vm.identity.id);
    if (guest->has_host_side) {
        TEXT_COPY(facts->vm.vmm, guest->vm.vmm);
        TEXT_COPY(facts->vm.cpu_option, guest->vm.cpu_option);
    }
    uint64_t age_ns;
    if (verdict->facts.count == 0 ||
        facts_decode_reply(wire_bytes_of(&verdict->facts), &verdict->required.events, &facts->guest, &age_ns,
                           NULL) < 0)
        describe_silence(verdict, facts);
    return facts;
}

static void add_host(const struct guest_verdict *verdict, enum host_depth depth, struct facts *facts)
{
    if (!verdict->guest->has_host_side)
        return;
    const struct host_facts *host =
        verdict_source_facts(verdict->source, fleet_broker(verdict->guest->fleet), depth, NULL);
    facts->has_host = host != NULL;
    if (host)
        facts->host = *host;
}

/* The host's facts change no status, only a cause, so the guest's say how many of them are needed. */
static int judge(const struct guest_verdict *verdict, struct facts *facts,
                 const struct requirements *required, struct diagnosis *diagnosis, struct error *error)
{
    if (rules_judge(facts, required, diagnosis, error) < 0)
        return -1;
    enum vpmu_status status = diagnosis->status;
    if (status != VPMU_ABSENT && status != VPMU_PARTIAL && status != VPMU_MISCOUNTING)
        return 0;
    add_host(verdict, status == VPMU_MISCOUNTING ? HOST_DEPTH_FULL : HOST_DEPTH_PMU, facts);
    return rules_judge(facts, required, diagnosis, error);
}

/* It cannot fail: all facts hold cycles and instructions. */
static void judge_defaults(const struct guest_verdict *verdict, struct facts *facts,
                           struct diagnosis *diagnosis)
{
    struct requirements defaults = {0};
    probe_request_default(&defaults.events);
    judge(verdict, facts, &defaults, diagnosis, NULL);
}

/* Returns whether the verdict is another than before. */
static bool update_state(struct guest_verdict *verdict)
{
    AUTO_FREE struct facts *facts = recall(verdict);
    struct diagnosis diagnosis;
    judge_defaults(verdict, facts, &diagnosis);
    bool differs =
        verdict->state.status != diagnosis.status || !text_equal(verdict->state.reason, diagnosis.reason);
    verdict->state.status = diagnosis.status;
    TEXT_COPY(verdict->state.reason, diagnosis.reason);
    return differs;
}

static void on_refresh(uv_timer_t *timer);

static bool is_connected(const struct guest_verdict *verdict)
{
    return verdict->guest->link && guest_agent_status(verdict->guest) == AGENT_CONNECTED;
}

static void conclude(struct guest_verdict *verdict, bool differs)
{
    enum vpmu_status status = verdict->state.status;
    bool passing =
        verdict->doubted || status == VPMU_BUSY || status == VPMU_MISCOUNTING || status == VPMU_UNKNOWN;
    bool owed = verdict->owed;
    verdict->calling = verdict->owed = false;
    uv_timer_stop(&verdict->timer);
    uv_unref((uv_handle_t *)&verdict->timer);
    if (!verdict->exacting && is_connected(verdict) && link_offers(verdict->guest->link, METHOD_FACTS))
        uv_timer_start(&verdict->timer, on_refresh, passing ? RETRY_MS : REFRESH_MS, 0);
    if (owed || differs)
        verdict->changed(verdict->context);
}

static void note_failure(struct guest_verdict *verdict, enum agent_status status, const char *what,
                         const char *detail)
{
    verdict->failure = status;
    TEXT_FORMAT(verdict->failure_text, "%s%s%s.", what, detail ? ": " : "", detail ? detail : "");
}

static void take_facts(struct guest_verdict *verdict, struct wire_bytes body)
{
    AUTO_FREE struct machine_facts *machine = NEW(struct machine_facts);
    struct error error;
    uint64_t age_ns, now_ns = clock_wall_ns();
    if (facts_decode_reply(body, &verdict->required.events, machine, &age_ns, &error) < 0) {
        note_failure(verdict, AGENT_INCOMPATIBLE, "the agent's facts make no sense", error.text);
        return;
    }
    verdict->facts.count = 0;
    facts_encode_reply(machine, 0, &verdict->facts);
    verdict->state.checked_at_ns = age_ns < now_ns ? now_ns - age_ns : now_ns;
}

static void on_reply(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct guest_verdict *verdict = context;
    if (body)
        take_facts(verdict, *body);
    else if (failure->code == ENOTCONN)
        note_failure(verdict, AGENT_LOST, "the connection ended before the agent answered", NULL);
    else
        note_failure(verdict, AGENT_REFUSED, "the agent could not probe", failure->text);
    conclude(verdict, update_state(verdict));
}

static void on_no_answer(uv_timer_t *timer)
{
    struct guest_verdict *verdict = timer->data;
    if (verdict->calling && verdict->guest->link) {
        link_forget(verdict->guest->link, verdict);
        note_failure(verdict, AGENT_LOST, "the agent is connected, but did not answer in time", NULL);
    }
    conclude(verdict, verdict->facts.count == 0 && update_state(verdict));
}

static void await(struct guest_verdict *verdict, uint64_t ms)
{
    uv_ref((uv_handle_t *)&verdict->timer);
    uv_timer_start(&verdict->timer, on_no_answer, ms, 0);
}

static void call(struct guest_verdict *verdict, bool fresh)
{
    struct link *link = verdict->guest->link;
    byte_vec request = {0};
    facts_encode_request(&verdict->required.events, fresh, &request);
    verdict->doubted = false;
    verdict->failure = AGENT_CONNECTED;
    if (is_connected(verdict) && !link_offers(link, METHOD_FACTS))
        note_failure(verdict, AGENT_INCOMPATIBLE, "the agent is too old to probe the vPMU", NULL);
    else if (is_connected(verdict))
        verdict->calling = link_call(link, METHOD_FACTS, &request, on_reply, verdict) == 0;
    VEC_FREE(&request);
    await(verdict, verdict->calling ? ANSWER_WITHIN_MS : 0);
}

static void on_refresh(uv_timer_t *timer)
{
    struct guest_verdict *verdict = timer->data;
    call(verdict, verdict->doubted);
}

void guest_verdict_ask(struct guest_verdict *verdict)
{
    uint64_t now_ms = uv_now(verdict->timer.loop);
    bool again = verdict->facts.count > 0 && !verdict->exacting;
    verdict->owed = true;
    if (verdict->calling)
        return;
    if (again && now_ms < verdict->next_doubt_ms) {
        verdict->doubted = true;
        await(verdict, 0);
        return;
    }
    if (again)
        verdict->next_doubt_ms = now_ms + RETRY_MS;
    else
        verdict->facts.count = 0;
    call(verdict, again || verdict->exacting);
}

struct guest_verdict *guest_verdict_create(struct verdict_source *source, struct guest *guest,
                                           const event_spec_vec *required, void (*changed)(void *context),
                                           void *context)
{
    struct guest_verdict *verdict = NEW(struct guest_verdict);
    verdict->source = source;
    verdict->guest = guest;
    verdict->changed = changed;
    verdict->context = context;
    for (size_t i = 0; required && i < required->count; i++)
        probe_request_add(&verdict->required.events, required->items[i].name, &verdict->bad_requirement);
    probe_request_default(&verdict->required.events);
    uv_timer_init(fleet_loop(guest->fleet), &verdict->timer);
    verdict->timer.data = verdict;
    return verdict;
}

struct guest_verdict *guest_verdict_create_exacting(struct verdict_source *source, struct guest *guest,
                                                    const struct probe_request *request,
                                                    void (*changed)(void *context), void *context)
{
    struct guest_verdict *verdict = guest_verdict_create(source, guest, NULL, changed, context);
    verdict->required.events = *request;
    verdict->exacting = true;
    return verdict;
}

static void on_closed(uv_handle_t *timer)
{
    free(timer->data);
}

void guest_verdict_destroy(struct guest_verdict *verdict)
{
    if (!verdict)
        return;
    if (verdict->guest->link)
        link_forget(verdict->guest->link, verdict);
    VEC_FREE(&verdict->facts);
    free(verdict->suspicion);
    uv_close((uv_handle_t *)&verdict->timer, on_closed);
}

const struct vpmu_state *guest_verdict_state(struct guest_verdict *verdict)
{
    if (verdict->facts.count > 0)
        return &verdict->state;
    enum agent_status status = guest_agent_status(verdict->guest);
    status = status == AGENT_CONNECTED ? verdict->failure : status;
    verdict->state = (struct vpmu_state){0};
    if (status != AGENT_CONNECTED)
        TEXT_FORMAT(verdict->state.reason, "agent-%s", agent_status_name(status));
    return &verdict->state;
}

static void write_explanation(const struct diagnosis *diagnosis, char *text, size_t size)
{
    text_append(text, size, "%s\n  fix: %s", diagnosis->cause, diagnosis->fix);
}

void guest_verdict_explain(struct guest_verdict *verdict, char *text, size_t size)
{
    AUTO_FREE struct facts *facts = recall(verdict);
    struct diagnosis diagnosis, prediction;
    judge_defaults(verdict, facts, &diagnosis);
    if (diagnosis.status == VPMU_WORKING)
        rules_explain_missing_event(facts, &diagnosis);
    if (diagnosis.status == VPMU_UNKNOWN) {
        add_host(verdict, HOST_DEPTH_PMU, facts);
        if (rules_predict(facts, &prediction) && prediction.status == VPMU_ABSENT)
            diagnosis = prediction;
    }
    text[0] = '\0';
    write_explanation(&diagnosis, text, size);
}

void guest_verdict_explain_suspect(struct guest_verdict *verdict, char *text, size_t size)
{
    AUTO_FREE struct facts *facts = recall(verdict);
    struct diagnosis diagnosis;
    judge_defaults(verdict, facts, &diagnosis);
    /* Once the trouble is over, the host no longer shows who caused it. */
    if (diagnosis.status != VPMU_MISCOUNTING && verdict->suspicion) {
        text_copy(text, size, verdict->suspicion);
        return;
    }
    if (diagnosis.status != VPMU_MISCOUNTING) {
        add_host(verdict, HOST_DEPTH_FULL, facts);
        rules_explain_suspect(facts, &diagnosis);
    }
    text[0] = '\0';
    write_explanation(&diagnosis, text, size);
    free(verdict->suspicion);
    verdict->suspicion = memory_copy_string(text);
}

int guest_verdict_require(struct guest_verdict *verdict, char *text, size_t size)
{
    AUTO_FREE struct facts *facts = recall(verdict);
    struct diagnosis diagnosis;
    struct error error = verdict->bad_requirement;
    if (error.text[0] || judge(verdict, facts, &verdict->required, &diagnosis, &error) < 0) {
        check_suggest_name(facts, &verdict->required.events, &error);
        text_copy(text, size, error.text);
        return STATUS_USAGE;
    }
    text[0] = '\0';
    if (diagnosis.status == VPMU_WORKING)
        return STATUS_OK;
    text_format(text, size, "the vPMU is %s (%s): ", vpmu_status_name(diagnosis.status), diagnosis.reason);
    write_explanation(&diagnosis, text, size);
    return rules_exit_status(diagnosis.status);
}

void guest_verdict_facts(struct guest_verdict *verdict, struct facts *facts)
{
    AUTO_FREE struct facts *recalled = recall(verdict);
    *facts = *recalled;
    add_host(verdict, HOST_DEPTH_FULL, facts);
}
