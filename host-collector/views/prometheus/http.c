#include "views/prometheus/http.h"

#include <microhttpd.h>
#include <sys/socket.h>

#include "base/text.h"
#include "views/prometheus/exposition.h"

enum {
    BLOCK_SIZE = 32 << 10,
    /* libmicrohttpd sends from half of it, and reads the request into the rest. */
    CONNECTION_MEMORY = 2 * BLOCK_SIZE,
};

struct http {
    const struct metrics *metrics;
    const struct health *health;
    struct MHD_Daemon *daemon;
    int_vec clients; /* the sockets of those that have not been dropped, oldest first */
    uv_poll_t poll;
    uv_timer_t timer;
};

static ssize_t read_page(void *exposition, uint64_t position, char *buffer, size_t size)
{
    (void)position;
    size_t length = exposition_read(exposition, buffer, size);
    return length ? (ssize_t)length : MHD_CONTENT_READER_END_OF_STREAM;
}

static void free_page(void *exposition)
{
    exposition_deinit(exposition);
    free(exposition);
}

static struct MHD_Response *metrics_response(const struct http *http)
{
    struct exposition *exposition = NEW(struct exposition);
    exposition->metrics = http->metrics;
    exposition->health = http->health;
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_SIZE, read_page, exposition, free_page);
    if (!response)
        free_page(exposition);
    return response;
}

static struct MHD_Response *text_response(const char *text)
{
    return MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status,
                               struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    /* An idle connection would be dropped between scrapes anyway, perhaps just as the next one starts. */
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    (void)version, (void)upload, (void)upload_size, (void)request;
    if (!text_equal(method, MHD_HTTP_METHOD_GET) && !text_equal(method, MHD_HTTP_METHOD_HEAD))
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, text_response("Use GET.\n"));
    if (text_equal(url, "/metrics"))
        return respond(connection, MHD_HTTP_OK, metrics_response(context));
    return respond(connection, text_equal(url, "/") ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND,
                   text_response("This is vmperf. Its metrics are at /metrics.\n"));
}

/* The oldest client makes way for each one too many, so that holding connections keeps no scrape out. */
static void on_connection(void *context, struct MHD_Connection *connection, void **unused,
                          enum MHD_ConnectionNotificationCode code)
{
    (void)unused;
    int_vec *clients = &((struct http *)context)->clients;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    for (size_t i = clients->count; i-- > 0;)
        if (clients->items[i] == fd)
            VEC_REMOVE(clients, i);
    if (code != MHD_CONNECTION_NOTIFY_STARTED)
        return;
    VEC_PUSH(clients, fd);
    if (clients->count < HTTP_CONNECTIONS_MAX)
        return;
    shutdown(clients->items[0], SHUT_RDWR);
    VEC_REMOVE(clients, 0);
}

static unsigned connection_count(struct http *http)
{
    return MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections;
}

static void on_timer(uv_timer_t *timer);

static void run_daemon(struct http *http)
{
    /* Short, because libuv runs a timer of 0 ms again before it polls: agents would wait for a client. */
    uint64_t until_ns = uv_hrtime() + 2000000;
    MHD_UNSIGNED_LONG_LONG wait_ms;
    bool pending;
    do {
        bool was_full = connection_count(http) >= HTTP_CONNECTIONS_MAX;
        MHD_run(http->daemon);
        pending = MHD_get_timeout(http->daemon, &wait_ms) == MHD_YES;
        /* A full daemon stops listening, and only starts again in the run after the one that made room. */
        if (was_full && connection_count(http) < HTTP_CONNECTIONS_MAX) {
            pending = true;
            wait_ms = 0;
        }
    } while (pending && wait_ms == 0 && uv_hrtime() < until_ns);
    if (pending)
        uv_timer_start(&http->timer, on_timer, MAX(wait_ms, 1), 0);
    else
        uv_timer_stop(&http->timer);
}

static void on_timer(uv_timer_t *timer)
{
    run_daemon(CONTAINER_OF(timer, struct http, timer));
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    run_daemon(CONTAINER_OF(poll, struct http, poll));
}

struct http *http_create(uv_loop_t *loop, int listener, const struct metrics *metrics,
                         const struct health *health, struct error *error)
{
    struct http *http = NEW(struct http);
    http->metrics = metrics;
    http->health = health;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, HTTP_CONNECTIONS_MAX, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, HTTP_IDLE_SECONDS_MAX, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, http},
        {MHD_OPTION_END, 0, NULL},
    };
    http->daemon = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, http, MHD_OPTION_ARRAY, options,
                                    MHD_OPTION_END);
    const union MHD_DaemonInfo *info =
        http->daemon ? MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD) : NULL;
    if (!info || uv_poll_init(loop, &http->poll, info->epoll_fd) < 0) {
        if (http->daemon)
            MHD_stop_daemon(http->daemon);
        free(http);
        error_format(error, 0, "libmicrohttpd could not start its server");
        return NULL;
    }
    uv_timer_init(loop, &http->timer);
    uv_poll_start(&http->poll, UV_READABLE, on_ready);
    return http;
}

static void on_timer_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct http, timer));
}

static void on_poll_closed(uv_handle_t *poll)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(poll, struct http, poll)->timer, on_timer_closed);
}

void http_destroy(struct http *http)
{
    uv_timer_stop(&http->timer);
    uv_close((uv_handle_t *)&http->poll, on_poll_closed);
    MHD_stop_daemon(http->daemon);
    VEC_FREE(&http->clients);
}
