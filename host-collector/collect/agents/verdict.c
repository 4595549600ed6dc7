#include "collect/agents/verdict.h"

#include <errno.h>

#include "base/clock.h"
#include "base/command.h"
#include "base/scope.h"
#include "base/text.h"
#include "probe/gather.h"
#include "vpmu_check/check.h"
#include "wire/facts_codec.h"

enum {
    ANSWER_WITHIN_MS = 20000,
    HOST_FACTS_WITHIN_MS = 5000,
    /* The least time between probes that doubts cause, and the time after which trouble may have passed. */
    RETRY_MS = 10000,
    REFRESH_MS = 60000,
};

struct guest_verdict {
    struct host_probe *host;
    struct guest *guest;
    void (*changed)(void *context);
    void *context;

    struct requirements required;
    struct error bad_requirement; /* its text is empty if there is none */
    bool is_for_check;

    uv_timer_t timer;
    bool calling;            /* the agent's answer is awaited */
    bool awaits_host;        /* the host's facts are, to explain that answer */
    bool differs;            /* from the verdict that `changed` last reported */
    bool owes_callback;      /* `changed` must come */
    uint64_t next_probe_ms;  /* by the loop's clock: until then, doubts cause no probe */
    bool has_deferred_probe; /* one was put off */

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

/* Free the result. */
static struct facts *known_facts(const struct guest_verdict *verdict)
{
    const struct guest *guest = verdict->guest;
    struct facts *facts = NEW(struct facts);
    facts_init(facts, guest->is_local ? SCOPE_LOCAL : SCOPE_VM);
    TEXT_COPY(facts->vm.name, guest->vm.identity.name);
    TEXT_COPY(facts->vm.id, guest->vm.identity.id);
    if (guest->has_host_side) {
        TEXT_COPY(facts->vm.vmm, guest->vm.vmm);
        TEXT_COPY(facts->vm.cpu_option, guest->vm.cpu_option);
        facts->has_host = host_probe_facts(verdict->host) != NULL;
        if (facts->has_host)
            facts->host = *host_probe_facts(verdict->host);
    }
    uint64_t age_ns;
    if (verdict->facts.count == 0 ||
        facts_decode_reply(wire_bytes_of(&verdict->facts), &verdict->required.events, &facts->guest, &age_ns,
                           NULL) < 0)
        describe_silence(verdict, facts);
    return facts;
}

/* It cannot fail: all facts hold cycles and instructions. */
static void judge_defaults(const struct facts *facts, struct diagnosis *diagnosis)
{
    struct requirements defaults = {0};
    probe_request_default(&defaults.events);
    rules_judge(facts, &defaults, diagnosis, NULL);
}

/* The status says how many of the host's facts are needed to find its cause. */
static enum host_depth depth_to_explain(enum vpmu_status status)
{
    if (status == VPMU_MISCOUNTING)
        return HOST_DEPTH_FULL;
    return status == VPMU_ABSENT || status == VPMU_PARTIAL ? HOST_DEPTH_PMU : HOST_DEPTH_NONE;
}

/* Returns which of the host's facts can improve it. */
static enum host_depth update_state(struct guest_verdict *verdict)
{
    AUTO_FREE struct facts *facts = known_facts(verdict);
    struct diagnosis diagnosis;
    judge_defaults(facts, &diagnosis);
    verdict->differs |=
        verdict->state.status != diagnosis.status || !text_equal(verdict->state.reason, diagnosis.reason);
    verdict->state.status = diagnosis.status;
    TEXT_COPY(verdict->state.reason, diagnosis.reason);

