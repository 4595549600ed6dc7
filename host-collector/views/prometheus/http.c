#include "views/prometheus/http.h"

#include <fcntl.h>
#include <http_parser.h>
#include <sys/socket.h>

#include "base/scope.h"
#include "base/text.h"
#include "io/loop.h"
#include "views/prometheus/exposition.h"

enum {
    BLOCK_SIZE = 32 << 10,
    REQUEST_MAX = 32 << 10,
    ACCEPT_RETRY_MS = 200,
};

enum client_stage {
    READING_REQUEST,
    SENDING_RESPONSE,
    AWAITING_CLOSE, /* closing a socket that has unread input could lose the end of the response */
};

struct http_client {
    struct http *http;
    int fd;
    uv_poll_t *poll;
    uv_timer_t *idle;
    enum client_stage stage;

    http_parser parser;
    size_t received;
    char url[256];
    bool has_request;

    byte_vec output;
    size_t sent;
    bool has_more_page;
    bool is_chunked; /* HTTP/1.0 has no chunks: there the page ends with the connection */
    struct exposition page;
};

struct http {
    const struct metrics *metrics;
    const struct health *health;
    int listener;
    int spare; /* keeps one descriptor for a scrape when VMs have taken all others; -1 while that is in use */
    uv_poll_t *accepting;
    uv_timer_t *pause;
    VEC(struct http_client *) clients; /* oldest first */
};

static void keep_spare(struct http *http)
{
    if (http->spare < 0)
        http->spare = fcntl(http->listener, F_DUPFD_CLOEXEC, 0);
}

static void drop(struct http_client *client)
{
    struct http *http = client->http;
    for (size_t i = http->clients.count; i-- > 0;)
        if (http->clients.items[i] == client)
            VEC_REMOVE(&http->clients, i);
    loop_handle_destroy(client->poll);
    loop_handle_destroy(client->idle);
    close(client->fd);
    keep_spare(http);
    exposition_deinit(&client->page);
    VEC_FREE(&client->output);
    free(client);
}

static void put(struct http_client *client, const char *text)
{
    byte_vec_append(&client->output, text, strlen(text));
}

