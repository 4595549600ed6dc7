/*
 * Tells waiting for work from waiting with work in hand, in one listing. It does no I/O. docs/causes.md has
 * the rules and their limits.
 */
#pragma once

#include "base/clock.h"
#include "waits/listing.h"

/* A request or a call that has waited for this long is slow. */
#define WAIT_SLOW_NS (20 * NS_PER_MS)

enum wait_kind {
    WAIT_REQUEST, /* read, and not answered yet */
    WAIT_UNREAD,
    WAIT_CALL,
    WAIT_LOCK,
    WAIT_RUNNING,
    WAIT_DISK,
};

/* Some waits of one process that are alike. */
struct wait_group {
    enum wait_kind kind;
    uint32_t pid, count;
    bool is_slow;
    bool is_held;    /* the call holds up a request */
    uint64_t age_ns; /* the sum of theirs */
    uint16_t port;   /* the server's; 0 for a Unix socket or a pipe */
    /* A call's peer: a process of this guest, or else an address. */
    uint32_t peer_pid;
    uint8_t address[16];
    /* These point into the listing. `holder` is NULL unless it is known. */
    const struct listed_thread *thread, *holder;
    bool holder_awaits_reply;
};

typedef VEC(struct wait_group) wait_group_vec;

/* Replaces `groups`. */
void waits_judge(const struct listing *listing, wait_group_vec *groups);
