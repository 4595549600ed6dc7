/* A stream whose socket fails writes and stays open, which takes a paused guest to come about by itself. */
#include "support/unit.h"

#include <sys/socket.h>
#include <unistd.h>

#include "io/loop.h"
#include "io/stream.h"

static struct {
    int code;
    unsigned left;
} failures;

/* In place of libuv's. */
int uv_try_write(uv_stream_t *handle, const uv_buf_t bufs[], unsigned int nbufs)
{
    assert_int_equal(nbufs, 1);
    if (failures.left) {
        failures.left--;
        return failures.code;
    }
    uv_os_fd_t fd;
    uv_fileno((uv_handle_t *)handle, &fd);
    return (int)write(fd, bufs->base, bufs->len);
}

struct outcome {
    uv_loop_t loop;
    uint64_t received; /* the ids, as decimal digits */
    bool ended;
};

static void on_received(void *context, const struct envelope *envelope)
{
    struct outcome *outcome = context;
    outcome->received = outcome->received * 10 + envelope->id;
    if (envelope->id == 3)
        uv_stop(&outcome->loop);
}

static void on_ended(void *context, const struct error *why, bool faulty)
{
    (void)why;
    struct outcome *outcome = context;
    assert_false(faulty);
    outcome->ended = true;
    uv_stop(&outcome->loop);
}

/* The first `count` writes fail with `code`. */
static void send_three_calls(struct outcome *outcome, int code, unsigned count)
{
    failures.code = code;
    failures.left = count;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    uv_loop_init(&outcome->loop);
    const struct stream_hooks hooks = {outcome, on_received, on_ended};
    struct stream *sender = stream_create(&outcome->loop, ends[0], &hooks, NULL);
    struct stream *receiver = stream_create(&outcome->loop, ends[1], &hooks, NULL);
    for (uint64_t id = 1; id <= 3; id++)
        stream_send(sender, &(struct envelope){.kind = ENVELOPE_CALL, .id = id, .method = "ping"});
    uv_run(&outcome->loop, UV_RUN_DEFAULT);
    stream_destroy(sender);
    stream_destroy(receiver);
    loop_finish(&outcome->loop);
}

static void what_a_paused_guest_is_sent_arrives_later_and_in_order(void **state)
{
    (void)state;
    struct outcome outcome = {0};
    send_three_calls(&outcome, UV_EHOSTUNREACH, 2);
    assert_int_equal(outcome.received, 123);
    assert_false(outcome.ended);
}

static void nothing_follows_a_frame_that_was_lost(void **state)
{
    (void)state;
    struct outcome outcome = {0};
    send_three_calls(&outcome, UV_ENOMEM, 1);
    assert_int_equal(outcome.received, 0);
    assert_true(outcome.ended);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_a_paused_guest_is_sent_arrives_later_and_in_order),
        cmocka_unit_test(nothing_follows_a_frame_that_was_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
