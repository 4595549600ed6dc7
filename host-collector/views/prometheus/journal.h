/* A service's messages. Guests cause some of them, so they are rationed, and stderr is never waited for. */
#pragma once

#include "base/macros.h"

enum {
    JOURNAL_MESSAGES_PER_MINUTE = 1000
};

/* All zeroes is a new one. */
struct journal {
    uint64_t minute_ns; /* when this minute's ration began, by CLOCK_MONOTONIC */
    unsigned written;
};

/* Writes the message as log_message does. Returns false if it was left out. */
bool journal_write(struct journal *journal, const char *text);
/* The same outside the ration, for an answer to the operator. */
bool journal_answer(const char *text);
