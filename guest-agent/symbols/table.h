/* Named ranges of addresses, which may overlap. */
#pragma once

#include "base/vec.h"

struct symbol {
    uint64_t start;
    uint64_t reach; /* the highest end of this symbol and all that sort before it */
    const char *name;
    uint32_t size;
    uint32_t rank : 31;   /* the higher one names an address that two symbols have */
    uint32_t unsized : 1; /* `size` is only a limit: it ends where the next symbol starts */
};

/* All zeroes is an empty one. The names are borrowed. */
struct symbol_table {
    VEC(struct symbol) symbols;
    size_t sorted;  /* the rest is searched one by one */
    bool rank_only; /* without it, the innermost of nested symbols wins whatever its rank */
};

enum symbol_binding {
    SYMBOL_WEAK,
    SYMBOL_LOCAL,
    SYMBOL_GLOBAL,
};

void symbol_table_deinit(struct symbol_table *table);

/* Orders the aliases of one function as perf does, so that both tools call it the same. */
uint32_t symbol_alias_rank(const char *name, enum symbol_binding binding);

void symbol_table_sort(struct symbol_table *table);
/* NULL if no symbol covers the address. */
const char *symbol_table_find(const struct symbol_table *table, uint64_t address);
