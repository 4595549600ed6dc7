#include "waits/judge.h"

#include "model/status.h"
#include "waits/parties.h"
#include "waits/turns.h"

/* An event loop that has owed an answer for longer than this most likely owes none. */
#define ATTENDED_MAX_NS (60 * NS_PER_SECOND)
/* Without a known holder, threads that have slept for longer are taken to be an idle pool. */
#define UNOWNED_MAX_NS (2 * NS_PER_SECOND)

enum {
    GROUPS_SEARCHED = 16
};

/* A request or a call. */
struct exchange {
    uint64_t age_ns;
    const struct wait_channel *channel;
    bool is_attended;
};

typedef VEC(struct exchange) exchange_vec;

/* While one process is judged. */
struct judging {
    const struct parties *parties;
    const struct party *party;
    uint64_t tick_ns;
    wait_group_vec *groups;
    exchange_vec requests, calls;
    VEC(const struct listed_thread *) waiters;
};

static bool is_alike(const struct wait_group *one, const struct wait_group *other)
{
    return one->kind == other->kind && one->pid == other->pid && one->is_slow == other->is_slow &&
           one->is_held == other->is_held && one->port == other->port && one->peer_pid == other->peer_pid &&
           one->holder == other->holder && memcmp(one->address, other->address, sizeof one->address) == 0;
}

/* `group` has the age of each. Running threads stay apart, because each has a stack of its own. */
static void add(const struct judging *judging, struct wait_group group)
{
    wait_group_vec *groups = judging->groups;
    group.pid = judging->party->pid;
    group.count = MAX(group.count, 1);
    group.is_slow = group.age_ns >= WAIT_SLOW_NS;
    group.age_ns *= group.count;
    for (size_t i = groups->count; group.kind != WAIT_RUNNING && i > 0 && groups->count - i < GROUPS_SEARCHED;
         i--) {
        struct wait_group *known = &groups->items[i - 1];
        if (is_alike(known, &group)) {
            known->count += group.count;
            known->age_ns += group.age_ns;
            return;
        }
    }
    VEC_PUSH(groups, group);
}

static bool is_watched(const struct wait_channel *channel)
{
    return channel->flags & CHANNEL_HAS_SLEEPER || channel->epoll_file;
}

/* A Unix socket has no times. It has a request if its client waits for it and its server does not. */
static bool unix_owes_answer(const struct parties *parties, const struct wait_channel *socket)
{
    const struct wait_channel *client = parties_peer_of(parties, socket);
    return client && is_watched(client) && !client->unread && !parties_is_attended(parties, socket);
}

static void take_server_side(struct judging *judging, const struct wait_channel *socket,
                             size_t *unix_requests)
{
    const struct parties *parties = judging->parties;
    bool is_tcp = socket->kind == CHANNEL_TCP || socket->kind == CHANNEL_TCP_LISTENER;
    bool is_listener = socket->kind != CHANNEL_TCP && socket->kind != CHANNEL_UNIX;
    uint64_t age_ns = is_tcp ? socket->received_ticks * judging->tick_ns : judging->party->phase_ns;
    bool is_attended = parties_is_attended(parties, socket);
    if (socket->unread) {
        /* What an attended socket has, its server has chosen to leave there, or is about to read. */
        if (!is_attended && (is_listener || !is_tcp || tcp_owes_answer(socket)))
            add(judging, (struct wait_group){WAIT_UNREAD, .count = is_listener ? socket->unread : 1,
                                             .age_ns = age_ns, .port = socket->local_port});
        return;
    }
    if (is_listener || parties_reader_of(parties, socket))
        return;
    if (is_tcp ? tcp_owes_answer(socket) && (!is_attended || age_ns < ATTENDED_MAX_NS)
               : unix_owes_answer(parties, socket) && (*unix_requests)++ < judging->party->occupied)
        VEC_PUSH(&judging->requests, ((struct exchange){age_ns, socket, is_attended}));
}

