#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

void error_format(struct error *error, int code, const char *format, ...)
{
    if (!error)
        return;
    char text[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_mend(text);
    if (code)
        TEXT_APPEND(text, ": %s", strerror(code));
    error->code = code;
    TEXT_COPY(error->text, text);
}

void error_prepend(struct error *error, const char *format, ...)
{
    if (!error)
        return;
    char text[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_mend(text);
    TEXT_APPEND(text, ": %s", error->text);
    TEXT_COPY(error->text, text);
}
