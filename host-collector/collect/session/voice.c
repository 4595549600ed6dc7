#include "collect/session/voice.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"

/* A guest gets a burst of messages, and then one for each period. */
enum {
    BURST = 160,
    PERIOD_SECONDS = 30,
    REMEMBERED_MAX = 256
};

void voice_deinit(struct voice *voice)
{
    VEC_FREE(&voice->fixes);
}

void voice_allowance_deinit(struct voice_allowance *allowance)
{
    VEC_FREE(&allowance->said);
}

void voice_say(struct voice *voice, const char *format, ...)
{
    char text[VOICE_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (voice->hook)
        voice->hook(voice->context, text);
    else
        log_message("%s", text);
}

static bool spend(struct voice_allowance *allowance)
{
    uint64_t now = clock_monotonic_ns();
    uint64_t until = MAX(allowance->spent_until_ns, now) + PERIOD_SECONDS * NS_PER_SECOND;
    if (until - now > BURST * PERIOD_SECONDS * NS_PER_SECOND)
        return false;
    allowance->spent_until_ns = until;
    return true;
}

/* Remembers the text, and says whether it is new. Once the memory is full, `when_full` is the answer. */
static bool is_new(hash_vec *known, const char *text, bool when_full)
{
    uint64_t hash = map_hash(MAP_HASH_START, text, strlen(text));
    VEC_EACH(other, known)
        if (*other == hash)
            return false;
    if (known->count >= REMEMBERED_MAX)
        return when_full;
    VEC_PUSH(known, hash);
    return true;
}

void voice_say_of_guest(struct voice *voice, struct voice_allowance *allowance, const char *name, bool once,
                        const char *text)
{
    if ((once && !is_new(&allowance->said, text, false)) || !spend(allowance))
        return;
    int first_line = (int)strcspn(text, "\n");
    const char *advice = text + first_line;
    voice_say(voice, "%s: %.*s%s", name, first_line, text, is_new(&voice->fixes, advice, true) ? advice : "");
}
