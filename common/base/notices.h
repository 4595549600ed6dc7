/*
 * Messages for the user that must not flood: each can be limited to one occurrence, and all of them together
 * to a rate. The limits matter because guests decide much of what there is to say.
 */
#pragma once

#include "base/vec.h"

enum {
    NOTICE_TEXT_SIZE = 4000,
    /* After this many different messages that are said once, further ones are dropped. */
    NOTICES_REMEMBERED_MAX = 256,
};

/* Set the first four fields as needed, and zero the rest. All zeroes writes to stderr with no rate limit. */
struct notices {
    /* Shows one message. NULL writes it to stderr. */
    void (*deliver)(void *context, const char *text);
    void *context;
    /* The rate limit: `burst` messages at once, and then one for each `period_ns`. A burst of 0 is no limit.
     */
    unsigned burst;
    uint64_t period_ns;

    uint64_t dropped; /* by the rate limit */
    uint64_t spent_until_ns;
    VEC(uint64_t) remembered;
    bool is_holding;
    VEC(char *) held;
};

void notices_deinit(struct notices *notices);

void notices_say(struct notices *notices, const char *format, ...) PRINTF_LIKE(2);
/* Says it unless the same text has been said with this function before. */
void notices_say_once(struct notices *notices, const char *format, ...) PRINTF_LIKE(2);
/* Says only the first message with this format, whatever its arguments: one VM stands as the example for all.
 */
void notices_say_first(struct notices *notices, const char *format, ...) PRINTF_LIKE(2);

/* Whether the text has been offered before. It is remembered if there is room, and nothing is said. */
bool notices_is_repeat(struct notices *notices, const char *text);

/* Between these two calls, messages are queued. Those that are still queued at notices_deinit are never
 * shown. */
void notices_hold(struct notices *notices);
void notices_release(struct notices *notices);
