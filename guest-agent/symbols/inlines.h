/* The functions that were inlined at an address, from DWARF. It is untrusted: use this in the sandbox. */
#pragma once

#include "symbols/dwarf_excerpt.h"
#include "symbols/symbolizer.h"

/* Code that belongs to a compilation unit or to a function. */
struct die_range {
    uint64_t start, end;
    Dwarf_Off die;
};

typedef VEC(struct die_range) die_range_vec;

/* A zeroed struct has read nothing yet. A unit's functions are listed when an address first falls in it. */
struct inlines {
    bool is_open;
    bool refused; /* it was too large or too slow, and is no longer used */
    struct dwarf_excerpt excerpt;
    die_range_vec units, functions;
    VEC(Dwarf_Off) listed_units;
    uint64_t spent_ns;
};

void inlines_deinit(struct inlines *inlines);

/*
 * Writes their names, the outermost first, each followed by a newline. `debug` is the file's debug file, or
 * zeroed. Compressed sections may take up to `size_max` bytes of memory.
 */
void inlines_find(struct inlines *inlines, const struct elf_image *image, const struct elf_image *debug,
                  uint64_t address, size_t size_max, char names[INLINED_NAMES_SIZE]);
