#include "base/notices.h"

#include <stdarg.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"

#define FORMAT_ARGUMENTS(text, format)                                                                       \
    do {                                                                                                     \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        text_vformat(text, sizeof(text), format, arguments);                                                 \
        va_end(arguments);                                                                                   \
    } while (0)

static void free_held(struct notices *notices)
{
    VEC_EACH(text, &notices->held)
        free(*text);
    VEC_FREE(&notices->held);
}

void notices_deinit(struct notices *notices)
{
    free_held(notices);
    VEC_FREE(&notices->remembered);
}

static void deliver(const struct notices *notices, const char *text)
{
    if (notices->deliver)
        notices->deliver(notices->context, text);
    else
        log_message("%s", text);
}

/* A token bucket. */
static bool is_within_rate(struct notices *notices)
{
    if (!notices->burst)
        return true;
    uint64_t now_ns = clock_monotonic_ns();
    uint64_t until_ns = MAX(notices->spent_until_ns, now_ns) + notices->period_ns;
    if (until_ns - now_ns > notices->burst * notices->period_ns)
        return false;
    notices->spent_until_ns = until_ns;
    return true;
}

static void say(struct notices *notices, const char *text)
{
    if (!is_within_rate(notices))
        notices->dropped++;
    else if (notices->is_holding)
        VEC_PUSH(&notices->held, memory_copy_string(text));
    else
        deliver(notices, text);
}

bool notices_is_repeat(struct notices *notices, const char *text)
{
    uint64_t hash = map_hash(MAP_HASH_START, text, strlen(text));
    VEC_EACH(other, &notices->remembered)
        if (*other == hash)
            return true;
    if (notices->remembered.count < NOTICES_REMEMBERED_MAX)
        VEC_PUSH(&notices->remembered, hash);
    return false;
}

static void say_if_new(struct notices *notices, const char *key, const char *text)
{
    if (notices->remembered.count < NOTICES_REMEMBERED_MAX && !notices_is_repeat(notices, key))
        say(notices, text);
}

void notices_say(struct notices *notices, const char *format, ...)
{
    char text[NOTICE_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    say(notices, text);
}

void notices_say_once(struct notices *notices, const char *format, ...)
{
    char text[NOTICE_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    say_if_new(notices, text, text);
}

void notices_say_first(struct notices *notices, const char *format, ...)
{
    char text[NOTICE_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    say_if_new(notices, format, text);
}

void notices_hold(struct notices *notices)
{
    notices->is_holding = true;
}

void notices_release(struct notices *notices)
{
    notices->is_holding = false;
    VEC_EACH(text, &notices->held)
        deliver(notices, *text);
    free_held(notices);
}
