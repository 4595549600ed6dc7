#include "server/server.h"

#include <assert.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/loop.h"
#include "privileges/capability.h"
#include "server/access.h"
#include "server/listener.h"
#include "server/peer.h"

enum {
    /* Anyone can connect and be refused. That must not let them fill the guest's log or keep its CPU busy. */
    LOG_GAP_MS = 1000,
    REFUSAL_PAUSE_MS = 2,
    ACCEPT_RETRY_MS = 200,
};

struct agent_server {
    const struct server_options *options;
    uv_loop_t loop;
    struct peer_context shared;
    VEC(struct peer *) peers;
    int listener; /* or -1 when it serves one inherited connection */
    uv_poll_t *accepting;
    uv_timer_t *pause;
    uint64_t next_log_ms;
};

static void log_rate_limited(struct agent_server *server, const char *what, const struct error *error)
{
    if (uv_now(&server->loop) < server->next_log_ms)
        return;
    server->next_log_ms = uv_now(&server->loop) + LOG_GAP_MS;
    log_message("%s: %s", what, error->text);
}

static void on_peer_ended(void *context, struct peer *peer, const struct error *fault)
{
    struct agent_server *server = context;
    if (fault)
        log_rate_limited(server, "dropped a collector", fault);
    for (size_t i = 0; i < server->peers.count; i++)
        if (server->peers.items[i] == peer)
            VEC_REMOVE(&server->peers, i);
    peer_destroy(peer);
    if (server->listener < 0)
        uv_stop(&server->loop);
    if (!server->peers.count)
        malloc_trim(0);
}

/* Sends the reason and closes the socket. Nothing that the peer sent is decoded. */
static int refuse(int fd, enum refusal_cause cause, const struct error *why)
{
    struct envelope refusal = {.kind = ENVELOPE_REFUSAL, .cause = cause};
    TEXT_COPY(refusal.text, why->text);
    byte_vec bytes = {0};
    envelope_encode(&refusal, &bytes);
    send(fd, bytes.items, bytes.count, MSG_DONTWAIT | MSG_NOSIGNAL);
    VEC_FREE(&bytes);
    close(fd);
    return -1;
}

static int admit(struct agent_server *server, int fd, struct error *error)
{
    struct peer_identity caller;
    if (access_identify(fd, &caller, error) < 0 ||
        access_check(&caller, geteuid(), server->options->any_host_port, error) < 0)
        return refuse(fd, REFUSAL_NOT_ALLOWED, error);
    if (server->peers.count >= SERVER_COLLECTORS_MAX) {
        error_set(error, "the agent serves %d collectors already, which is its limit", SERVER_COLLECTORS_MAX);
        return refuse(fd, REFUSAL_TOO_MANY, error);
    }
    struct peer *peer = peer_create(&server->shared, fd, error);
    if (!peer)
        return -1;
    VEC_PUSH(&server->peers, peer);
    return 0;
}

static void on_connection(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *timer)
{
    struct agent_server *server = timer->data;
    uv_poll_start(server->accepting, UV_READABLE, on_connection);
}

static void pause_accepting(struct agent_server *server, uint64_t ms)
{
    uv_poll_stop(server->accepting);
    uv_timer_start(server->pause, on_pause_over, ms, 0);
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct agent_server *server = poll->data;
    struct error error;
    int fd = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && admit(server, fd, &error) < 0) {
        log_rate_limited(server, "refused a connection", &error);
        pause_accepting(server, REFUSAL_PAUSE_MS);
    } else if (fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        error_errno(&error, errno, "accept");
        log_rate_limited(server, "cannot take a connection", &error);
        pause_accepting(server, ACCEPT_RETRY_MS);
    } else if (status < 0) {
        /* libuv stops polling a socket that reported an error. */
        pause_accepting(server, ACCEPT_RETRY_MS);
    }
}

static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    uv_stop(signal->loop);
}

