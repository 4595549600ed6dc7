#include "views/prometheus/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"
#include "views/prometheus/exposition.h"

enum {
    BLOCK_SIZE = 32 << 10,
    REQUEST_MAX = 32 << 10,
    ACCEPT_RETRY_MS = 200,
    STATUS_FORBIDDEN = 403,
};

struct http {
    struct http_options options;
    pthread_t thread;
    struct event_base *base;
    struct evhttp *server;
    struct evconnlistener *listener;
    struct event *stop, *pause;
    int stop_fd;
    int spare; /* keeps one descriptor for a scrape when VMs have taken all others; -1 while that is in use */
    struct bufferevent *clients[HTTP_CONNECTIONS_MAX]; /* the latest ones, which may have ended */
    size_t accepted;
};

struct scrape {
    struct http *http;
    struct evhttp_request *request;
    struct exposition page;
};

/* libevent's listener passes its own argument to the callback for errors. A process has one server. */
static struct http *listening;

/*
 * Each write turns reading on again, and libevent would then drop a client that has only closed its sending
 * side. A write can also free the connection, but `clients` keeps its socket's object.
 */
static void stop_reading(struct bufferevent *client)
{
    bufferevent_disable(client, EV_READ);
}

static void on_scrape_closed(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    struct scrape *scrape = context;
    /* When a connection fails, libevent leaves its request to us. */
    if (scrape->request && !evhttp_request_get_connection(scrape->request))
        evhttp_request_free(scrape->request);
    exposition_deinit(&scrape->page);
    free(scrape);
}

/* The next block is made only when the client has taken the last, so one that stalls holds no page. */
static void send_block(struct evhttp_connection *connection, void *context)
{
    struct scrape *scrape = context;
    struct evhttp_request *request = scrape->request;
    struct bufferevent *client = evhttp_connection_get_bufferevent(connection);
    char block[BLOCK_SIZE];
    pthread_mutex_lock(scrape->http->options.lock);
    size_t size = exposition_read(&scrape->page, block, sizeof block);
    pthread_mutex_unlock(scrape->http->options.lock);
    if (size == 0) {
        scrape->request = NULL;
        evhttp_send_reply_end(request);
    } else {
        struct evbuffer *output = evhttp_request_get_output_buffer(request);
        evbuffer_add(output, block, size);
        evhttp_send_reply_chunk_with_cb(request, output, send_block, scrape);
    }
    stop_reading(client);
}

static void send_text(struct evhttp_request *request, int status, const char *text)
{
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", text);
    evhttp_send_reply(request, status, NULL, NULL);
}

static void send_page(struct http *http, struct evhttp_request *request)
{
    struct scrape *scrape = NEW(struct scrape);
    *scrape =
        (struct scrape){http, request, {.metrics = http->options.metrics, .health = http->options.health}};
    evhttp_connection_set_closecb(evhttp_request_get_connection(request), on_scrape_closed, scrape);
    evhttp_send_reply_start(request, HTTP_OK, NULL);
    send_block(evhttp_request_get_connection(request), scrape);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http *http = context;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    evhttp_add_header(headers, "Allow", "GET, HEAD");
    /* An idle connection would be dropped between scrapes anyway, perhaps just as the next one starts. */
    evhttp_add_header(headers, "Connection", "close");
    /* Otherwise libevent would agree to an HTTP/1.0 client's keep-alive, and send it an empty page. */
    while (evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection") == 0)
        continue;
    struct bufferevent *client = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    struct error refusal;
    if (http->options.admit &&
        http->options.admit(http->options.context, bufferevent_getfd(client), &refusal) < 0)
        send_text(request, STATUS_FORBIDDEN, refusal.text);
    else if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD)
        send_text(request, HTTP_BADMETHOD, "Use GET.");
    else if (!path || !text_equal(path, "/metrics"))
        send_text(request, path && text_equal(path, "/") ? HTTP_OK : HTTP_NOTFOUND,
                  "This is vmperf. Its metrics are at /metrics.");
    else if (method == EVHTTP_REQ_HEAD)
        send_text(request, HTTP_OK, "");
    else
        send_page(http, request);
    stop_reading(client);
}

