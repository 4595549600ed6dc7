#include "pattern/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEPTH_MAX = 8,
    ANCHORS_MAX = 16
};

/* The size of what the C library builds for one level of parentheses, so far. */
struct pattern_level {
    size_t size;
    size_t last; /* of the item that a repetition would apply to; 0 if there is none */
};

/* Returns the closing bracket, or the last character if there is none. */
static const char *skip_brackets(const char *next)
{
    next += next[1] == '^';
    next += next[1] == ']';
    while (next[1] && *++next != ']') {
        if (*next != '[' || !next[1] || !strchr(":.=", next[1]))
            continue;
        const char *close = strstr(next + 2, (char[]){next[1], ']', '\0'});
        next = close ? close + 1 : next;
    }
    return next;
}

/* How many copies the repetition at `*cursor` makes. Leaves the cursor on its last character. */
static size_t read_copies(const char **cursor)
{
    if (**cursor != '{')
        return **cursor == '+' ? 2 : 1;
    size_t most = 0;
    while (isdigit((unsigned char)(*cursor)[1]) || (*cursor)[1] == ',') {
        char *end;
        unsigned long number = strtoul(*cursor + 1, &end, 10);
        most = MAX(most, MIN(number, PATTERN_EXPANDED_MAX));
        *cursor = MAX(*cursor + 1, end - 1);
    }
    *cursor += (*cursor)[1] == '}';
    return most + 1;
}

static int check_cost(const char *pattern, struct error *error)
{
    struct pattern_level levels[DEPTH_MAX + 1] = {0}, *level = levels;
    size_t anchors = 0, anchors_at[DEPTH_MAX + 1] = {0};
    bool last_has_anchor = false;
    for (const char *next = pattern; *next; next++) {
        size_t item = 1, anchors_before = anchors;
        if (strchr("*+?{", *next)) {
            if (!level->last)
                return error_set(error, "\"%c\" has nothing to repeat", *next);
            /* Anchors that can follow one another in many ways take exponential time to compile. */
            if (last_has_anchor && *next != '?')
                return error_set(error, "an anchor cannot be repeated");
            level->size += level->last * (read_copies(&next) - 1);
            item = 0;
        } else if (*next == '(') {
            if (level == levels + DEPTH_MAX)
                return error_set(error, "parentheses can be nested %d deep at most", DEPTH_MAX);
            *++level = (struct pattern_level){0};
            anchors_at[level - levels] = anchors;
            continue;
        } else if (*next == ')' && level > levels) {
            anchors_before = anchors_at[level - levels];
            item = level->size + 1;
            level--;
        } else if (*next == '[') {
            next = skip_brackets(next);
        } else if (*next == '\\' && next[1]) {
            if (isdigit((unsigned char)*++next))
                return error_set(error, "back references are not supported");
            anchors += strchr("bB<>`'", *next) ? 2 : 0;
        } else {
            anchors += *next == '^' || *next == '$';
        }
        level->size += item;
        level->last = item;
        last_has_anchor = anchors > anchors_before;
        if (level->size > PATTERN_EXPANDED_MAX || anchors > ANCHORS_MAX)
            return error_set(error, "it is too complex");
    }
    return 0;
}

int pattern_compile(regex_t *regex, const char *pattern, struct error *error)
{
    if (strlen(pattern) > PATTERN_LENGTH_MAX)
        return error_set(error, "it is longer than %d bytes", PATTERN_LENGTH_MAX);
    if (check_cost(pattern, error) < 0)
        return -1;
    int code = regcomp(regex, pattern, REG_EXTENDED | REG_NOSUB);
    if (code == 0)
        return 0;
    char reason[128];
    regerror(code, regex, reason, sizeof reason);
    return error_set(error, "%s", reason);
}