/* `body` is NULL for the page of metrics. */
static void respond(struct http_client *client, enum http_status status, const char *body)
{
    const http_parser *request = &client->parser;
    client->is_chunked = !body && request->http_major == 1 && request->http_minor > 0;
    /* An idle connection would be dropped between scrapes anyway, perhaps just as the next one starts. */
    char head[256];
    TEXT_FORMAT(head,
                "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                "Allow: GET, HEAD\r\nConnection: close\r\n",
                status, http_status_str(status));
    if (body)
        TEXT_APPEND(head, "Content-Length: %zu\r\n", strlen(body));
    put(client, head);
    put(client, client->is_chunked ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
    if (body && request->method != HTTP_HEAD)
        put(client, body);
    client->has_more_page = !body && request->method != HTTP_HEAD;
    client->stage = SENDING_RESPONSE;
}

static bool has_path(const struct http_client *client, const char *path)
{
    struct http_parser_url url;
    http_parser_url_init(&url);
    return http_parser_parse_url(client->url, strlen(client->url), false, &url) == 0 &&
           url.field_data[UF_PATH].len == strlen(path) &&
           text_after(client->url + url.field_data[UF_PATH].off, path);
}

static void answer(struct http_client *client)
{
    if (client->parser.method != HTTP_GET && client->parser.method != HTTP_HEAD)
        respond(client, HTTP_STATUS_METHOD_NOT_ALLOWED, "Use GET.\n");
    else if (has_path(client, "/metrics"))
        respond(client, HTTP_STATUS_OK, NULL);
    else
        respond(client, has_path(client, "/") ? HTTP_STATUS_OK : HTTP_STATUS_NOT_FOUND,
                "This is vmperf. Its metrics are at /metrics.\n");
}

static int on_url(http_parser *parser, const char *text, size_t length)
{
    struct http_client *client = parser->data;
    TEXT_APPEND(client->url, "%.*s", (int)length, text);
    return 0;
}

static int on_headers_complete(http_parser *parser)
{
    ((struct http_client *)parser->data)->has_request = true;
    return -1; /* stops the parser: no body is wanted */
}

/* Each of the two returns false when the connection is over. */
static bool receive(struct http_client *client)
{
    static const http_parser_settings settings = {.on_url = on_url,
                                                  .on_headers_complete = on_headers_complete};
    char bytes[4096];
    ssize_t size = recv(client->fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        return size < 0 && errno == EAGAIN;
    client->received += (size_t)size;
    if (client->stage == AWAITING_CLOSE || client->received > REQUEST_MAX)
        return client->received <= REQUEST_MAX;
    http_parser_execute(&client->parser, &settings, bytes, (size_t)size);
    if (client->has_request)
        answer(client);
    else if (HTTP_PARSER_ERRNO(&client->parser) != HPE_OK)
        respond(client, HTTP_STATUS_BAD_REQUEST, "That is not an HTTP request.\n");
    return true;
}

static void add_block(struct http_client *client)
{
    char block[BLOCK_SIZE], size_line[16];
    size_t size = exposition_read(&client->page, block, sizeof block);
    TEXT_FORMAT(size_line, "%zx\r\n", size);
    put(client, client->is_chunked ? size_line : "");
    byte_vec_append(&client->output, block, size);
    put(client, client->is_chunked ? "\r\n" : "");
    client->has_more_page = size > 0;
}

/* One block at each turn of the loop, so that agents never wait for a scrape. */
static bool send_more(struct http_client *client)
{
    if (client->sent == client->output.count && client->has_more_page) {
        client->sent = client->output.count = 0;
        add_block(client);
    }
    ssize_t size = send(client->fd, client->output.items + client->sent, client->output.count - client->sent,
                        MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN;
    client->sent += (size_t)size;
    if (client->sent == client->output.count && !client->has_more_page) {
        client->stage = AWAITING_CLOSE;
        shutdown(client->fd, SHUT_WR);
    }
    return true;
}

static void on_idle(uv_timer_t *timer)
{
    drop(timer->data);
}

static void restart_idle_timer(struct http_client *client)
{
    uv_timer_start(client->idle, on_idle, HTTP_IDLE_SECONDS_MAX * UINT64_C(1000), 0);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct http_client *client = poll->data;
    enum client_stage stage = client->stage;
    if (status < 0 || !(stage == SENDING_RESPONSE ? send_more(client) : receive(client))) {
        drop(client);
        return;
    }
    restart_idle_timer(client);
    if (client->stage != stage)
        uv_poll_start(poll, client->stage == SENDING_RESPONSE ? UV_WRITABLE : UV_READABLE, on_ready);
}

static void add_client(struct http *http, int fd)
{
    struct http_client *client = NEW(struct http_client);
    uv_loop_t *loop = http->accepting->loop;
    *client = (struct http_client){
        .http = http,
        .fd = fd,
        .poll = loop_poll_create(loop, fd, UV_READABLE, on_ready, client),
        .idle = loop_timer_create(loop, client),
        .page = {.metrics = http->metrics, .health = http->health},
    };
    http_parser_init(&client->parser, HTTP_REQUEST);
    client->parser.data = client;
    restart_idle_timer(client);
    VEC_PUSH(&http->clients, client);
    /* The oldest client makes way for each one too many, so that holding connections keeps no scrape out. */
    if (http->clients.count >= HTTP_CONNECTIONS_MAX)
        drop(http->clients.items[0]);
}

static void on_connection(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *timer)
{
    uv_poll_start(((struct http *)timer->data)->accepting, UV_READABLE, on_connection);
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct http *http = poll->data;
    int fd = accept4(http->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno == EMFILE && http->spare >= 0) {
        close(scope_take_fd(&http->spare));
        fd = accept4(http->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    }
    bool is_short = fd < 0 && errno != EAGAIN && errno != ECONNABORTED;
    if (fd >= 0)
        add_client(http, fd);
    else
        keep_spare(http);
    if (is_short || status < 0) {
        uv_poll_stop(poll);
        uv_timer_start(http->pause, on_pause_over, ACCEPT_RETRY_MS, 0);
    }
}

struct http *http_create(uv_loop_t *loop, int listener, const struct metrics *metrics,
                         const struct health *health, struct error *error)
{
    struct http *http = NEW(struct http);
    *http = (struct http){
        .metrics = metrics,
        .health = health,
        .listener = listener,
        .spare = -1,
        .accepting = loop_poll_create(loop, listener, UV_READABLE, on_connection, http),
        .pause = loop_timer_create(loop, http),
    };
    keep_spare(http);
    if (http->accepting)
        return http;
    http_destroy(http);
    error_format(error, 0, "the listening socket cannot be polled");
    return NULL;
}

void http_destroy(struct http *http)
{
    while (http->clients.count)
        drop(http->clients.items[http->clients.count - 1]);
    loop_handle_destroy(http->accepting);
    loop_handle_destroy(http->pause);
    close(http->listener);
    scope_close(&http->spare);
    VEC_FREE(&http->clients);
    free(http);
}
