#include "symbols/kallsyms.h"

enum {
    /* The file has no sizes. Without a limit, a module's last function would own all the memory after it. */
    FUNCTION_SIZE_MAX = 128 << 10,
};

static void parse_line(struct symbol_table *table, const char *line)
{
    char *rest;
    uint64_t address = strtoull(line, &rest, 16);
    if (!address || rest[0] != ' ' || !rest[1] || !strchr("tTwW", rest[1]) || rest[2] != ' ')
        return;
    const char *name = rest + 3;
    if (!name[0] || name[0] == '$')
        return;
    enum symbol_binding binding = rest[1] == 'T'   ? SYMBOL_GLOBAL
                                  : rest[1] == 't' ? SYMBOL_LOCAL
                                                   : SYMBOL_WEAK;
    *VEC_ADD(&table->symbols) = (struct symbol){.start = address,
                                                .size = FUNCTION_SIZE_MAX,
                                                .unsized = true,
                                                .name = name,
                                                .rank = symbol_alias_rank(name, binding)};
}

void kallsyms_parse(struct symbol_table *table, char *text)
{
    for (char *line; (line = strsep(&text, "\n"));)
        parse_line(table, line);
    symbol_table_sort(table);
}