    if (!verdict->guest->has_host_side)
        return HOST_DEPTH_NONE;
    enum host_depth depth = verdict->is_for_check ? HOST_DEPTH_FULL : depth_to_explain(diagnosis.status);
    /* Whether such an event can be trusted depends on the host's CPU. */
    for (size_t i = 0; i < facts->guest.event_count; i++)
        if (facts->guest.events[i].is_model_specific)
            depth = MAX(depth, HOST_DEPTH_PMU);
    if (rules_judge(facts, &verdict->required, &diagnosis, NULL) == 0)
        depth = MAX(depth, depth_to_explain(diagnosis.status));
    return depth;
}

static void on_refresh(uv_timer_t *timer);

static bool is_connected(const struct guest_verdict *verdict)
{
    return verdict->guest->link && guest_agent_status(verdict->guest) == AGENT_CONNECTED;
}

static void conclude(struct guest_verdict *verdict)
{
    enum vpmu_status status = verdict->state.status;
    bool may_change = verdict->has_deferred_probe || status == VPMU_BUSY || status == VPMU_MISCOUNTING ||
                      status == VPMU_UNKNOWN;
    bool has_news = verdict->owes_callback || verdict->differs;
    verdict->awaits_host = verdict->owes_callback = verdict->differs = false;
    uv_timer_stop(&verdict->timer);
    uv_unref((uv_handle_t *)&verdict->timer);
    if (!verdict->is_for_check && is_connected(verdict) && link_offers(verdict->guest->link, METHOD_FACTS))
        uv_timer_start(&verdict->timer, on_refresh, may_change ? RETRY_MS : REFRESH_MS, 0);
    if (has_news)
        verdict->changed(verdict->context);
}

static void on_host_facts(void *context)
{
    update_state(context);
    conclude(context);
}

static void on_host_timeout(uv_timer_t *timer)
{
    struct guest_verdict *verdict = timer->data;
    host_probe_forget(verdict->host, verdict);
    conclude(verdict);
}

/* The agent has answered, or will not. */
static void consult_host(struct guest_verdict *verdict)
{
    verdict->calling = false;
    verdict->awaits_host = host_probe_refresh(verdict->host, update_state(verdict), on_host_facts, verdict);
    if (verdict->awaits_host)
        uv_timer_start(&verdict->timer, on_host_timeout, HOST_FACTS_WITHIN_MS, 0);
    else
        conclude(verdict);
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
    consult_host(verdict);
}

static void on_no_answer(uv_timer_t *timer)
{
    struct guest_verdict *verdict = timer->data;
    if (verdict->calling && verdict->guest->link) {
        link_forget(verdict->guest->link, verdict);
        note_failure(verdict, AGENT_LOST, "the agent is connected, but did not answer in time", NULL);
    }
    consult_host(verdict);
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
    verdict->has_deferred_probe = false;
    verdict->failure = AGENT_CONNECTED;
    if (is_connected(verdict) && !link_offers(link, METHOD_FACTS))
        note_failure(verdict, AGENT_INCOMPATIBLE, "the agent is too old to probe the vPMU; upgrade the agent",
                     NULL);
    else if (is_connected(verdict))
        verdict->calling = link_call(link, METHOD_FACTS, &request, on_reply, verdict) == 0;
    VEC_FREE(&request);
    await(verdict, verdict->calling ? ANSWER_WITHIN_MS : 0);
}

static void on_refresh(uv_timer_t *timer)
{
    struct guest_verdict *verdict = timer->data;
    call(verdict, verdict->has_deferred_probe);
}

void guest_verdict_ask(struct guest_verdict *verdict)
{
    uint64_t now_ms = uv_now(verdict->timer.loop);
    bool again = verdict->facts.count > 0 && !verdict->is_for_check;
    verdict->owes_callback = true;
    if (verdict->calling || verdict->awaits_host)
        return;
    if (again && now_ms < verdict->next_probe_ms) {
        verdict->has_deferred_probe = true;
        await(verdict, 0);
        return;
    }
    if (again)
        verdict->next_probe_ms = now_ms + RETRY_MS;
    else
        verdict->facts.count = 0;
    call(verdict, again || verdict->is_for_check);
}

struct guest_verdict *guest_verdict_create(const struct verdict_options *options,
                                           const event_spec_vec *required)
{
    struct guest_verdict *verdict = NEW(struct guest_verdict);
    verdict->host = options->host;
    verdict->guest = options->guest;
    verdict->changed = options->changed;
    verdict->context = options->context;
    for (size_t i = 0; required && i < required->count; i++)
        probe_request_add(&verdict->required.events, required->items[i].name, &verdict->bad_requirement);
    probe_request_default(&verdict->required.events);
    uv_timer_init(options->loop, &verdict->timer);
    verdict->timer.data = verdict;
    return verdict;
}

struct guest_verdict *guest_verdict_create_for_check(const struct verdict_options *options,
                                                     const struct probe_request *request)
{
    struct guest_verdict *verdict = guest_verdict_create(options, NULL);
    verdict->required.events = *request;
    verdict->is_for_check = true;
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
    host_probe_forget(verdict->host, verdict);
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
    AUTO_FREE struct facts *facts = known_facts(verdict);
    struct diagnosis diagnosis;
    judge_defaults(facts, &diagnosis);
    if (diagnosis.status == VPMU_WORKING)
        rules_explain_missing_event(facts, &diagnosis);
    text[0] = '\0';
    write_explanation(&diagnosis, text, size);
}

void guest_verdict_explain_suspect(struct guest_verdict *verdict, char *text, size_t size)
{
    AUTO_FREE struct facts *facts = known_facts(verdict);
    struct diagnosis diagnosis;
    judge_defaults(facts, &diagnosis);
    /* Once the trouble is over, the host no longer shows who caused it. */
    if (diagnosis.status != VPMU_MISCOUNTING && verdict->suspicion) {
        text_copy(text, size, verdict->suspicion);
        return;
    }
    if (diagnosis.status != VPMU_MISCOUNTING)
        rules_explain_suspect(facts, &diagnosis);
    text[0] = '\0';
    write_explanation(&diagnosis, text, size);
    free(verdict->suspicion);
    verdict->suspicion = memory_copy_string(text);
}

int guest_verdict_require(struct guest_verdict *verdict, char *text, size_t size)
{
    AUTO_FREE struct facts *facts = known_facts(verdict);
    struct diagnosis diagnosis;
    struct error error = verdict->bad_requirement;
    if (error.text[0] || rules_judge(facts, &verdict->required, &diagnosis, &error) < 0) {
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

bool guest_verdict_has_other_cpu(struct guest_verdict *verdict)
{
    AUTO_FREE struct facts *facts = known_facts(verdict);
    gather_cpu(&facts->host.machine);
    return verdict->guest->has_host_side && machine_facts_differ_in_cpu(&facts->guest, &facts->host.machine);
}

void guest_verdict_facts(struct guest_verdict *verdict, struct facts *facts)
{
    AUTO_FREE struct facts *known = known_facts(verdict);
    *facts = *known;
}
