#include "waits/parties.h"

static struct party *party_of(struct parties *parties, uint32_t pid)
{
    struct party *party = map_get(&parties->by_pid, pid);
    if (!party)
        map_put(&parties->by_pid, pid, party = NEW(struct party));
    party->pid = pid;
    return party;
}

/* A client's address and port survive the translation of its destination, as by Docker or kube-proxy. */
static uint64_t key_of_client(const uint8_t address[16], uint16_t port)
{
    return map_hash(map_hash(MAP_HASH_START, address, 16), &port, sizeof port);
}

static void add_channel(struct parties *parties, struct party *party, const struct wait_channel *channel)
{
    void *entry = (void *)channel;
    bool is_listener = channel->kind == CHANNEL_TCP_LISTENER || channel->kind == CHANNEL_UNIX_LISTENER;
    VEC_PUSH(&party->channels, channel);
    if (channel->kind != CHANNEL_PIPE_READER)
        map_put(&parties->by_object, channel->object, entry);
    if (channel->epoll_file && (is_listener || channel->flags & CHANNEL_ACCEPTED))
        map_put(&parties->attended, channel->epoll_file, entry);
    if (is_listener)
        map_put(&parties->servers, channel->server ? channel->server : channel->local_port, entry);
    else if (channel->kind == CHANNEL_TCP && channel->flags & CHANNEL_ACCEPTED)
        map_put(&parties->servers, key_of_client(channel->remote, channel->remote_port), entry);
}

static void add_thread(struct parties *parties, const struct listed_thread *thread)
{
    struct party *party = party_of(parties, thread->seen->pid);
    VEC_PUSH(&party->threads, thread);
    if (thread->activity == ACTIVITY_EPOLL || thread->activity == ACTIVITY_READING)
        map_put(&parties->sleepers, thread->seen->file, (void *)thread);
    party->is_listening |= thread->activity >= ACTIVITY_EPOLL;
    party->is_working |= thread->activity <= ACTIVITY_TIMER;
    if (thread->activity == ACTIVITY_EPOLL && !parties_is_latched(parties, thread))
        return;
    party->occupied++;
    party->phase_ns = MAX(party->phase_ns, thread->phase_ns);
}

void parties_init(struct parties *parties, const struct listing *listing)
{
    *parties = (struct parties){.listing = listing};
    struct party *party = NULL;
    for (size_t i = 0; i < listing->channel_count; i++) {
        const struct wait_channel *channel = &listing->channels[i];
        party = party && party->pid == channel->pid ? party : party_of(parties, channel->pid);
        add_channel(parties, party, channel);
    }
    VEC_EACH(thread, &listing->threads)
        add_thread(parties, thread);
}

void parties_deinit(struct parties *parties)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&parties->by_pid, &cursor));) {
        struct party *party = entry->value;
        VEC_FREE(&party->threads);
        VEC_FREE(&party->channels);
        free(party);
    }
    map_deinit(&parties->by_pid);
    map_deinit(&parties->sleepers);
    map_deinit(&parties->by_object);
    map_deinit(&parties->attended);
    map_deinit(&parties->servers);
}

bool parties_is_attended(const struct parties *parties, const struct wait_channel *channel)
{
    return channel->flags & CHANNEL_HAS_SLEEPER ||
           (channel->epoll_file && map_get(&parties->sleepers, channel->epoll_file));
}

const struct listed_thread *parties_reader_of(const struct parties *parties,
                                              const struct wait_channel *channel)
{
    const struct listed_thread *thread = map_get(&parties->sleepers, channel->file);
    return thread && thread->seen->pid == channel->pid ? thread : NULL;
}

bool parties_is_latched(const struct parties *parties, const struct listed_thread *thread)
{
    return thread->activity == ACTIVITY_EPOLL && !map_get(&parties->attended, thread->seen->file);
}

const struct wait_channel *parties_peer_of(const struct parties *parties, const struct wait_channel *channel)
{
    if (channel->kind == CHANNEL_PIPE_READER)
        return map_get(&parties->by_object, channel->object);
    if (channel->kind == CHANNEL_UNIX) {
        const struct wait_channel *peer = map_get(&parties->by_object, channel->peer);
        return peer || channel->flags & CHANNEL_ACCEPTED ? peer : map_get(&parties->servers, channel->server);
    }
    static const uint8_t loopback[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127};
    bool is_local = memcmp(channel->local, channel->remote, sizeof channel->local) == 0 ||
                    memcmp(channel->remote, loopback, sizeof loopback) == 0;
    const struct wait_channel *peer =
        map_get(&parties->servers, key_of_client(channel->local, channel->local_port));
    if (peer && (!is_local || peer->local_port == channel->remote_port))
        return peer;
    return is_local ? map_get(&parties->servers, channel->remote_port) : NULL;
}
