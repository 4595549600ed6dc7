/* A session's messages to its user, kept few: guests decide much of what there is to say. */
#pragma once

#include "base/vec.h"

enum {
    VOICE_TEXT_SIZE = 4000
};

typedef VEC(uint64_t) hash_vec;

struct voice {
    void (*hook)(void *context, const char *text); /* or NULL for stderr */
    void *context;
    hash_vec fixes; /* hashes of the advice that has been given */
};

/* What one guest may still say. All zeroes is a full allowance. */
struct voice_allowance {
    uint64_t spent_until_ns;
    hash_vec said; /* hashes of what was to be said once */
};

void voice_deinit(struct voice *voice);
void voice_allowance_deinit(struct voice_allowance *allowance);

void voice_say(struct voice *voice, const char *format, ...) PRINTF_LIKE(2);

/*
 * Says "NAME: " and the text, if the allowance permits and, with `once`, it has not been said. Lines after
 * the first are advice, which is left out when it has been given for another guest.
 */
void voice_say_of_guest(struct voice *voice, struct voice_allowance *allowance, const char *name, bool once,
                        const char *text);
