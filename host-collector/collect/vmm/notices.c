#include "collect/vmm/notices.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

enum {
    NOTICES_MAX = 64, /* a service runs for months, and some notices name a VM */
};

void notices_deinit(struct notices *notices)
{
    VEC_EACH(text, &notices->texts)
        free(*text);
    VEC_FREE(&notices->texts);
    notices->taken = 0;
}

void notices_add(struct notices *notices, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    VEC_EACH(known, &notices->texts) {
        if (text_equal(*known, text))
            return;
    }
    if (notices->texts.count < NOTICES_MAX)
        VEC_PUSH(&notices->texts, memory_copy_string(text));
}

const char *notices_take(struct notices *notices)
{
    return notices->taken < notices->texts.count ? notices->texts.items[notices->taken++] : NULL;
}
