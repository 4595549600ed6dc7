#include "perf/trace_format.h"

#include <ctype.h>

#include "base/text.h"

enum {
    NESTING_MAX = 16,
    RECORD_SIZE_MAX = 65536,
};

static void skip_spaces(const char **at)
{
    *at += strspn(*at, " \t");
}

static bool accept(const char **at, const char *token)
{
    skip_spaces(at);
    const char *rest = text_after(*at, token);
    if (rest)
        *at = rest;
    return rest != NULL;
}

static bool parse_number(const char **at, uint64_t *value)
{
    skip_spaces(at);
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    *value = strtoull(*at, &end, 0);
    *at = end + strspn(end, "uUlL");
    return true;
}

static bool parse_expression(const char **at, int depth, uint64_t *value);

static bool parse_operand(const char **at, int depth, uint64_t *value)
{
    if (depth > NESTING_MAX)
        return false;
    if (accept(at, "-")) {
        if (!parse_operand(at, depth + 1, value))
            return false;
        *value = -*value;
        return true;
    }
    if (accept(at, "(") || accept(at, "UL(") || accept(at, "ULL("))
        return parse_expression(at, depth + 1, value) && accept(at, ")");
    return parse_number(at, value);
}

/*
 * The kernel's tables use only addition. An entry with any other operator is skipped, and is shown by number.
 */
static bool parse_expression(const char **at, int depth, uint64_t *value)
{
    if (!parse_operand(at, depth, value))
        return false;
    while (accept(at, "+")) {
        uint64_t term;
        if (!parse_operand(at, depth, &term))
            return false;
        *value += term;
    }
    return true;
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

/* Where `word` stands by itself between `start` and `end`, or NULL. */
static const char *find_word(const char *start, const char *end, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = start; (at = memmem(at, (size_t)(end - at), word, length)); at++)
        if ((at == start || !is_word_character(at[-1])) && !is_word_character(at[length]))
            return at;
    return NULL;
}

bool trace_format_id(const char *text, uint64_t *id)
{
    const char *at = strstr(text, "\nID:");
    return at && accept(&at, "\nID:") && parse_number(&at, id);
}

bool trace_format_field(const char *text, const char *name, struct trace_field *field)
{
    for (const char *at = text; (at = strstr(at, "field:"));) {
        const char *end = at + strcspn(at, ";\n");
        const char *word = find_word(at, end, name);
        uint64_t offset, size;
        at = end;
        if (!word || word + strlen(name) != end)
            continue;
        if (!accept(&at, ";") || !accept(&at, "offset:") || !parse_number(&at, &offset) ||
            !accept(&at, ";") || !accept(&at, "size:") || !parse_number(&at, &size))
            return false;
        *field = (struct trace_field){(uint32_t)offset, (uint32_t)size};
        return offset < RECORD_SIZE_MAX && size > 0 && size < RECORD_SIZE_MAX;
    }
    return false;
}

/* The text after the argument of the wanted table, or NULL. */
static const char *find_table(const char *text, const char *field, size_t index)
{
    for (const char *at = text; (at = strstr(at, "__print_symbolic"));) {
        const char *end = at + strcspn(at, ",");
        if (find_word(at, end, field) && index-- == 0)
            return end;
        at = end;
    }
    return NULL;
}

/* Reads `VALUE, "NAME"`. */
static bool parse_entry(const char *at, struct trace_symbol *symbol)
{
    if (!parse_expression(&at, 0, &symbol->value) || !accept(&at, ",") || !accept(&at, "\""))
        return false;
    size_t length = strcspn(at, "\"");
    if (length == 0 || length >= sizeof symbol->name || !at[length])
        return false;
    memcpy(symbol->name, at, length);
    symbol->name[length] = '\0';
    return true;
}

void trace_format_symbols(const char *text, const char *field, size_t index, trace_symbol_vec *symbols)
{
    const char *at = find_table(text, field, index);
    while (at && symbols->count < TRACE_SYMBOLS_MAX && accept(&at, ",") && accept(&at, "{")) {
        struct trace_symbol symbol = {0};
        if (parse_entry(at, &symbol))
            VEC_PUSH(symbols, symbol);
        at += strcspn(at, "}");
        accept(&at, "}");
    }
}

bool trace_field_read(struct trace_field field, const void *record, size_t size, uint32_t *value)
{
    if ((size_t)field.offset + field.size > size)
        return false;
    *value = 0;
    memcpy(value, (const uint8_t *)record + field.offset, MIN(field.size, sizeof *value));
    return true;
}
