/* What comes from a process that may have been taken over: a VMM, the symbolizer, the broker's caller. */
#include <sys/socket.h>

#include "base/file.h"
#include "base/scope.h"
#include "collect/agents/connect.h"
#include "driver.h"
#include "io/loop.h"
#include "privsep/channel.h"
#include "privsep/requests.h"
#include "symbols/protocol.h"

/* A socket that holds the input, and whose peer sends no more. */
static int socket_holding(struct wire_bytes input, int *peer)
{
    int ends[2];
    int result = socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    assert(result == 0);
    result = file_write_all(ends[1], input.data, input.size);
    assert(result == 0);
    shutdown(ends[1], SHUT_WR);
    *peer = ends[1];
    return ends[0];
}

static void on_handshake(void *context, int fd, const struct error *failure)
{
    *(int *)context = fd;
    if (failure)
        fuzz_assert_inert(failure->text);
}

static void run_handshake(struct wire_bytes input)
{
    uv_loop_t loop;
    uv_loop_init(&loop);
    AUTO_CLOSE int peer = -1, connected = -1;
    connect_start(&loop, socket_holding(input, &peer), 817, on_handshake, &connected, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    loop_finish(&loop);
    if (connected < 0)
        return;
    /* All that follows the VMM's line is left for the link. */
    const uint8_t *newline = memchr(input.data, '\n', input.size);
    assert(newline && memcmp(input.data, "OK ", 3) == 0);
    ssize_t left = recv(connected, (char[1 << 15]){0}, 1 << 15, MSG_DONTWAIT);
    assert(left == input.data + input.size - newline - 1);
}

static void seed_handshake(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "OK 1073741824\n\0\0\0\2hi");
}

static void run_symbolizer_reply(struct wire_bytes input)
{
    struct dso_info facts;
    if (child_reply_parse_dso_info(input.data, input.size, &facts))
        assert(facts.identity.build_id.size <= BUILD_ID_MAX && !strchr(facts.debug_link, '/'));
    struct symbol_result answers[3];
    if (!child_reply_parse_symbols(input.data, input.size, answers, ARRAY_COUNT(answers)))
        return;
    for (size_t i = 0; i < ARRAY_COUNT(answers); i++)
        assert(strlen(answers[i].name) < SYMBOL_NAME_SIZE && answers[i].rule.count <= UNWIND_REGISTERS);
}

static void seed_symbolizer_reply(struct seeds *seeds)
{
    seeds_add(seeds, &(struct dso_info){1, 0, {.build_id = {20, "0123456789"}}, "app.debug"},
              sizeof(struct dso_info));
    byte_vec reply = {0};
    for (int i = 0; i < 3; i++)
        child_reply_append_symbol(&reply,
                                  &(struct symbol_result){i ? "" : "main", .rule = unwind_rule_at_entry()});
    seeds_take(seeds, &reply);
}

static void run_broker_requests(struct wire_bytes input)
{
    AUTO_CLOSE int peer = -1, channel = socket_holding(input, &peer);
    for (int result = 0; result == 0;) {
        struct broker_message request = {0};
        bool fds_lost;
        result = channel_receive(channel, sizeof(struct broker_request), &request, &fds_lost);
        assert(request.data.count <= input.size && request.fds.count == 0);
        broker_message_deinit(&request);
    }
}

static void seed_broker_requests(struct seeds *seeds)
{
    const uint64_t words[] = {0, sizeof(struct broker_request), REQUEST_SCAN, 0, 0, 1, 0, 8, 42};
    seeds_add(seeds, words, sizeof words);
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_handshake, seed_handshake},
    {run_symbolizer_reply, seed_symbolizer_reply},
    {run_broker_requests, seed_broker_requests},
    {0},
};
