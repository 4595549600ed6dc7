/*
 * A host with one VM, inside the test's process and under the simulated clock. It stands in for the broker,
 * by defining the functions of privsep/broker.h, and for the VM's agent. Include it in one file.
 */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/loop.h"
#include "io/stream.h"
#include "privsep/broker.h"
#include "support/simulated_clock.h"
#include "support/unit.h"
#include "vpmu_check/facts_file.h"
#include "wire/count_codec.h"
#include "wire/facts_codec.h"

#define NEVER_MS UINT32_MAX

typedef VEC(uint64_t) time_vec;

struct pending_request {
    struct broker_request request;
    broker_reply_fn *done;
    void *context;
};

static struct simulated_host {
    uv_loop_t loop;
    uint64_t start_ns;

    struct broker_plan plan;
    uint64_t takes_ms[REQUEST_KIND_COUNT];       /* how long each request takes */
    int fails_with[REQUEST_KIND_COUNT];          /* an errno value, or 0 */
    uint64_t fails_until_ms[REQUEST_KIND_COUNT]; /* if that is not 0 */
    time_vec asked_ms[REQUEST_KIND_COUNT];
    struct simulated_lane {
        VEC(struct pending_request) queue;
        uv_timer_t *timer;
    } lanes[LANE_COUNT];
    int schedstat; /* of the one vCPU, which runs for 60% of the time */

    struct stream *agent;
    bool refuses, is_frozen;
    struct facts facts;
    uint64_t facts_take_ms, watch_takes_ms, readings_take_ms;
    time_vec probed_ms;

    VEC(uv_timer_t *) delayed_replies;
} host;

static inline uint64_t now_ms(void)
{
    return (simulated_ns - host.start_ns) / NS_PER_MS;
}

/* The agent. */

struct delayed_reply {
    uint64_t id;
    byte_vec body;
};

static inline void send_delayed_reply(uv_timer_t *timer)
{
    const struct delayed_reply *reply = timer->data;
    stream_send(host.agent,
                &(struct envelope){ENVELOPE_REPLY, .id = reply->id, .body = wire_bytes_of(&reply->body)});
}

static inline void stop_agent(void)
{
    stream_destroy(host.agent);
    host.agent = NULL;
    VEC_EACH(timer, &host.delayed_replies) {
        VEC_FREE(&((struct delayed_reply *)(*timer)->data)->body);
        free((*timer)->data);
        loop_handle_destroy(*timer);
    }
    VEC_FREE(&host.delayed_replies);
}

/* Its one target uses a whole CPU. Returns how long the answer takes. */
static inline uint64_t answer_call(const struct envelope *call, byte_vec *body)
{
    if (text_equal(call->method, METHOD_FACTS)) {
        VEC_PUSH(&host.probed_ms, now_ms());
        facts_encode_reply(&host.facts.guest, 0, body);
        return host.facts_take_ms;
    }
    if (text_equal(call->method, METHOD_WATCH)) {
        count_encode_watch_reply(&(struct watch_reply){.events = {&(struct event_support){0}, 1, 1}}, body);
        return host.watch_takes_ms;
    }
    if (!text_equal(call->method, METHOD_READ))
        return 0;
    uint64_t ns = now_ms() * NS_PER_MS;
    struct reading clock = {.raw = ns, .enabled_ns = ns, .running_ns = ns, .scaled = ns};
    struct target_reading target = {
        .matched = true, .watched_ns = ns, .cpu_ns = ns, .events = {&clock, 1, 1}};
    count_encode_reading(&(struct guest_reading){.time_ns = ns, .targets = {&target, 1, 1}}, body);
    return host.readings_take_ms;
}

static inline void on_agent_received(void *context, const struct envelope *envelope)
{
    (void)context;
    if (host.is_frozen)
        return;
    if (envelope->kind == ENVELOPE_CALL) {
        struct delayed_reply *reply = NEW(struct delayed_reply);
        reply->id = envelope->id;
        uv_timer_t *timer = loop_timer_create(&host.loop, reply);
        VEC_PUSH(&host.delayed_replies, timer);
        uv_timer_start(timer, send_delayed_reply, answer_call(envelope, &reply->body), 0);
        return;
    }
    static const char *const methods[] = {METHOD_PING, METHOD_FACTS, METHOD_WATCH, METHOD_READ};
    struct hello hello;
    hello_init(&hello);
    for (size_t i = 0; i < ARRAY_COUNT(methods); i++)
        text_copy(hello.methods[hello.method_count++], sizeof *hello.methods, methods[i]);
    if (host.refuses)
        stream_send(host.agent, &(struct envelope){ENVELOPE_REFUSAL, .text = "no"});
    else
        stream_send(host.agent, &(struct envelope){ENVELOPE_HELLO, .hello = &hello});
}

static inline void on_agent_ended(void *context, const struct error *why, bool faulty)
{
    (void)context, (void)why, (void)faulty;
    stop_agent();
}

static inline int connect_to_agent(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    stop_agent();
    host.agent = stream_create(&host.loop, ends[1],
                               &(struct stream_hooks){NULL, on_agent_received, on_agent_ended}, NULL);
    return ends[0];
}

