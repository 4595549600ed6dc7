#include "symbols/table.h"

enum {
    /* How far back a search goes for a symbol that encloses others. It bounds the cost of a hostile file. */
    OVERLAPS_MAX = 512,
    UNSORTED_MAX = 2048,
};

void symbol_table_deinit(struct symbol_table *table)
{
    VEC_FREE(&table->symbols);
    table->sorted = 0;
}

uint32_t symbol_alias_rank(const char *name, enum symbol_binding binding)
{
    size_t underscores = 0, length = 0;
    while (underscores < 15 && name[underscores] == '_')
        underscores++;
    while (length < 255 && name[length] && name[length] != '@' && name[length] != '\t')
        length++;
    return (uint32_t)binding << 12 | (uint32_t)(15 - underscores) << 8 | (uint32_t)length;
}

static int compare_starts(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Most of a table is usually in order already: the kernel before its modules, or a JIT's earlier code. */
static void sort_by_start(struct symbol_table *table)
{
    struct symbol *symbols = table->symbols.items;
    size_t count = table->symbols.count, ordered = 1;
    while (ordered < count && symbols[ordered - 1].start <= symbols[ordered].start)
        ordered++;
    if (ordered >= count)
        return;
    size_t left = count - ordered;
    struct symbol *rest = memory_copy(symbols + ordered, left * sizeof *rest);
    qsort(rest, left, sizeof *rest, compare_starts);
    while (left > 0) {
        bool takes_ordered = ordered > 0 && symbols[ordered - 1].start > rest[left - 1].start;
        symbols[--count] = takes_ordered ? symbols[--ordered] : rest[--left];
    }
    free(rest);
}

static void trim_unsized(struct symbol_table *table)
{
    struct symbol *symbols = table->symbols.items;
    uint64_t next = UINT64_MAX;
    for (size_t i = table->symbols.count; i-- > 0;) {
        if (i + 1 < table->symbols.count && symbols[i + 1].start > symbols[i].start)
            next = symbols[i + 1].start;
        if (symbols[i].unsized)
            symbols[i].size = (uint32_t)MIN(symbols[i].size, next - symbols[i].start);
    }
}

void symbol_table_sort(struct symbol_table *table)
{
    sort_by_start(table);
    trim_unsized(table);
    uint64_t max_end = 0;
    VEC_EACH(symbol, &table->symbols) {
        max_end = MAX(max_end, symbol->start + symbol->size);
        symbol->max_end = max_end;
    }
    table->sorted = table->symbols.count;
}

void symbol_table_add_latest(struct symbol_table *table, uint64_t start, uint32_t size, const char *name)
{
    uint32_t rank = (uint32_t)table->symbols.count;
    table->rank_only = true;
    *VEC_ADD(&table->symbols) = (struct symbol){.start = start, .size = size, .name = name, .rank = rank};
}

void symbol_table_sort_if_due(struct symbol_table *table)
{
    if (table->symbols.count - table->sorted > UNSORTED_MAX)
        symbol_table_sort(table);
}

static bool is_better(const struct symbol_table *table, const struct symbol *symbol,
                      const struct symbol *best)
{
    if (!table->rank_only && symbol->unsized != best->unsized)
        return best->unsized;
    if (!table->rank_only && symbol->start != best->start)
        return symbol->start > best->start;
    return symbol->rank >= best->rank;
}

static const struct symbol *choose(const struct symbol_table *table, size_t index, uint64_t address,
                                   const struct symbol *best)
{
    const struct symbol *symbol = &table->symbols.items[index];
    bool covers = address >= symbol->start && address - symbol->start < symbol->size;
    return covers && (!best || is_better(table, symbol, best)) ? symbol : best;
}

const struct symbol *symbol_table_lookup(const struct symbol_table *table, uint64_t address)
{
    const struct symbol *symbols = table->symbols.items, *best = NULL;
    size_t after = 0;
    for (size_t end = table->sorted; after < end;) {
        size_t middle = after + (end - after) / 2;
        if (symbols[middle].start <= address)
            after = middle + 1;
        else
            end = middle;
    }
    for (size_t i = after; i > 0 && after - i < OVERLAPS_MAX && symbols[i - 1].max_end > address; i--)
        best = choose(table, i - 1, address, best);
    for (size_t i = table->sorted; i < table->symbols.count; i++)
        best = choose(table, i, address, best);
    return best;
}

const char *symbol_table_find(const struct symbol_table *table, uint64_t address)
{
    const struct symbol *symbol = symbol_table_lookup(table, address);
    return symbol ? symbol->name : NULL;
}
