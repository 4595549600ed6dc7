#include "privsep/broker.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "base/scope.h"
#include "io/loop.h"

struct queued_request {
    struct broker_request request;
    broker_reply_fn *done; /* NULL once it is forgotten */
    void *context;
};

struct broker {
    const struct broker_plan *plan;
    pid_t child;
    struct broker_channels channels;
    uv_poll_t *poll;
    /* Only the first has been sent, so that a broker that is stuck can never block a write to it. */
    VEC(struct queued_request) queue;
};

/* After a failure in the middle of a message the two sides are out of step for good. */
static int fail_channel(int channel, struct error *error)
{
    shutdown(channel, SHUT_RDWR);
    return error_errno(error, EPIPE, "vmperf's privileged process has ended");
}

static int receive_reply(int channel, struct broker_message *reply, struct error *error)
{
    bool fds_lost;
    int result = 0;
    if (channel_receive(channel, CHANNEL_REPLY_MAX, reply, &fds_lost) < 0) {
        result = fail_channel(channel, error);
    } else if (reply->is_error) {
        if (error && reply->data.count == sizeof *error)
            memcpy(error, reply->data.items, sizeof *error);
        result = -1;
    } else if (fds_lost) {
        result = error_errno(error, EMFILE, "the limit on descriptors (ulimit -Hn) is too low");
    }
    if (result < 0)
        broker_message_deinit(reply);
    return result;
}

/* A failure shows when the reply is read. */
static void send_request(int channel, struct broker_request request)
{
    const struct broker_message message = {.data = {.items = (uint8_t *)&request, .count = sizeof request}};
    if (channel_send(channel, &message) < 0)
        fail_channel(channel, NULL);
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
    int quick[2] = {-1, -1}, slow[2] = {-1, -1};
    pid_t child = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, quick) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, slow) == 0)
        child = fork_broker(plan, run, (struct broker_channels){quick[1], slow[1]});
    if (child < 0)
        error_format(error, errno, "cannot start the privileged process");
    scope_close(&quick[1]);
    scope_close(&slow[1]);

    struct broker *broker = NEW(struct broker);
    *broker = (struct broker){.plan = plan, .child = child, .channels = {quick[0], slow[0]}};
    struct broker_message ready = {0};
    if (child < 0 || receive_reply(broker->channels.quick, &ready, error) < 0) {
        broker_destroy(broker);
        return NULL;
    }
    broker_message_deinit(&ready);
    return broker;
}

void broker_destroy(struct broker *broker)
{
    if (!broker)
        return;
    shutdown(broker->channels.quick, SHUT_RDWR);
    scope_close(&broker->channels.quick);
    scope_close(&broker->channels.slow);
    if (broker->child > 0)
        TEMP_FAILURE_RETRY(waitpid(broker->child, NULL, 0));
    free(broker);
}

const struct broker_plan *broker_get_plan(const struct broker *broker)
{
    return broker->plan;
}

int broker_call(struct broker *broker, struct broker_request request, struct broker_message *reply,
                struct error *error)
{
    struct broker_message unwanted = {0};
    send_request(broker->channels.quick, request);
    int result = receive_reply(broker->channels.quick, reply ? reply : &unwanted, error);
    broker_message_deinit(&unwanted);
    return result;
}

int broker_open(struct broker *broker, struct broker_request request, struct error *error)
{
    struct broker_message reply = {0};
    int fd = broker_call(broker, request, &reply, error) < 0 ? -1 : scope_take_fd(&reply.fds.items[0]);
    broker_message_deinit(&reply);
    return fd;
}

static void on_readable(uv_poll_t *poll, int status, int events);

static void send_next(struct broker *broker)
{
    while (broker->queue.count && !broker->queue.items[0].done)
        VEC_REMOVE(&broker->queue, 0);
    if (broker->queue.count) {
        send_request(broker->channels.slow, broker->queue.items[0].request);
        uv_poll_start(broker->poll, UV_READABLE, on_readable);
    } else {
        uv_poll_stop(broker->poll);
    }
}

/* The broker writes a reply only when it has all of it, so reading the rest does not wait for any work. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct broker *broker = poll->data;
    struct broker_message reply = {0};
    struct error error = {0};
    bool failed = receive_reply(broker->channels.slow, &reply, &error) < 0;
    struct queued_request answered = broker->queue.items[0];
    VEC_REMOVE(&broker->queue, 0);
    send_next(broker);
    if (answered.done)
        answered.done(answered.context, failed ? NULL : &reply, failed ? &error : NULL);
    broker_message_deinit(&reply);
}

int broker_attach(struct broker *broker, uv_loop_t *loop, struct error *error)
{
    broker->poll = loop_poll_create(loop, broker->channels.slow, 0, on_readable, broker);
    /* libuv has made it non-blocking, which the channel's functions do not expect. */
    if (!broker->poll || fcntl(broker->channels.slow, F_SETFL, 0) < 0)
        return error_set(error, "cannot poll the socket to the privileged process");
    return 0;
}

void broker_detach(struct broker *broker)
{
    loop_handle_destroy(broker->poll);
    broker->poll = NULL;
    VEC_FREE(&broker->queue);
}

void broker_send(struct broker *broker, struct broker_request request, broker_reply_fn *done, void *context)
{
    assert(broker->poll);
    VEC_PUSH(&broker->queue, ((struct queued_request){request, done, context}));
    if (broker->queue.count == 1)
        send_next(broker);
}

void broker_forget(struct broker *broker, const void *context)
{
    VEC_EACH(queued, &broker->queue)
        if (queued->context == context)
            queued->done = NULL;
}
