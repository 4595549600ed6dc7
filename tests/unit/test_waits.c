/* Which threads and sockets mean work in hand. tests/cli/test_waits.py has real services. */
#include "support/random.h"
#include "support/unit.h"
#include "waits/judge.h"
#include "waits/turns.h"

#define TICK_NS (4 * NS_PER_MS)

enum {
    MOST = 24
};

/* One end of a connection that has had ten requests and their answers. Times are in ticks. */
static struct wait_channel socket_that(uint32_t sent, uint32_t received)
{
    return (struct wait_channel){.kind = CHANNEL_TCP,
                                 .sent_ticks = sent,
                                 .received_ticks = received,
                                 .acked_ticks = MIN(sent, received),
                                 .segments_out = 10,
                                 .segments_in = 10};
}

static void whoever_was_sent_to_last_has_the_turn(void **state)
{
    (void)state;
    struct wait_channel asked = socket_that(5, 90), answered = socket_that(90, 5), shipper = asked;
    assert_true(tcp_awaits_answer(&asked, TICK_NS) && !tcp_owes_answer(&asked));
    assert_true(tcp_owes_answer(&answered) && !tcp_awaits_answer(&answered, TICK_NS));
    shipper.segments_out = 500;
    assert_false(tcp_awaits_answer(&shipper, TICK_NS));
}

static void a_keepalive_is_no_request(void **state)
{
    (void)state;
    struct wait_channel socket = socket_that(9000, 9000);
    socket.flags = CHANNEL_ACKED_LAST;
    assert_true(tcp_awaits_answer(&socket, TICK_NS));
    socket.acked_ticks = 20;
    assert_false(tcp_awaits_answer(&socket, TICK_NS));
}

/* As each of PostgreSQL's backends watches a pipe of its parent's. */
static void a_stopped_worker_does_not_call_its_parent(void **state)
{
    (void)state;
    struct wait_thread threads[] = {{.pid = 1, .tid = 1}, {.pid = 2, .tid = 2}};
    struct wait_channel channels[] = {
        socket_that(90, 50),
        {.kind = CHANNEL_PIPE_WRITER, .pid = 1, .file = 7, .object = 9},
        {.kind = CHANNEL_PIPE_READER, .pid = 2, .file = 8, .object = 9, .epoll_file = 5}};
    channels[0].flags = CHANNEL_ACCEPTED;
    channels[0].pid = channels[0].file = channels[0].object = 2;
    for (int is_stopped = 0; is_stopped <= 1; is_stopped++) {
        struct listing listing = {
            .channels = channels, .channel_count = ARRAY_COUNT(channels), .tick_ns = TICK_NS};
        wait_group_vec groups = {0};
        *VEC_ADD(&listing.threads) =
            (struct listed_thread){.seen = &threads[0], .activity = ACTIVITY_BLOCKED};
        *VEC_ADD(&listing.threads) = (struct listed_thread){
            .seen = &threads[1], .activity = is_stopped ? ACTIVITY_BLOCKED : ACTIVITY_IDLE};
        waits_judge(&listing, &groups);
        int calls = 0;
        VEC_EACH(group, &groups)
            calls += group->kind == WAIT_CALL;
        assert_int_equal(calls, !is_stopped);
        VEC_FREE(&groups);
        VEC_FREE(&listing.threads);
    }
}

static struct wait_channel any_channel(struct random *random)
{
    struct wait_channel channel =
        socket_that((uint32_t)random_below(random, 40), (uint32_t)random_below(random, 40));
    channel.file = channel.object = 1 + random_below(random, MOST);
    channel.peer = random_below(random, MOST);
    channel.epoll_file = random_below(random, 3);
    channel.server = random_below(random, 3);
    channel.pid = 1 + (uint32_t)random_below(random, 3);
    channel.unread = random_chance(random, 0.2);
    channel.kind = (uint8_t)random_below(random, CHANNEL_PIPE_WRITER + 1);
    channel.flags = (uint8_t)random_below(random, 64);
    return channel;
}

static void no_listing_gives_more_waits_than_could_exist(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    wait_group_vec groups = {0};
    uint64_t seen[WAIT_DISK + 1] = {0};
    for (size_t round = 0; round < 3000; round++) {
        struct wait_thread threads[MOST];
        struct wait_channel channels[MOST];
        struct listing listing = {
            .channels = channels, .channel_count = random_below(&random, MOST), .tick_ns = TICK_NS};
        for (uint32_t i = 0; i < MOST; i++) {
            channels[i] = any_channel(&random);
            threads[i] = (struct wait_thread){
                .file = random_below(&random, MOST), .pid = 1 + i % 3, .tid = i + 1, .inner_tid = i + 1};
            if (random_chance(&random, 0.5))
                *VEC_ADD(&listing.threads) =
                    (struct listed_thread){.seen = &threads[i],
                                           .activity = random_below(&random, ACTIVITY_IDLE + 1),
                                           .futex = random_below(&random, 2),
                                           .owner = (uint32_t)random_below(&random, MOST),
                                           .phase_ns = random_below(&random, NS_PER_SECOND)};
        }
        waits_judge(&listing, &groups);
        uint64_t counts[WAIT_DISK + 1] = {0}, held = 0;
        VEC_EACH(group, &groups) {
            counts[group->kind] += group->count;
            seen[group->kind]++;
            held += group->is_held ? group->count : 0;
        }
        assert_true(held <= counts[WAIT_REQUEST]);
        assert_true(counts[WAIT_REQUEST] + counts[WAIT_UNREAD] + counts[WAIT_CALL] <= listing.channel_count);
        assert_true(counts[WAIT_LOCK] + counts[WAIT_RUNNING] + counts[WAIT_DISK] <= listing.threads.count);
        VEC_FREE(&listing.threads);
    }
    for (size_t kind = 0; kind < ARRAY_COUNT(seen); kind++)
        assert_true(seen[kind] > 0);
    VEC_FREE(&groups);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whoever_was_sent_to_last_has_the_turn),
        cmocka_unit_test(a_keepalive_is_no_request),
        cmocka_unit_test(a_stopped_worker_does_not_call_its_parent),
        cmocka_unit_test(no_listing_gives_more_waits_than_could_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
