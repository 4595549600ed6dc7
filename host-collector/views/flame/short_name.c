#include "views/flame/short_name.h"

#include "base/text.h"

/* Returns false if the brackets do not pair up, as in "operator<". */
static bool drop_template_arguments(const char *name, char text[FRAME_TEXT_SIZE])
{
    size_t used = 0, depth = 0;
    for (const char *next = name; *next && used < FRAME_TEXT_SIZE - 1; next++) {
        /* These are not arguments: Rust's "<Foo as Bar>::baz", and Python's "f.<locals>.g". */
        bool opens = *next == '<' && next != name && (depth > 0 || !strchr(".: ", next[-1]));
        if (*next == '>' && depth > 0)
            depth--;
        if (depth == 0)
            text[used++] = *next;
        depth += opens;
    }
    text[used] = '\0';
    /* The agent cuts a very long name off inside its arguments. */
    return depth == 0 || !strstr(text, "operator<");
}

const char *short_name(const char *name, size_t most, char text[FRAME_TEXT_SIZE])
{
    char bare[FRAME_TEXT_SIZE];
    if (strlen(name) > most && drop_template_arguments(name, bare))
        name = bare;
    size_t length = strlen(name);
    if (length <= most) {
        text_copy(text, FRAME_TEXT_SIZE, name);
        return text;
    }
    const char *tail = name + length - (most - 3) / 2;
    while ((*tail & 0xc0) == 0x80)
        tail++;
    text_format(text, FRAME_TEXT_SIZE, "%.*s...%s", text_fit(name, (most - 2) / 2), name, tail);
    return text;
}
