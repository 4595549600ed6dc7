/* Answers "facts" calls in a pool thread, one at a time, so that no two probes overlap. */
#include "base/clock.h"
#include "base/text.h"
#include "check/check.h"
#include "diagnose/outcome.h"
#include "probe/probe.h"
#include "system/pmu_counters.h"
#include "wire/facts_codec.h"

enum {
    WAITING_PER_PEER_MAX = 4
};

struct probe_job {
    struct facts_peer *client; /* NULL once it has disconnected */
    struct call call;
    struct probe_request request;
    bool fresh;
    bool is_crowded; /* the agent's own events may leave the probe no counter that works */
};

struct probe_result {
    struct probe_request request;
    struct machine_facts facts;
    uint64_t taken_ns;
};

struct probe_queue {
    uv_loop_t *loop;
    VEC(struct probe_job *) waiting;
    bool closing;

    /* While a job is running, the pool's thread owns these fields, except for the job's `client`. */
    struct probe_job *running;
    uv_work_t work;
    struct probe_result *last; /* or NULL */
    struct error failure;
};

struct facts_peer {
    struct probe_queue *queue;
    size_t jobs;
};

static bool covers_request(const struct probe_request *left, const struct probe_request *right)
{
    bool same = left->required_count == right->required_count && (left->thorough || !right->thorough);
    for (size_t i = 0; same && i < left->required_count; i++)
        same = text_equal(left->required[i], right->required[i]);
    return same;
}

/* Counters that were in use, in the guest or on the host, may become free at any moment. */
static bool may_be_transient(const struct machine_facts *facts)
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
    struct probe_queue *queue = work->data;
    const struct probe_job *job = queue->running;
    struct probe_result *last = queue->last;
    if (last && !job->fresh && covers_request(&last->request, &job->request) &&
        !may_be_transient(&last->facts) && (job->is_crowded || probe_still_holds(&last->facts)))
        return;
    last = last ? last : NEW(struct probe_result);
    last->request = job->request;
    if (probe_machine(&job->request, job->is_crowded, &last->facts, &queue->failure) == 0) {
        last->taken_ns = clock_monotonic_ns();
        queue->last = last;
    } else {
        free(last);
        queue->last = NULL;
    }
}

static void answer(const struct probe_queue *queue, const struct probe_job *job)
{
    job->client->jobs--;
    if (!queue->last) {
        call_decline(job->call, queue->failure.text);
        return;
    }
    byte_vec body = {0};
    facts_encode_reply(&queue->last->facts, clock_monotonic_ns() - queue->last->taken_ns, &body);
    call_reply(job->call, &body);
    VEC_FREE(&body);
}

static void release(struct probe_queue *queue)
{
    VEC_FREE(&queue->waiting);
    free(queue->last);
    free(queue);
}

static void start_next(struct probe_queue *queue);

static void after_probe(uv_work_t *work, int status)
{
    (void)status;
    struct probe_queue *queue = work->data;
    struct probe_job *job = queue->running;
    if (job->client)
        answer(queue, job);
    free(job);
    queue->running = NULL;
    if (queue->closing)
        release(queue);
    else
        start_next(queue);
}

static void start_next(struct probe_queue *queue)
{
    if (queue->running || queue->waiting.count == 0)
        return;
    queue->running = queue->waiting.items[0];
    VEC_REMOVE(&queue->waiting, 0);
    const struct probe_request *request = &queue->running->request;
    queue->running->is_crowded =
        pmu_counters_are_crowded(request->thorough ? PMU_COUNTERS_ALL : (int)request->required_count);
    queue->work.data = queue;
    uv_queue_work(queue->loop, &queue->work, probe_in_thread, after_probe);
}

static void handle_facts(void *state, struct call call, struct wire_bytes request)
{
    struct facts_peer *client = state;
    struct probe_job job = {.client = client, .call = call};
    struct error error;
    if (facts_decode_request(request, &job.request, &job.fresh, &error) < 0) {
        call_reject(call, &error);
    } else if (client->jobs == WAITING_PER_PEER_MAX) {
        call_decline(call, "too many probes are waiting");
    } else {
        client->jobs++;
        VEC_PUSH(&client->queue->waiting, memory_copy(&job, sizeof job));
        start_next(client->queue);
    }
}

static void *create(uv_loop_t *loop)
{
    struct probe_queue *queue = NEW(struct probe_queue);
    queue->loop = loop;
    return queue;
}

static void destroy(void *shared)
{
    struct probe_queue *queue = shared;
    queue->closing = true;
    if (!queue->running)
        release(queue);
}

static void *peer_open(void *shared, struct peer *peer)
{
    (void)peer;
    struct facts_peer *client = NEW(struct facts_peer);
    client->queue = shared;
    return client;
}

static void peer_close(void *state)
{
    struct facts_peer *client = state;
    struct probe_queue *queue = client->queue;
    if (queue->running && queue->running->client == client)
        queue->running->client = NULL;
    for (size_t i = queue->waiting.count; i-- > 0;) {
        if (queue->waiting.items[i]->client != client)
            continue;
        free(queue->waiting.items[i]);
        VEC_REMOVE(&queue->waiting, i);
    }
    free(client);
}

static const struct method methods[] = {{METHOD_FACTS, handle_facts}, {0}};

const struct service facts_service = {methods, create, destroy, peer_open, peer_close};
