#include "symbols/inlines.h"

#include <dwarf.h>

#include "base/clock.h"
#include "base/text.h"
#include "symbols/demangle.h"

enum {
    NESTING_MAX = 64,
    FILE_CPU_MS = 5000,
    /* Longer ones are C++ templates, and would leave no room for the rest. */
    NAME_SIZE = 400,
};

void inlines_deinit(struct inlines *inlines)
{
    dwarf_excerpt_close(&inlines->excerpt);
    VEC_FREE(&inlines->units);
    VEC_FREE(&inlines->functions);
    VEC_FREE(&inlines->listed_units);
}

static int compare_starts(const void *left, const void *right)
{
    uint64_t one = ((const struct die_range *)left)->start, other = ((const struct die_range *)right)->start;
    return (one > other) - (one < other);
}

/* The linker gives code that it has discarded the address 0 or 1. */
static void add_ranges(die_range_vec *ranges, Dwarf_Die *die)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;)
        if (start > 1 && end > start)
            VEC_PUSH(ranges, ((struct die_range){start, end, dwarf_dieoffset(die)}));
}

static const struct die_range *find_range(const die_range_vec *ranges, uint64_t address)
{
    size_t after = 0;
    for (size_t end = ranges->count; after < end;) {
        size_t middle = after + (end - after) / 2;
        if (ranges->items[middle].start <= address)
            after = middle + 1;
        else
            end = middle;
    }
    return after && address < ranges->items[after - 1].end ? &ranges->items[after - 1] : NULL;
}

/* Sections that are not compressed are read where the file is mapped. Not every compiler writes
 * .debug_aranges. */
static void open_units(struct inlines *inlines, const struct elf_image *image, size_t size_max)
{
    static const char *const needed[] = {".debug_info",        ".debug_abbrev",  ".debug_str",
                                         ".debug_str_offsets", ".debug_ranges",  ".debug_rnglists",
                                         ".debug_addr",        ".debug_line_str"};
    struct elf_section info = elf_image_section(image, needed[0]);
    if (!info.bytes || !image->is_native)
        return;
    if (info.header.sh_flags & SHF_COMPRESSED)
        inlines->refused =
            !dwarf_excerpt_open(&inlines->excerpt, image, needed, ARRAY_COUNT(needed), size_max);
    else
        inlines->excerpt.dwarf = dwarf_begin_elf(image->elf, DWARF_C_READ, NULL);
    Dwarf_Die die;
    uint8_t type;
    for (Dwarf_CU *unit = NULL; inlines->excerpt.dwarf && dwarf_get_units(inlines->excerpt.dwarf, unit, &unit,
                                                                          NULL, &type, &die, NULL) == 0;)
        if (type == DW_UT_compile)
            add_ranges(&inlines->units, &die);
    VEC_SORT(&inlines->units, compare_starts);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than NESTING_MAX */
static void list_functions(struct inlines *inlines, Dwarf_Die *parent, int depth)
{
    Dwarf_Die die;
    for (int status = dwarf_child(parent, &die); status == 0; status = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram)
            add_ranges(&inlines->functions, &die);
        else if (depth < NESTING_MAX && (tag == DW_TAG_namespace || tag == DW_TAG_module))
            list_functions(inlines, &die, depth + 1);
    }
}

static bool find_function(struct inlines *inlines, uint64_t address, Dwarf_Die *die)
{
    const struct die_range *unit = find_range(&inlines->units, address);
    bool is_listed = !unit;
    VEC_EACH(listed, &inlines->listed_units)
        is_listed = is_listed || *listed == unit->die;
    if (!is_listed && dwarf_offdie(inlines->excerpt.dwarf, unit->die, die)) {
        VEC_PUSH(&inlines->listed_units, unit->die);
        list_functions(inlines, die, 0);
        VEC_SORT(&inlines->functions, compare_starts);
    }
    const struct die_range *function = unit ? find_range(&inlines->functions, address) : NULL;
    return function && dwarf_offdie(inlines->excerpt.dwarf, function->die, die);
}

/* Replaces `die` with its block or inlined call that has the address. */
static bool descend(Dwarf_Die *die, uint64_t address)
{
    for (int status = dwarf_child(die, die); status == 0; status = dwarf_siblingof(die, die)) {
        int tag = dwarf_tag(die);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
            dwarf_haspc(die, address) > 0)
            return true;
    }
    return false;
}

static void append_name(Dwarf_Die *call, char names[INLINED_NAMES_SIZE])
{
    Dwarf_Attribute attribute;
    const char *symbol = dwarf_formstring(dwarf_attr_integrate(call, DW_AT_linkage_name, &attribute));
    char whole[SYMBOL_NAME_SIZE], name[NAME_SIZE];
    if (!symbol || symbol[0] != '_' || !strchr("ZR", symbol[1]))
        symbol = dwarf_diename(call);
    demangle_name(symbol ? symbol : "", whole, sizeof whole);
    TEXT_CLEAN(name, whole);
    if (name[0] && strlen(names) + strlen(name) + 1 < INLINED_NAMES_SIZE)
        text_append(names, INLINED_NAMES_SIZE, "%s\n", name);
}

void inlines_find(struct inlines *inlines, const struct elf_image *image, const struct elf_image *debug,
                  uint64_t address, size_t size_max, char names[INLINED_NAMES_SIZE])
{
    names[0] = '\0';
    if (inlines->refused || (inlines->is_open && !inlines->units.count))
        return;
    uint64_t start_ns = clock_thread_cpu_ns();
    if (!inlines->is_open)
        open_units(inlines, debug->elf ? debug : image, size_max);
    inlines->is_open = true;
    Dwarf_Die die;
    bool is_inside = find_function(inlines, address, &die);
    for (int depth = 0; is_inside && depth < NESTING_MAX && descend(&die, address); depth++)
        if (dwarf_tag(&die) == DW_TAG_inlined_subroutine)
            append_name(&die, names);
    inlines->spent_ns += clock_thread_cpu_ns() - start_ns;
    inlines->refused |= inlines->spent_ns > FILE_CPU_MS * NS_PER_MS;
}