static void offer_method(struct hello *hello, const char *name)
{
    assert(hello->method_count < HELLO_METHODS_MAX);
    text_copy(hello->methods[hello->method_count++], METHOD_NAME_SIZE, name);
}

static void set_boot_id(struct hello *hello)
{
    struct stat pid_namespace = {0};
    stat("/proc/self/ns/pid", &pid_namespace);
    file_read_line(hello->boot, sizeof hello->boot, "/proc/sys/kernel/random/boot_id");
    TEXT_APPEND(hello->boot, "/%ju", (uintmax_t)pid_namespace.st_ino);
}

static void start_services(struct agent_server *server)
{
    struct hello *hello = &server->shared.hello;
    hello_init(hello);
    set_boot_id(hello);
    offer_method(hello, METHOD_PING);
    for (const struct service *const *next = server->options->services; *next; next++) {
        const struct service *service = *next;
        *VEC_ADD(&server->shared.services) =
            (struct service_instance){service, service->create ? service->create(&server->loop) : NULL};
        for (const struct method *method = service->methods; method->name; method++)
            offer_method(hello, method->name);
    }
}

static void stop_services(struct agent_server *server)
{
    for (size_t i = server->shared.services.count; i-- > 0;) {
        const struct service_instance *instance = &server->shared.services.items[i];
        if (instance->service->destroy)
            instance->service->destroy(instance->shared);
    }
    VEC_FREE(&server->shared.services);
}

static int take_inherited_socket(struct agent_server *server, int fd, struct error *error)
{
    int listening;
    socklen_t size = sizeof listening;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) < 0)
        return error_errno(error, errno, "--fd %d", fd);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    server->shared.no_idle_timeout = !listening;
    if (!listening)
        return admit(server, fd, error);
    server->listener = fd;
    return 0;
}

static int open_socket(struct agent_server *server, struct error *error)
{
    uint64_t kept = server->options->capabilities;
    if (server->options->fd >= 0)
        return capabilities_keep(kept, error) < 0 ? -1
                                                  : take_inherited_socket(server, server->options->fd, error);
    server->listener = listener_open(&server->options->address, error);
    if (server->listener < 0 || capabilities_keep(kept, error) < 0)
        return -1;
    char text[ADDRESS_TEXT_SIZE];
    log_message("listening on %s", address_format(&server->options->address, text));
    return 0;
}

int server_run(const struct server_options *options, struct error *error)
{
    struct agent_server server = {.options = options, .listener = -1};
    if (options->fd >= 0 && fcntl(options->fd, F_GETFD) < 0)
        return error_errno(error, errno, "--fd %d", options->fd);
    int result = uv_loop_init(&server.loop);
    if (result < 0)
        return error_errno(error, -result, "cannot make an event loop");
    server.shared = (struct peer_context){.loop = &server.loop, .context = &server, .ended = on_peer_ended};
    server.pause = loop_timer_create(&server.loop, &server);
    uv_signal_t *interrupt = loop_signal_create(&server.loop, SIGINT, on_signal, NULL);
    uv_signal_t *terminate = loop_signal_create(&server.loop, SIGTERM, on_signal, NULL);
    start_services(&server);

    result = open_socket(&server, error);
    if (server.listener >= 0)
        server.accepting =
            loop_poll_create(&server.loop, server.listener, UV_READABLE, on_connection, &server);
    if (result == 0)
        uv_run(&server.loop, UV_RUN_DEFAULT);

    loop_handle_destroy(server.accepting);
    if (server.listener >= 0 && options->fd < 0)
        listener_close(server.listener, &options->address);
    VEC_EACH(peer, &server.peers)
        peer_destroy(*peer);
    VEC_FREE(&server.peers);
    stop_services(&server);
    loop_handle_destroy(server.pause);
    loop_handle_destroy(interrupt);
    loop_handle_destroy(terminate);
    loop_finish(&server.loop);
    return result;
}