/* UNMEASURED unless the process waits for the other end of this pipe or Unix socket to answer. */
static uint64_t age_of_local_call(const struct judging *judging, const struct wait_channel *channel)
{
    const struct parties *parties = judging->parties;
    const struct wait_channel *peer = parties_peer_of(parties, channel);
    if (!peer || peer->pid == channel->pid || channel->unread)
        return UNMEASURED;
    const struct party *server = map_get(&parties->by_pid, peer->pid);
    const struct listed_thread *reader = parties_reader_of(parties, channel);
    if (channel->server) {
        bool is_busy = peer->unread || (peer->kind == CHANNEL_UNIX && !parties_is_attended(parties, peer));
        return !is_busy ? UNMEASURED : reader ? reader->phase_ns : server->phase_ns;
    }
    /*
     * Neither end of a pipe or of a socket pair is the server, so go by what each is doing. A worker that is
     * busy or stopped may only be watching for its parent's end.
     */
    if (!judging->party->is_listening || (!server->is_working && !(reader && judging->requests.count)))
        return UNMEASURED;
    return reader ? reader->phase_ns : judging->requests.count ? server->phase_ns : UNMEASURED;
}

static void take_client_side(struct judging *judging, const struct wait_channel *channel)
{
    uint64_t age_ns = UNMEASURED;
    if (!is_watched(channel))
        return;
    if (channel->kind != CHANNEL_TCP)
        age_ns = age_of_local_call(judging, channel);
    else if (channel->flags & CHANNEL_CONNECTING)
        age_ns = channel->flags & CHANNEL_SYN_RESENT ? NS_PER_SECOND : 0;
    else if (tcp_awaits_answer(channel, judging->tick_ns))
        age_ns = channel->sent_ticks * judging->tick_ns;
    if (age_ns != UNMEASURED)
        VEC_PUSH(&judging->calls, ((struct exchange){age_ns, channel, false}));
}

static bool is_server_side(const struct wait_channel *channel)
{
    return channel->flags & CHANNEL_ACCEPTED || channel->kind == CHANNEL_TCP_LISTENER ||
           channel->kind == CHANNEL_UNIX_LISTENER;
}

static void take_channels(struct judging *judging)
{
    size_t unix_requests = 0;
    judging->requests.count = judging->calls.count = 0;
    VEC_EACH(each, &judging->party->channels)
        if (is_server_side(*each) && map_get(&judging->parties->by_object, (*each)->object) == *each)
            take_server_side(judging, *each, &unix_requests);
    VEC_EACH(each, &judging->party->channels) {
        const struct wait_channel *channel = *each;
        /* A socket that a child has inherited belongs to whichever of the two reads it. */
        bool is_own = channel->kind == CHANNEL_PIPE_READER || parties_reader_of(judging->parties, channel) ||
                      (map_get(&judging->parties->by_object, channel->object) == channel &&
                       !map_get(&judging->parties->sleepers, channel->file));
        if (!is_server_side(channel) && channel->kind != CHANNEL_PIPE_WRITER && is_own)
            take_client_side(judging, channel);
    }
}

static int youngest_first(const void *left, const void *right)
{
    uint64_t one = ((const struct exchange *)left)->age_ns, other = ((const struct exchange *)right)->age_ns;
    return (one > other) - (one < other);
}

/* A call can hold up only a request that came before it. Those requests are taken out of `requests`. */
static void match_calls(struct judging *judging)
{
    exchange_vec *requests = &judging->requests;
    size_t next = 0, kept = 0;
    VEC_SORT(requests, youngest_first);
    VEC_SORT(&judging->calls, youngest_first);
    VEC_EACH(request, requests)
        add(judging, (struct wait_group){WAIT_REQUEST, .port = request->channel->local_port});
    VEC_EACH(call, &judging->calls) {
        while (next < requests->count && requests->items[next].age_ns + judging->tick_ns < call->age_ns)
            requests->items[kept++] = requests->items[next++];
        const struct wait_channel *peer = parties_peer_of(judging->parties, call->channel);
        struct wait_group group = {WAIT_CALL, .is_held = next < requests->count, .age_ns = call->age_ns,
                                   .port = call->channel->remote_port, .peer_pid = peer ? peer->pid : 0};
        if (!peer)
            memcpy(group.address, call->channel->remote, sizeof group.address);
        add(judging, group);
        next += group.is_held;
    }
    while (next < requests->count)
        requests->items[kept++] = requests->items[next++];
    requests->count = kept;
}

static const struct listed_thread *find_holder(const struct party *party, uint32_t owner)
{
    VEC_EACH(thread, &party->threads)
        if (owner && (*thread)->seen->inner_tid == owner)
            return *thread;
    return NULL;
}

static bool awaits_reply(const struct judging *judging, const struct listed_thread *thread)
{
    VEC_EACH(call, &judging->calls)
        if (thread->activity == ACTIVITY_READING
                ? call->channel->file == thread->seen->file
                : thread->activity == ACTIVITY_IDLE && judging->requests.count &&
                      call->channel->flags & CHANNEL_HAS_SLEEPER)
            return true;
    return false;
}