/* The broker. */

static inline int serve_request(struct broker_request request, struct broker_message *reply,
                                struct error *error)
{
    enum request_kind kind = request.kind;
    assert_true(host.plan.allows[kind]);
    if (host.fails_with[kind] && (!host.fails_until_ms[kind] || now_ms() < host.fails_until_ms[kind]))
        return error_errno(error, host.fails_with[kind], "simulated");
    if (kind == REQUEST_SCAN) {
        struct vm_process vm = {
            .identity = {"web1", "web1", .exe = "qemu", .pid = (uint32_t)getpid(), .vcpus = 1},
            .vmm = "qemu",
            .vsock = VM_VSOCK_VHOST};
        byte_vec_append(&reply->data, &(struct scan_reply){.generation = 1}, sizeof(struct scan_reply));
        byte_vec_append(&reply->data, &vm, sizeof vm);
    } else if (kind == REQUEST_DIAL_VM) {
        VEC_PUSH(&reply->fds, connect_to_agent());
    } else if (kind == REQUEST_PROBE_HOST) {
        byte_vec_append(&reply->data, &host.facts.host, sizeof host.facts.host);
    } else if (kind == REQUEST_SURVEY_THREADS) {
        byte_vec_append(&reply->data, &(struct survey_reply){true, 1, .tasks = 1},
                        sizeof(struct survey_reply));
        byte_vec_append(&reply->data, &(struct surveyed_thread){getpid(), THREAD_VCPU, .schedstat = 2},
                        sizeof(struct surveyed_thread));
        VEC_PUSH(&reply->fds, open("/proc/self/task", O_PATH));
        VEC_PUSH(&reply->fds, dup(host.schedstat));
    } else {
        return error_errno(error, ENOENT, "not simulated");
    }
    return 0;
}

/* The vCPU's times follow the clock, at whatever moment they are read. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones */
ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    if (fcntl(fd, F_GET_SEALS) != 0)
        return syscall(SYS_pread64, fd, buffer, size, offset);
    return snprintf(buffer, size, "%llu 0 %llu\n", (unsigned long long)simulated_ns / 10 * 6,
                    (unsigned long long)now_ms());
}

const struct broker_plan *broker_get_plan(const struct broker *broker)
{
    (void)broker;
    return &host.plan;
}

static inline void finish_request(uv_timer_t *timer)
{
    struct simulated_lane *lane = timer->data;
    struct pending_request first = lane->queue.items[0];
    VEC_REMOVE(&lane->queue, 0);
    if (lane->queue.count)
        uv_timer_start(timer, finish_request, host.takes_ms[lane->queue.items[0].request.kind], 0);
    struct broker_message reply = {0};
    struct error error;
    bool failed = serve_request(first.request, &reply, &error) < 0;
    if (first.done)
        first.done(first.context, failed ? NULL : &reply, failed ? &error : NULL);
    broker_message_deinit(&reply);
}

/* There is no broker_call here: a session that waited for the broker would not link. */
void broker_send(struct broker *broker, struct broker_request request, broker_reply_fn *done, void *context)
{
    (void)broker;
    struct simulated_lane *lane = &host.lanes[request_lane(request.kind)];
    VEC_PUSH(&host.asked_ms[request.kind], now_ms());
    VEC_PUSH(&lane->queue, ((struct pending_request){request, done, context}));
    if (lane->queue.count == 1)
        uv_timer_start(lane->timer, finish_request, host.takes_ms[request.kind], 0);
}

void broker_forget(struct broker *broker, const void *context)
{
    (void)broker;
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        VEC_EACH(pending, &host.lanes[lane].queue)
            if (pending->context == context)
                pending->done = NULL;
}

/* `name` is that of a file in tests/fixtures/facts. */
static inline void simulated_host_set_facts(const char *name)
{
    byte_vec bytes = {0};
    assert_int_equal(file_read_all(&bytes, FACTS_FILE_SIZE_MAX, FIXTURES "/facts/%s.json", name), 0);
    assert_int_equal(facts_file_parse(bytes.items, bytes.count, &host.facts, NULL), 0);
    VEC_FREE(&bytes);
}

static inline void simulated_host_init(const char *facts)
{
    host = (struct simulated_host){.start_ns = simulated_ns,
                                   .schedstat = memfd_create("schedstat", MFD_ALLOW_SEALING)};
    signal(SIGPIPE, SIG_IGN);
    uv_loop_init(&host.loop);
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        host.lanes[lane].timer = loop_timer_create(&host.loop, &host.lanes[lane]);
    simulated_host_set_facts(facts);
}

static inline void simulated_host_deinit(void)
{
    stop_agent();
    for (size_t lane = 0; lane < LANE_COUNT; lane++) {
        loop_handle_destroy(host.lanes[lane].timer);
        VEC_FREE(&host.lanes[lane].queue);
    }
    loop_finish(&host.loop);
    close(host.schedstat);
    for (size_t kind = 0; kind < REQUEST_KIND_COUNT; kind++)
        VEC_FREE(&host.asked_ms[kind]);
    VEC_FREE(&host.probed_ms);
    broker_plan_deinit(&host.plan);
}
