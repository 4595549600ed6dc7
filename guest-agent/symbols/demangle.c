#include "symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "base/text.h"

enum {
    MANGLED_SIZE = 16384,
    /* With its limit, the C++ demangler refuses every name of more than 1,024 bytes, as templates make them.
     */
    OPTIONS = DMGL_NO_RECURSE_LIMIT,
};

struct sink {
    char *buffer;
    size_t used, size;
    jmp_buf full;
};

/* A short name can stand for gigabytes of text. These demanglers keep their state on the stack, so leave. */
static void collect(const char *piece, size_t length, void *context)
{
    struct sink *sink = context;
    size_t taken = MIN(length, sink->size - 1 - sink->used);
    memcpy(sink->buffer + sink->used, piece, taken);
    sink->used += taken;
    sink->buffer[sink->used] = '\0';
    if (taken < length)
        longjmp(sink->full, 1);
}

typedef int demangler_fn(const char *name, int options, demangle_callbackref callback, void *context);

static bool try_demangler(demangler_fn *demangler, const char *name, struct sink *sink)
{
    sink->used = 0;
    if (setjmp(sink->full))
        return true;
    return demangler(name, OPTIONS, collect, sink) && sink->used > 0;
}

void demangle_name(const char *name, char *buffer, size_t size)
{
    char bare[MANGLED_SIZE];
    TEXT_COPY(bare, name);
    char *version = strchr(bare, '@');
    if (version && version != bare)
        *version = '\0';
    struct sink sink = {.buffer = buffer, .size = size};
    /* Rust's older scheme is valid C++ too, so Rust goes first. */
    if (!try_demangler(rust_demangle_callback, bare, &sink) &&
        !try_demangler(cplus_demangle_v3_callback, bare, &sink))
        text_copy(buffer, size, bare);
}
