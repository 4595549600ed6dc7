#include "collect/agents/host_probe.h"

#include "base/clock.h"

#define FRESH_FOR_NS (10 * NS_PER_SECOND)

struct probe_waiter {
    enum host_depth depth;
    void (*done)(void *context);
    void *context;
};

struct host_probe {
    struct broker *broker;
    enum host_depth asked; /* of the probe that is under way, or HOST_DEPTH_NONE */
    VEC(struct probe_waiter) waiters;

    /* The outcome of the last probe. A failure stays fresh as long as facts do, which spaces out the
     * attempts. */
    enum host_depth depth;
    uint64_t expires_ns;
    struct host_facts *facts;
    struct error failure;
};

void host_probe_plan(struct broker_plan *plan, const struct probe_request *request)
{
    plan->allows[REQUEST_PROBE_HOST] = true;
    if (request)
        plan->host_probe = *request;
    plan->host_probe.is_for_guests = true;
}

struct host_probe *host_probe_create(struct broker *broker)
{
    struct host_probe *probe = NEW(struct host_probe);
    probe->broker = broker;
    return probe;
}

void host_probe_destroy(struct host_probe *probe)
{
    if (!probe)
        return;
    broker_forget(probe->broker, probe);
    VEC_FREE(&probe->waiters);
    free(probe->facts);
    free(probe);
}

const struct host_facts *host_probe_facts(const struct host_probe *probe)
{
    return probe->facts;
}

const struct error *host_probe_failure(const struct host_probe *probe)
{
    return &probe->failure;
}

void host_probe_expire(struct host_probe *probe)
{
    probe->expires_ns = 0;
}

static void on_reply(void *context, struct broker_message *reply, const struct error *failure);

static void start_if_wanted(struct host_probe *probe)
{
    if (probe->asked != HOST_DEPTH_NONE || !probe->waiters.count)
        return;
    VEC_EACH(waiter, &probe->waiters)
        probe->asked = MAX(probe->asked, waiter->depth);
    broker_send(probe->broker, (struct broker_request){REQUEST_PROBE_HOST, .index = probe->asked}, on_reply,
                probe);
}

/* One at a time, because a callback may add or forget waiters. */
static bool wake_one(struct host_probe *probe)
{
    for (size_t i = 0; i < probe->waiters.count; i++) {
        struct probe_waiter waiter = probe->waiters.items[i];
        if (waiter.depth <= probe->depth) {
            VEC_REMOVE(&probe->waiters, i);
            waiter.done(waiter.context);
            return true;
        }
    }
    return false;
}

static void on_reply(void *context, struct broker_message *reply, const struct error *failure)
{
    struct host_probe *probe = context;
    free(probe->facts);
    probe->facts = reply ? memory_copy(reply->data.items, sizeof *probe->facts) : NULL;
    if (failure)
        probe->failure = *failure;
    probe->depth = probe->asked;
    probe->expires_ns = clock_monotonic_ns() + FRESH_FOR_NS;
    while (wake_one(probe))
        continue;
    probe->asked = HOST_DEPTH_NONE;
    start_if_wanted(probe);
}

bool host_probe_refresh(struct host_probe *probe, enum host_depth depth, void (*done)(void *context),
                        void *context)
{
    if (depth == HOST_DEPTH_NONE || (depth <= probe->depth && clock_monotonic_ns() < probe->expires_ns))
        return false;
    VEC_PUSH(&probe->waiters, ((struct probe_waiter){depth, done, context}));
    start_if_wanted(probe);
    return true;
}

void host_probe_forget(struct host_probe *probe, const void *context)
{
    for (size_t i = probe->waiters.count; i-- > 0;)
        if (probe->waiters.items[i].context == context)
            VEC_REMOVE(&probe->waiters, i);
}
