/* Named ranges of addresses, which may overlap. */
#pragma once

#include "base/vec.h"

struct symbol {
    uint64_t start;
    uint64_t max_end; /* the highest end of this symbol and all that sort before it */
    const char *name;
    uint32_t size;
    uint32_t rank : 31;   /* if two symbols cover an address, the higher rank wins */
    uint32_t unsized : 1; /* `size` is only a limit: it ends where the next symbol starts */
};

/* A zeroed struct is an empty table. The names are borrowed. */
struct symbol_table {
    VEC(struct symbol) symbols;
    size_t sorted;  /* how many symbols are sorted; the rest are searched linearly */
    bool rank_only; /* if false, the innermost of nested symbols wins regardless of rank */
};

enum symbol_binding {
    SYMBOL_WEAK,
    SYMBOL_LOCAL,
    SYMBOL_GLOBAL,
};

void symbol_table_deinit(struct symbol_table *table);

/* Ranks the aliases of a function as perf does, so that both tools show the same name. */
uint32_t symbol_alias_rank(const char *name, enum symbol_binding binding);

void symbol_table_sort(struct symbol_table *table);

/* For JIT code, which keeps being added: the new symbol hides the earlier ones at its addresses. */
void symbol_table_add_latest(struct symbol_table *table, uint64_t start, uint32_t size, const char *name);
/* Sorts only if many symbols were added since the last time. */
void symbol_table_sort_if_due(struct symbol_table *table);

/* Both give NULL if no symbol covers the address. */
const struct symbol *symbol_table_lookup(const struct symbol_table *table, uint64_t address);
const char *symbol_table_find(const struct symbol_table *table, uint64_t address);
