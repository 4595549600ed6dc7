/* Answers "facts" calls one after another, each from a thread of the pool, so that no two probes overlap. */
#include "base/clock.h"
#include "base/text.h"
#include "check/check.h"
#include "diagnose/outcome.h"
#include "probe/probe.h"
#include "wire/facts_codec.h"

enum {
    WAITING_PER_PEER_MAX = 4
};

struct job {
    struct asker *asker; /* NULL once it has gone */
    struct call call;
    struct probe_request request;
    bool fresh;
};

struct probe {
    struct probe_request request;
    struct machine_facts facts;
    uint64_t taken_ns;
};

struct prober {
    uv_loop_t *loop;
    VEC(struct job *) waiting;
    bool closing;

    /* While there is a running job, these belong to the pool's thread; all but the job's `asker`. */
    struct job *running;
    uv_work_t work;
    struct probe *last; /* or NULL */
    struct error failure;
};

struct asker {
    struct prober *prober;
    size_t jobs;
};

static bool asks_the_same(const struct probe_request *left, const struct probe_request *right)
{
    bool same = left->required_count == right->required_count && (left->thorough || !right->thorough);
    for (size_t i = 0; same && i < left->required_count; i++)
        same = text_equal(left->required[i], right->required[i]);
    return same;
}

/* Counters that were taken, in the guest or on the host, may be free again at any moment. */
static bool may_have_passed(const struct machine_facts *facts)
{
    for (size_t i = 0; i < facts->event_count; i++) {
        enum outcome outcome = outcome_of_event(&facts->events[i]);
        if (outcome == OUTCOME_UNSCHEDULED || outcome_is_miscount(outcome))
            return true;
    }
    return false;
}

static void probe_in_thread(uv_work_t *work)
{
    struct prober *prober = work->data;
    const struct job *job = prober->running;
    struct probe *last = prober->last;
    if (last && !job->fresh && asks_the_same(&last->request, &job->request) &&
        !may_have_passed(&last->facts) && probe_still_holds(&last->facts))
        return;
    last = last ? last : NEW(struct probe);
    last->request = job->request;
    if (probe_machine(&job->request, &last->facts, &prober->failure) == 0) {
        last->taken_ns = clock_monotonic_ns();
        prober->last = last;
    } else {
        free(last);
        prober->last = NULL;
    }
}

static void answer(const struct prober *prober, const struct job *job)
{
    job->asker->jobs--;
    if (!prober->last) {
        call_decline(job->call, prober->failure.text);
        return;
    }
    byte_vec body = {0};
    facts_encode_reply(&prober->last->facts, clock_monotonic_ns() - prober->last->taken_ns, &body);
    call_reply(job->call, &body);
    VEC_FREE(&body);
}

static void release(struct prober *prober)
{
    VEC_FREE(&prober->waiting);
    free(prober->last);
    free(prober);
}

static void start_next(struct prober *prober);

static void after_probe(uv_work_t *work, int status)
{
    (void)status;
    struct prober *prober = work->data;
    struct job *job = prober->running;
    if (job->asker)
        answer(prober, job);
    free(job);
    prober->running = NULL;
    if (prober->closing)
        release(prober);
    else
        start_next(prober);
}

static void start_next(struct prober *prober)
{
    if (prober->running || prober->waiting.count == 0)
        return;
    prober->running = prober->waiting.items[0];
    VEC_REMOVE(&prober->waiting, 0);
    prober->work.data = prober;
    uv_queue_work(prober->loop, &prober->work, probe_in_thread, after_probe);
}

static void handle_facts(void *state, struct call call, struct wire_bytes request)
{
    struct asker *asker = state;
    struct job job = {.asker = asker, .call = call};
    struct error error;
    if (facts_decode_request(request, &job.request, &job.fresh, &error) < 0) {
        call_reject(call, &error);
    } else if (asker->jobs == WAITING_PER_PEER_MAX) {
        call_decline(call, "too many probes are waiting");
    } else {
        asker->jobs++;
        VEC_PUSH(&asker->prober->waiting, memory_copy(&job, sizeof job));
        start_next(asker->prober);
    }
}

static void *create(uv_loop_t *loop)
{
    struct prober *prober = NEW(struct prober);
    prober->loop = loop;
    return prober;
}

static void destroy(void *shared)
{
    struct prober *prober = shared;
    prober->closing = true;
    if (!prober->running)
        release(prober);
}

static void *peer_open(void *shared, struct peer *peer)
{
    (void)peer;
    struct asker *asker = NEW(struct asker);
    asker->prober = shared;
    return asker;
}

static void peer_close(void *state)
{
    struct asker *asker = state;
    struct prober *prober = asker->prober;
    if (prober->running && prober->running->asker == asker)
        prober->running->asker = NULL;
    for (size_t i = prober->waiting.count; i-- > 0;) {
        if (prober->waiting.items[i]->asker != asker)
            continue;
        free(prober->waiting.items[i]);
        VEC_REMOVE(&prober->waiting, i);
    }
    free(asker);
}

static const struct method methods[] = {{METHOD_FACTS, handle_facts}, {0}};

const struct service facts_service = {methods, create, destroy, peer_open, peer_close};
