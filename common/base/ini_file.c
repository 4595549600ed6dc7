/*
 * No INI library takes what this file format promises: lines of any length, "]" inside a heading's glob,
 * indented keys, and "#" or ";" inside quotes.
 */
#include "base/ini_file.h"

#include <ctype.h>

#include "base/text.h"
#include "base/vec.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct ini_reader {
    const struct ini_file_hooks *hooks;
    const char *next, *end;
    int line;
    byte_vec whole; /* the line, terminated */
    struct error *error;
};

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        text[--length] = '\0';
    return text;
}

bool ini_file_is_quoted(const char *value)
{
    return *value == '"' || *value == '\'';
}

/* Past the blanks at `text`, and past what is in quotes after them. */
static char *skip_quoted(char *text)
{
    text += strspn(text, BLANKS);
    char *close = ini_file_is_quoted(text) ? strchr(text + 1, *text) : NULL;
    return close ? close + 1 : text;
}

/* A comment starts at a "#" or ";" that follows a blank or a closing quote. `text[-1]` must exist. */
static void cut_comment(char *text)
{
    char *plain = skip_quoted(text);
    for (char *next = plain; *next; next = *next == ',' ? (plain = skip_quoted(next + 1)) : next + 1) {
        bool after_quote = next == plain && ini_file_is_quoted(next - 1);
        if (strchr("#;", *next) && (after_quote || strchr(BLANKS, next[-1]))) {
            *next = '\0';
            return;
        }
    }
}

char *ini_file_next_item(char **rest)
{
    char *item = *rest, *comma = strchr(skip_quoted(item), ',');
    *rest = comma ? comma + 1 : NULL;
    if (comma)
        *comma = '\0';
    return trim(item);
}

char *ini_file_unquote(char *value, struct error *error)
{
    if (text_after(value, "“") || text_after(value, "‘") || text_after(value, "„")) {
        error_format(error, 0, "%s has typographic quotes; write plain ones", value);
        return NULL;
    }
    if (!ini_file_is_quoted(value))
        return value;
    char *close = strchr(value + 1, *value);
    if (!close || close[1]) {
        error_format(error, 0, close ? "text follows the closing quote in %s" : "%s has no closing quote",
                     value);
        return NULL;
    }
    *close = '\0';
    return value + 1;
}

static int take_heading(struct ini_reader *reader, char *text)
{
    /* The heading ends at the first "]" that only a comment follows. */
    for (char *close = strchr(text, ']'); close; close = strchr(close + 1, ']')) {
        if (strchr("#;", close[1 + strspn(close + 1, BLANKS)])) {
            *close = '\0';
            return reader->hooks->heading(reader->hooks->context, trim(text + 1), reader->line,
                                          reader->error);
        }
    }
    return error_set(reader->error, "a heading must end with \"]\", and stand alone on its line");
}

/* Moves the next line to `whole`. Lines end with LF, CRLF or CR. */
static int load_line(struct ini_reader *reader)
{
    reader->line++;
    reader->whole.count = 0;
    while (reader->next < reader->end && *reader->next != '\n' && *reader->next != '\r') {
        size_t left = (size_t)(reader->end - reader->next);
        uint8_t byte = (uint8_t)*reader->next;
        if (left >= 3 && memcmp(reader->next, BYTE_ORDER_MARK, 3) == 0) {
            reader->next += 3;
            continue;
        }
        if (byte == '\0')
            return error_set(reader->error, "it has a zero byte, as UTF-16 does; save the file as UTF-8");
        bool no_break = left >= 2 && memcmp(reader->next, NO_BREAK_SPACE, 2) == 0;
        VEC_PUSH(&reader->whole, no_break ? ' ' : byte);
        reader->next += 1 + no_break;
    }
    VEC_PUSH(&reader->whole, 0);
    if (reader->next < reader->end)
        reader->next += 1 + (reader->end - reader->next >= 2 && memcmp(reader->next, "\r\n", 2) == 0);
    return 0;
}

static int take_entry(struct ini_reader *reader, char *text)
{
    char *separator = strpbrk(text, "=:");
    if (!separator)
        return error_set(reader->error, "\"%.100s\" is not a [heading], a key = value, or a # comment", text);
    char *value = separator + 1;
    cut_comment(value);
    *separator = '\0';
    char key[64];
    TEXT_COPY(key, trim(text));
    for (char *next = key; *next; next++)
        *next = *next == '_' ? '-' : (char)tolower((unsigned char)*next);
    return reader->hooks->entry(reader->hooks->context, key, trim(value), reader->line, reader->error);
}

static int take_line(struct ini_reader *reader)
{
    if (load_line(reader) < 0)
        return -1;
    char *text = trim((char *)reader->whole.items);
    if (strchr("#;", *text))
        return 0;
    for (const char *next = text; *next; next++)
        if (iscntrl((unsigned char)*next) && *next != '\t')
            return error_set(reader->error, "it has the control character 0x%02x", *next);
    return *text == '[' ? take_heading(reader, text) : take_entry(reader, text);
}

int ini_file_parse(const char *text, size_t size, const struct ini_file_hooks *hooks, int *line,
                   struct error *error)
{
    struct ini_reader reader = {.hooks = hooks, .next = text, .end = text + size, .error = error};
    int result = 0;
    while (result == 0 && reader.next < reader.end)
        result = take_line(&reader);
    VEC_FREE(&reader.whole);
    *line = reader.line;
    return result;
}
