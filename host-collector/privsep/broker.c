#include "privsep/broker.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "base/scope.h"
#include "io/loop.h"

#define PEER "vmperf's privileged process"

enum {
    END_LIMIT_MS = 5000,
    /* Closing a tracepoint's events takes the kernel some tens of milliseconds each. */
    EXIT_LIMIT_MS = 2000,
};

struct queued_request {
    struct broker_request request;
    broker_reply_fn *done;
    void *context;
    bool is_forgotten;
};

struct lane {
    int channel;
    uv_poll_t *poll;
    /* Only the first has been sent, so that a broker that is stuck can never block a write to it. */
    VEC(struct queued_request) queue;
};

struct broker {
    const struct broker_plan *plan;
    pid_t child;
    struct lane lanes[LANE_COUNT];
};

/* A failure shows when the reply is read. */
static void send_request(int channel, struct broker_request request)
{
    const struct broker_message message = {.data = {.items = (uint8_t *)&request, .count = sizeof request}};
    if (channel_send(channel, &message) < 0)
        shutdown(channel, SHUT_RDWR);
}

static int receive_reply(const struct lane *lane, struct broker_message *reply, struct error *error)
{
    return channel_receive_reply(lane->channel, CHANNEL_REPLY_MAX, PEER, reply, error);
}

/* Signals are blocked until the child has set its own handling. */
static pid_t fork_broker(const struct broker_plan *plan, broker_main_fn *run, struct broker_channels channels)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t child = fork();
    if (child == 0)
        _exit(run(plan, channels));
    int saved = errno;
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = saved;
    return child;
}

struct broker *broker_create(const struct broker_plan *plan, broker_main_fn *run, struct error *error)
{
    proc_raise_fd_limit();
    struct broker *broker = NEW(struct broker);
    struct broker_channels theirs;
    bool has_sockets = true;
    for (size_t i = 0; i < LANE_COUNT; i++) {
        int ends[2] = {-1, -1};
        has_sockets = has_sockets && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
        broker->lanes[i].channel = ends[0];
        theirs.fds[i] = ends[1];
    }
    broker->plan = plan;
    broker->child = has_sockets ? fork_broker(plan, run, theirs) : -1;
    if (broker->child < 0)
        error_format(error, errno, "cannot start the privileged process");
    for (size_t i = 0; i < LANE_COUNT; i++)
        scope_close(&theirs.fds[i]);

    struct broker_message ready = {0};
    if (broker->child < 0 || receive_reply(&broker->lanes[LANE_READINGS], &ready, error) < 0) {
        broker_destroy(broker);
        return NULL;
    }
    broker_message_deinit(&ready);
    return broker;
}

/* A thread that is stuck in a file system keeps the process from ending, even when it has done all its work.
 */
static void await_end(const struct broker *broker)
{
    struct pollfd channel = {.fd = broker->lanes[LANE_READINGS].channel, .events = POLLRDHUP};
    shutdown(channel.fd, SHUT_WR);
    TEMP_FAILURE_RETRY(poll(&channel, 1, END_LIMIT_MS));
    for (int waited_ms = 0; waited_ms < EXIT_LIMIT_MS && waitpid(broker->child, NULL, WNOHANG) == 0;
         waited_ms++)
        usleep(1000);
}

void broker_destroy(struct broker *broker)
{
    if (!broker)
        return;
    if (broker->child > 0)
        await_end(broker);
    for (size_t i = 0; i < LANE_COUNT; i++)
        scope_close(&broker->lanes[i].channel);
    free(broker);
}

const struct broker_plan *broker_get_plan(const struct broker *broker)
{
    return broker->plan;
}

static void on_readable(uv_poll_t *poll, int status, int events);

static void send_next(struct lane *lane)
{
    while (lane->queue.count && lane->queue.items[0].is_forgotten)
        VEC_REMOVE(&lane->queue, 0);
    if (lane->queue.count) {
        send_request(lane->channel, lane->queue.items[0].request);
        uv_poll_start(lane->poll, UV_READABLE, on_readable);
    } else {
        uv_poll_stop(lane->poll);
    }
}

static void finish_first(struct lane *lane)
{
    struct broker_message reply = {0};
    struct error error = {0};
    bool failed = receive_reply(lane, &reply, &error) < 0;
    struct queued_request answered = lane->queue.items[0];
    VEC_REMOVE(&lane->queue, 0);
    send_next(lane);
    if (answered.done && !answered.is_forgotten)
        answered.done(answered.context, failed ? NULL : &reply, failed ? &error : NULL);
    broker_message_deinit(&reply);
}

/* The broker writes a reply only when it has all of it, so reading the rest does not wait for any work. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    finish_first(poll->data);
}

int broker_call(struct broker *broker, struct broker_request request, struct broker_message *reply,
                struct error *error)
{
    struct lane *lane = &broker->lanes[request_lane(request.kind)];
    while (lane->queue.count)
        finish_first(lane);
    struct broker_message unwanted = {0};
    send_request(lane->channel, request);
    int result = receive_reply(lane, reply ? reply : &unwanted, error);
    broker_message_deinit(&unwanted);
    return result;
}

int broker_attach(struct broker *broker, uv_loop_t *loop, struct error *error)
{
    for (struct lane *lane = broker->lanes; lane < broker->lanes + LANE_COUNT; lane++) {
        lane->poll = loop_poll_create(loop, lane->channel, 0, on_readable, lane);
        /* libuv has made it non-blocking, which the channel's functions do not expect. */
        if (!lane->poll || fcntl(lane->channel, F_SETFL, 0) < 0)
            return error_set(error, "cannot poll the socket to the privileged process");
    }
    return 0;
}

void broker_detach(struct broker *broker)
{
    for (struct lane *lane = broker->lanes; lane < broker->lanes + LANE_COUNT; lane++) {
        loop_handle_destroy(lane->poll);
        lane->poll = NULL;
        VEC_FREE(&lane->queue);
    }
}

void broker_send(struct broker *broker, struct broker_request request, broker_reply_fn *done, void *context)
{
    struct lane *lane = &broker->lanes[request_lane(request.kind)];
    assert(lane->poll);
    VEC_PUSH(&lane->queue, ((struct queued_request){request, done, context, false}));
    if (lane->queue.count == 1)
        send_next(lane);
}

void broker_close_lane(struct broker *broker, enum broker_lane lane)
{
    shutdown(broker->lanes[lane].channel, SHUT_RDWR);
}

void broker_forget(struct broker *broker, const void *context)
{
    for (struct lane *lane = broker->lanes; lane < broker->lanes + LANE_COUNT; lane++)
        VEC_EACH(queued, &lane->queue)
            queued->is_forgotten |= queued->context == context;
}