static int by_futex(const void *left, const void *right)
{
    uint64_t one = (*(const struct listed_thread *const *)left)->futex;
    uint64_t other = (*(const struct listed_thread *const *)right)->futex;
    return (one > other) - (one < other);
}

/* An idle pool can queue for a mutex too, whose holder then waits for the next piece of work. */
static size_t judge_mutex(const struct judging *judging, const struct listed_thread *const *waiters,
                          size_t count)
{
    struct wait_group group = {WAIT_LOCK, .count = (uint32_t)count, .thread = waiters[0],
                               .holder = find_holder(judging->party, waiters[0]->owner)};
    bool is_lock = count > 1 && judging->party->is_working;
    for (size_t i = 0; i < count; i++)
        is_lock &= waiters[i]->phase_ns < UNOWNED_MAX_NS;
    if (group.holder) {
        group.holder_awaits_reply = awaits_reply(judging, group.holder);
        is_lock = group.holder_awaits_reply || group.holder->activity <= ACTIVITY_TIMER ||
                  group.holder->activity == ACTIVITY_MUTEX;
    }
    if (is_lock)
        add(judging, group);
    return is_lock ? count : 0;
}

/* Returns how many threads queue for one. */
static size_t judge_mutexes(struct judging *judging)
{
    size_t queued = 0;
    judging->waiters.count = 0;
    VEC_EACH(thread, &judging->party->threads)
        if ((*thread)->activity == ACTIVITY_MUTEX)
            VEC_PUSH(&judging->waiters, *thread);
    VEC_SORT(&judging->waiters, by_futex);
    const struct listed_thread **waiters = judging->waiters.items;
    for (size_t first = 0, end = 0; first < judging->waiters.count; first = end) {
        while (end < judging->waiters.count && waiters[end]->futex == waiters[first]->futex)
            end++;
        queued += judge_mutex(judging, waiters + first, end - first);
    }
    return queued;
}

/*
 * A request that no event loop attends to is in some thread's hands. If no thread's work, call or timer
 * accounts for it, it is with one that went to sleep after it came, and that only another can wake.
 */
static void judge_parked(const struct judging *judging, size_t explained)
{
    size_t in_hand = 0, parked = 0;
    uint64_t oldest_ns = 0;
    VEC_EACH(request, &judging->requests) {
        in_hand += !request->is_attended;
        oldest_ns = request->is_attended ? oldest_ns : request->age_ns + 2 * judging->tick_ns;
    }
    const struct listed_thread *longest = NULL;
    VEC_EACH(each, &judging->party->threads) {
        const struct listed_thread *thread = *each;
        bool is_latched = parties_is_latched(judging->parties, thread);
        if (thread->activity > ACTIVITY_BLOCKED && thread->phase_ns > oldest_ns)
            continue;
        if (thread->activity <= ACTIVITY_TIMED_WAIT || (is_latched && thread->has_timeout)) {
            explained++;
        } else if (thread->activity == ACTIVITY_PARKED || is_latched) {
            parked++;
            longest = longest && longest->phase_ns > thread->phase_ns ? longest : thread;
        }
    }
    if (in_hand > explained && longest)
        add(judging, (struct wait_group){WAIT_LOCK, .count = (uint32_t)MIN(in_hand - explained, parked),
                                         .age_ns = longest->phase_ns, .thread = longest});
}

static void judge_party(struct judging *judging)
{
    take_channels(judging);
    size_t queued = judge_mutexes(judging);
    match_calls(judging);
    if (judging->requests.count)
        judge_parked(judging, queued);
    VEC_EACH(thread, &judging->party->threads)
        if ((*thread)->activity <= ACTIVITY_DISK)
            add(judging, (struct wait_group){(*thread)->activity == ACTIVITY_DISK ? WAIT_DISK : WAIT_RUNNING,
                                             .thread = *thread});
}

void waits_judge(const struct listing *listing, wait_group_vec *groups)
{
    struct parties parties;
    parties_init(&parties, listing);
    struct judging judging = {&parties, .tick_ns = listing->tick_ns, .groups = groups};
    size_t cursor = 0;
    groups->count = 0;
    for (struct map_entry *entry; (entry = map_next(&parties.by_pid, &cursor));) {
        judging.party = entry->value;
        if (judging.party->threads.count)
            judge_party(&judging);
    }
    VEC_FREE(&judging.requests);
    VEC_FREE(&judging.calls);
    VEC_FREE(&judging.waiters);
    parties_deinit(&parties);
}