/* The oldest client makes way for each one too many, so that holding connections keeps no scrape out. */
static struct bufferevent *on_connection(struct event_base *base, void *context)
{
    struct http *http = context;
    struct bufferevent **slot = &http->clients[http->accepted++ % HTTP_CONNECTIONS_MAX];
    if (*slot) {
        bufferevent_trigger_event(*slot, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
        bufferevent_decref(*slot);
    }
    *slot = bufferevent_socket_new(base, -1, 0);
    if (*slot)
        bufferevent_incref(*slot);
    return *slot;
}

static void keep_spare(struct http *http)
{
    if (http->spare < 0)
        http->spare = fcntl(http->stop_fd, F_DUPFD_CLOEXEC, 0);
}

static void on_pause_over(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct http *http = context;
    keep_spare(http);
    evconnlistener_enable(http->listener);
}

static void on_accept_failed(struct evconnlistener *listener, void *server)
{
    (void)server;
    if (errno == EMFILE && listening->spare >= 0) {
        close(scope_take_fd(&listening->spare));
        return;
    }
    evconnlistener_disable(listener);
    evtimer_add(listening->pause, &(struct timeval){.tv_usec = ACCEPT_RETRY_MS * 1000L});
}

static void on_stop(int fd, short events, void *base)
{
    (void)fd, (void)events;
    event_base_loopbreak(base);
}

static void *serve(void *base)
{
    event_base_dispatch(base);
    return NULL;
}

static void ignore_message(int severity, const char *message)
{
    (void)severity, (void)message;
}

static bool set_up(struct http *http, int *listener)
{
    event_set_log_callback(ignore_message);
    if ((http->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0 || !(http->base = event_base_new()) ||
        !(http->server = evhttp_new(http->base)) ||
        !(http->pause = evtimer_new(http->base, on_pause_over, http)) ||
        !(http->stop = event_new(http->base, http->stop_fd, EV_READ, on_stop, http->base)) ||
        !(http->listener = evconnlistener_new(http->base, NULL, NULL,
                                              LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, *listener)))
        return false;
    scope_take_fd(listener);
    evhttp_set_gencb(http->server, on_request, http);
    evhttp_set_bevcb(http->server, on_connection, http);
    evhttp_set_timeout(http->server, HTTP_IDLE_SECONDS_MAX);
    evhttp_set_max_headers_size(http->server, REQUEST_MAX);
    evhttp_set_max_body_size(http->server, REQUEST_MAX);
    evconnlistener_set_error_cb(http->listener, on_accept_failed);
    keep_spare(http);
    return evhttp_bind_listener(http->server, http->listener) && event_add(http->stop, NULL) == 0;
}

static void release(struct http *http)
{
    if (http->server)
        evhttp_free(http->server);
    for (size_t i = 0; i < HTTP_CONNECTIONS_MAX && http->clients[i]; i++)
        bufferevent_decref(http->clients[i]);
    if (http->stop)
        event_free(http->stop);
    if (http->pause)
        event_free(http->pause);
    if (http->base)
        event_base_free(http->base);
    scope_close(&http->stop_fd);
    scope_close(&http->spare);
    free(http);
}

/* The thread inherits the mask, which leaves signals to the main one. */
static int start_thread(struct http *http)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&http->thread, NULL, serve, http->base);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

struct http *http_create(int listener, const struct http_options *options, struct error *error)
{
    AUTO_CLOSE int fd = listener;
    struct http *http = listening = NEW(struct http);
    http->options = *options;
    http->spare = -1;
    int code = set_up(http, &fd) ? start_thread(http) : errno;
    if (!code)
        return http;
    error_format(error, code, "cannot start the HTTP server");
    release(http);
    return NULL;
}

void http_destroy(struct http *http)
{
    eventfd_write(http->stop_fd, 1);
    pthread_join(http->thread, NULL);
    release(http);
}
