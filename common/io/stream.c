#include "io/stream.h"

#include <unistd.h>

#include "io/loop.h"
#include "wire/frame.h"

enum {
    READ_SIZE = 64 * 1024,
    RETRY_MS = 50,
};

struct stream {
    uv_pipe_t pipe; /* libuv has no vsock handle; a pipe takes any stream socket */
    struct stream_hooks hooks;
    struct frame_reader reader;
    size_t queued;
    byte_vec held;      /* what the socket has turned down for now, and all that was sent after it */
    uv_timer_t *retry;  /* for that; NULL until it first happens */
    uv_timer_t *ending; /* set once the stream has failed */
    struct error why;
    bool faulty;
    bool destroyed;
};

struct write {
    uv_write_t request;
    byte_vec bytes;
};

static void report_end(uv_timer_t *timer)
{
    struct stream *stream = timer->data;
    stream->hooks.ended(stream->hooks.context, &stream->why, stream->faulty);
}

static bool is_over(const struct stream *stream)
{
    return stream->ending || stream->destroyed;
}

static void end(struct stream *stream, const struct error *why, bool faulty)
{
    if (is_over(stream))
        return;
    stream->why = *why;
    stream->faulty = faulty;
    uv_read_stop((uv_stream_t *)&stream->pipe);
    stream->ending = loop_timer_create(stream->pipe.loop, stream);
    uv_timer_start(stream->ending, report_end, 0, 0);
}

void stream_abort(struct stream *stream, const struct error *why)
{
    end(stream, why, true);
}

static bool on_frame(void *context, struct wire_bytes frame)
{
    struct stream *stream = context;
    AUTO_ARENA struct wire_arena arena = {0};
    struct envelope envelope;
    struct error error;
    if (envelope_decode(&arena, frame, &envelope, &error) < 0)
        end(stream, &error, true);
    else
        stream->hooks.received(stream->hooks.context, &envelope);
    return !is_over(stream);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)handle;
    (void)suggested;
    *buffer = uv_buf_init(memory_resize(NULL, READ_SIZE, 1), READ_SIZE);
}

static void on_read(uv_stream_t *handle, ssize_t size, const uv_buf_t *buffer)
{
    struct stream *stream = CONTAINER_OF(handle, struct stream, pipe);
    struct error error;
    if (size < 0) {
        if (size == UV_EOF)
            error_set(&error, "the connection was closed");
        else
            error_errno(&error, (int)-size, "the connection broke");
        end(stream, &error, false);
    } else {
        struct wire_bytes data = {(const uint8_t *)buffer->base, (size_t)size};
        if (frame_reader_feed(&stream->reader, data, on_frame, stream, &error) < 0)
            end(stream, &error, true);
    }
    free(buffer->base);
}

static size_t cost_of(const struct write *write)
{
    return sizeof *write + write->bytes.count;
}

/*
 * A peer that has gone is left to the reading side, which first delivers what it said before. After any other
 * failure the socket may work on, with a hole in the stream.
 */
static void fail_to_write(struct stream *stream, int status)
{
    if (status == UV_EPIPE || status == UV_ECONNRESET || status == UV_ENOTCONN)
        return;
    struct error error;
    error_errno(&error, -status, "the connection broke");
    end(stream, &error, false);
}

static void end_for_backlog(struct stream *stream)
{
    struct error error;
    error_set(&error, "it does not read what it is sent");
    end(stream, &error, true);
}

static void on_written(uv_write_t *request, int status)
{
    struct write *write = CONTAINER_OF(request, struct write, request);
    struct stream *stream = CONTAINER_OF(request->handle, struct stream, pipe);
    stream->queued -= cost_of(write);
    if (status < 0)
        fail_to_write(stream, status);
    VEC_FREE(&write->bytes);
    free(write);
}

static void queue(struct stream *stream, byte_vec bytes, size_t sent)
{
    struct write *write = NEW(struct write);
    write->bytes = bytes;
    uv_buf_t rest = uv_buf_init((char *)bytes.items + sent, (unsigned)(bytes.count - sent));
    int status;
    if (stream->queued + cost_of(write) > STREAM_QUEUE_MAX) {
        end_for_backlog(stream);
    } else if ((status = uv_write(&write->request, (uv_stream_t *)&stream->pipe, &rest, 1, on_written)) < 0) {
        fail_to_write(stream, status);
    } else {
        stream->queued += cost_of(write);
        return;
    }
    VEC_FREE(&write->bytes);
    free(write);
}

static void on_retry(uv_timer_t *timer);

/* Takes the bytes. While a guest is paused, a newer vhost-vsock turns writes down and keeps the connection.
 */
static void transmit(struct stream *stream, byte_vec bytes)
{
    uv_buf_t whole = uv_buf_init((char *)bytes.items, (unsigned)bytes.count);
    int sent = uv_try_write((uv_stream_t *)&stream->pipe, &whole, 1);
    if (sent == UV_EHOSTUNREACH) {
        stream->held = bytes;
        if (!stream->retry)
            stream->retry = loop_timer_create(stream->pipe.loop, stream);
        uv_timer_start(stream->retry, on_retry, RETRY_MS, 0);
    } else if (sent == UV_EAGAIN || (sent >= 0 && (size_t)sent < bytes.count)) {
        queue(stream, bytes, (size_t)MAX(sent, 0));
    } else {
        if (sent < 0)
            fail_to_write(stream, sent);
        VEC_FREE(&bytes);
    }
}

static void on_retry(uv_timer_t *timer)
{
    struct stream *stream = timer->data;
    if (is_over(stream))
        return;
    byte_vec bytes = stream->held;
    stream->held = (byte_vec){0};
    transmit(stream, bytes);
}

void stream_send(struct stream *stream, const struct envelope *envelope)
{
    if (is_over(stream))
        return;
    byte_vec bytes = {0};
    envelope_encode(envelope, &bytes);
    if (!stream->held.count) {
        transmit(stream, bytes);
        return;
    }
    if (stream->held.count + bytes.count > STREAM_QUEUE_MAX)
        end_for_backlog(stream);
    else
        byte_vec_append(&stream->held, bytes.items, bytes.count);
    VEC_FREE(&bytes);
}

static void on_closed(uv_handle_t *handle)
{
    struct stream *stream = CONTAINER_OF(handle, struct stream, pipe);
    frame_reader_deinit(&stream->reader);
    VEC_FREE(&stream->held);
    free(stream);
}

struct stream *stream_create(uv_loop_t *loop, int fd, const struct stream_hooks *hooks, struct error *error)
{
    struct stream *stream = NEW(struct stream);
    stream->hooks = *hooks;
    uv_pipe_init(loop, &stream->pipe, 0);
    int result = uv_pipe_open(&stream->pipe, fd);
    if (result < 0)
        close(fd);
    else
        result = uv_read_start((uv_stream_t *)&stream->pipe, on_allocate, on_read);
    if (result < 0) {
        error_errno(error, -result, "cannot read from the socket");
        stream_destroy(stream);
        return NULL;
    }
    return stream;
}

void stream_destroy(struct stream *stream)
{
    if (!stream)
        return;
    stream->destroyed = true;
    loop_handle_destroy(stream->ending);
    loop_handle_destroy(stream->retry);
    uv_close((uv_handle_t *)&stream->pipe, on_closed);
}
