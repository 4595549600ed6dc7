#include "symbols/demangle.h"

#include <demangle.h>
#include <setjmp.h>
#include <string.h>

#include "base/text.h"

enum {
    MANGLED_SIZE = 16384,
    /*
     * With its recursion limit, the C++ demangler refuses all names longer than 1,024 bytes, which templates
     * often produce.
     */
    OPTIONS = DMGL_NO_RECURSE_LIMIT,
};

struct demangle_output {
    char *buffer;
    size_t used, size;
    jmp_buf full;
};

/*
 * A short mangled name can expand to gigabytes, so stop when the buffer is full. These demanglers keep their
 * state on the stack, so longjmp leaks nothing.
 */
static void collect(const char *piece, size_t length, void *context)
{
    struct demangle_output *output = context;
    size_t taken = MIN(length, output->size - 1 - output->used);
    memcpy(output->buffer + output->used, piece, taken);
    output->used += taken;
    output->buffer[output->used] = '\0';
    if (taken == length)
        return;
    memset(output->buffer + output->used - strlen("..."), '.', strlen("..."));
    longjmp(output->full, 1);
}

typedef int demangler_fn(const char *name, int options, demangle_callbackref callback, void *context);

static bool try_demangler(demangler_fn *demangler, const char *name, struct demangle_output *output)
{
    output->used = 0;
    if (setjmp(output->full))
        return true;
    return demangler(name, OPTIONS, collect, output) && output->used > 0;
}

void demangle_name(const char *name, char *buffer, size_t size)
{
    char bare[MANGLED_SIZE];
    TEXT_COPY(bare, name);
    char *version = strchr(bare, '@');
    if (version && version != bare)
        *version = '\0';
    struct demangle_output output = {.buffer = buffer, .size = size};
    /* Names in Rust's legacy mangling are also valid C++ names, so try Rust first. */
    if (!try_demangler(rust_demangle_callback, bare, &output) &&
        !try_demangler(cplus_demangle_v3_callback, bare, &output))
        text_abridge(buffer, size, bare);
}
