/* A listing sorted by process, with the other end of each channel. Private to judge.c. */
#pragma once

#include "base/map.h"
#include "waits/listing.h"

struct party {
    uint32_t pid;
    VEC(const struct listed_thread *) threads;
    VEC(const struct wait_channel *) channels;
    bool is_working;   /* a thread runs, or waits for a disk or a timer */
    bool is_listening; /* a thread sleeps until a descriptor has something */
    uint64_t phase_ns; /* the longest of its threads that do not wait for work */
    size_t occupied;   /* those threads */
};

struct parties {
    const struct listing *listing;
    struct map by_pid;
    struct map sleepers;  /* by the file that they read or that is their epoll instance */
    struct map by_object; /* sockets, and the writing ends of pipes; each as its last process has it */
    struct map attended;  /* the epoll instances that have a server's socket */
    struct map servers;   /* listeners, and accepted TCP sockets by their client's address */
};

void parties_init(struct parties *parties, const struct listing *listing);
void parties_deinit(struct parties *parties);

/* Whether a thread is waiting for the channel's next input, by itself or among others. */
bool parties_is_attended(const struct parties *parties, const struct wait_channel *channel);
/* The thread that is blocked reading it, or NULL. */
const struct listed_thread *parties_reader_of(const struct parties *parties,
                                              const struct wait_channel *channel);
/* Whether it waits in epoll for something other than a server's sockets, as for a latch. */
bool parties_is_latched(const struct parties *parties, const struct listed_thread *thread);
/* The other end in this guest, or the listener in whose queue that is; or NULL. */
const struct wait_channel *parties_peer_of(const struct parties *parties, const struct wait_channel *channel);
