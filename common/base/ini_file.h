/* The syntax of an INI file, as people type it: headings, keys, comments and quotes. It knows no key. */
#pragma once

#include "base/error.h"

struct ini_file_hooks {
    void *context;
    /* `text` is what the brackets hold, trimmed. */
    int (*heading)(void *context, char *text, int line, struct error *error);
    /* `key` is in lower case, with "-" for "_". `value` is trimmed, has no comment, and keeps its quotes. */
    int (*entry)(void *context, const char *key, char *value, int line, struct error *error);
};

/* Stops at the first fault, its own or a hook's, and gives its line. */
int ini_file_parse(const char *text, size_t size, const struct ini_file_hooks *hooks, int *line,
                   struct error *error);

/* Removes, in place, the quotes around all of a value. NULL if one is not closed, or text follows it. */
char *ini_file_unquote(char *value, struct error *error);
/* Cuts the next item off a list with commas, and keeps its quotes. `*rest` is NULL after the last. */
char *ini_file_next_item(char **rest);
bool ini_file_is_quoted(const char *value);
