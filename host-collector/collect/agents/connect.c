#include "collect/agents/connect.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/loop.h"

struct connect {
    int fd;
    uv_poll_t *poll;
    uint32_t hybrid_port;
    connect_done_fn *done;
    void *context;
    char answer[32];
    size_t answer_length;
};

void connect_cancel(struct connect *attempt)
{
    if (!attempt)
        return;
    loop_handle_destroy(attempt->poll);
    if (attempt->fd >= 0)
        close(attempt->fd);
    free(attempt);
}

static void finish(struct connect *attempt, const struct error *failure)
{
    connect_done_fn *done = attempt->done;
    void *context = attempt->context;
    int fd = failure ? -1 : scope_take_fd(&attempt->fd);
    connect_cancel(attempt);
    done(context, fd, failure);
}

/* Byte by byte, because what follows the VMM's line is the agent's. Returns 1 while the line is not whole. */
static int read_answer(struct connect *attempt, struct error *error)
{
    while (attempt->answer_length + 1 < sizeof attempt->answer) {
        char *next = &attempt->answer[attempt->answer_length];
        ssize_t got = recv(attempt->fd, next, 1, MSG_DONTWAIT);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return 1;
        if (got <= 0)
            return error_set(error, "the VMM found nothing listening on port %u in the guest",
                             attempt->hybrid_port);
        attempt->answer_length++;
        if (*next == '\n' && text_after(attempt->answer, "OK "))
            return 0;
        if (*next == '\n')
            break;
    }
    return error_set(error, "the socket does not answer as a hybrid vsock socket does");
}

static void on_answer(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct error error;
    int result = read_answer(poll->data, &error);
    if (result <= 0)
        finish(poll->data, result < 0 ? &error : NULL);
}

static int ask_vmm(struct connect *attempt)
{
    char request[32];
    TEXT_FORMAT(request, "CONNECT %u\n", attempt->hybrid_port);
    if (send(attempt->fd, request, strlen(request), MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return errno;
    uv_poll_start(attempt->poll, UV_READABLE, on_answer);
    return 0;
}

static void on_connected(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct connect *attempt = poll->data;
    int code = 0;
    socklen_t size = sizeof code;
    getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &code, &size);
    if (!code && attempt->hybrid_port) {
        code = ask_vmm(attempt);
        if (!code)
            return;
    }
    struct error error;
    if (code == ECONNRESET)
        error_set(&error, "nothing listens on its port");
    else if (code == ETIMEDOUT)
        error_set(&error, "the guest does not answer: it is booting or paused, or has no vsock driver");
    else if (code)
        error_errno(&error, code, "connect");
    finish(attempt, code ? &error : NULL);
}

struct connect *connect_start(uv_loop_t *loop, int fd, uint32_t hybrid_port, connect_done_fn *done,
                              void *context, struct error *error)
{
    struct connect *attempt = NEW(struct connect);
    *attempt = (struct connect){.fd = fd, .hybrid_port = hybrid_port, .done = done, .context = context};
    attempt->poll = loop_poll_create(loop, fd, UV_WRITABLE, on_connected, attempt);
    if (attempt->poll)
        return attempt;
    error_set(error, "the socket cannot be polled");
    connect_cancel(attempt);
    return NULL;
}
