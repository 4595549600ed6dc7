#include "symbols/elf_file.h"

#include <zlib.h>

#include "base/text.h"
#include "symbols/arm64_frame.h"
#include "symbols/demangle.h"
#include "symbols/mini_debug_info.h"
#include "symbols/sigreturn.h"
#include "symbols/x86_calls.h"

enum {
    /* A sparse file can claim billions of entries at no cost, and other files would wait while it is read. */
    SYMBOLS_MAX = 1 << 23,
    /* The code at a program's entry point is this short in glibc and in musl. */
    ENTRY_CODE_SIZE = 80,
};

/* The number of bytes from the symbol to the end of its section, or 0 if that section is not code. */
static uint64_t code_after(Elf *elf, const GElf_Sym *symbol)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_getscn(elf, symbol->st_shndx);
    if (!section || !gelf_getshdr(section, &header) || !(header.sh_flags & SHF_EXECINSTR))
        return 0;
    uint64_t into = symbol->st_value - header.sh_addr;
    return into < header.sh_size ? header.sh_size - into : 0;
}

static void add_symbol(struct symbol_table *table, Elf *elf, const GElf_Sym *symbol, size_t strings)
{
    int type = GELF_ST_TYPE(symbol->st_info), bind = GELF_ST_BIND(symbol->st_info);
    bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
    if (symbol->st_shndx == SHN_UNDEF || (!is_function && type != STT_NOTYPE))
        return;
    uint64_t size = symbol->st_size ? symbol->st_size : code_after(elf, symbol);
    const char *name = elf_strptr(elf, strings, symbol->st_name);
    /* Arm's "$x" and "$d" mark where code and data alternate. */
    if (!size || !name || !name[0] || (!is_function && name[0] == '$'))
        return;
    enum symbol_binding binding = bind == STB_GLOBAL ? SYMBOL_GLOBAL
                                  : bind == STB_WEAK ? SYMBOL_WEAK
                                                     : SYMBOL_LOCAL;
    *VEC_ADD(&table->symbols) = (struct symbol){.start = symbol->st_value,
                                                .size = (uint32_t)MIN(size, UINT32_MAX),
                                                .unsized = !symbol->st_size,
                                                .name = name,
                                                .rank = symbol_alias_rank(name, binding)};
}

/* Returns whether there is a table of this type. */
static bool add_symbols(struct symbol_table *table, Elf *elf, uint32_t type)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != type)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        GElf_Sym symbol;
        for (int i = 0; data && i < SYMBOLS_MAX && gelf_getsym(data, i, &symbol); i++)
            add_symbol(table, elf, &symbol, header.sh_link);
        return data != NULL;
    }
    return false;
}

static void add_mini_debug_info(struct elf_file *file)
{
    struct elf_section packed = elf_image_section(&file->image, ".gnu_debugdata");
    if (!packed.bytes)
        return;
    if (!mini_debug_info_unpack(packed.bytes, packed.size, &file->mini_bytes))
        file->problem = DSO_BAD_MINI_DEBUG_INFO;
    else if (elf_image_init(&file->mini, file->mini_bytes.items, file->mini_bytes.count))
        add_symbols(&file->table, file->mini.elf, SHT_SYMTAB);
}

/* The section has a file's name, padding to four bytes, and that file's CRC-32. */
static void read_debug_link(struct elf_file *file)
{
    struct elf_section link = elf_image_section(&file->image, ".gnu_debuglink");
    size_t length = link.bytes ? strnlen((const char *)link.bytes, link.size) : 0;
    size_t checksum_at = (length + 4) & ~(size_t)3;
    if (!length || checksum_at + sizeof file->debug_link_crc > link.size)
        return;
    file->debug_link = (const char *)link.bytes;
    memcpy(&file->debug_link_crc, link.bytes + checksum_at, sizeof file->debug_link_crc);
}

bool elf_file_init(struct elf_file *file, const void *bytes, size_t size)
{
    *file = (struct elf_file){0};
    if (!elf_image_init(&file->image, bytes, size))
        return false;
    file->has_symtab = add_symbols(&file->table, file->image.elf, SHT_SYMTAB);
    add_symbols(&file->table, file->image.elf, SHT_DYNSYM);
    if (!file->has_symtab)
        add_mini_debug_info(file);
    symbol_table_sort(&file->table);
    read_debug_link(file);
    plt_init(&file->plt, &file->image);
    go_table_init(&file->go, &file->image);
    return true;
}

void elf_file_deinit(struct elf_file *file)
{
    cfi_deinit(&file->cfi);
    inlines_deinit(&file->inlines);
    symbol_table_deinit(&file->table);
    elf_image_deinit(&file->mini);
    VEC_FREE(&file->mini_bytes);
    elf_image_deinit(&file->debug);
    elf_image_deinit(&file->image);
    *file = (struct elf_file){0};
}

/* Comparing build ids saves reading all of a large file for its checksum. */
static bool is_debug_file_of(const struct elf_file *file, const struct elf_image *debug)
{
    if (file->image.build_id.size && debug->build_id.size)
        return memcmp(&debug->build_id, &file->image.build_id, sizeof debug->build_id) == 0;
    return file->debug_link && crc32_z(0, debug->bytes, debug->size) == file->debug_link_crc;
}

bool elf_file_add_debug(struct elf_file *file, const void *bytes, size_t size)
{
    if (file->debug.elf)
        return false;
    if (!elf_image_init(&file->debug, bytes, size) || !is_debug_file_of(file, &file->debug) ||
        !add_symbols(&file->table, file->debug.elf, SHT_SYMTAB)) {
        elf_image_deinit(&file->debug);
        return false;
    }
    file->has_symtab = true;
    symbol_table_sort(&file->table);
    return true;
}

/*
 * A symbol with no size reaches to the next symbol, but a stripped file lacks most symbols. The unwind tables
 * still show where its functions start. Returns NULL if the address may be in another function.
 */
static const struct symbol *find_symbol(const struct elf_file *file, uint64_t address)
{
    const struct symbol *symbol = symbol_table_lookup(&file->table, address);
    if (!symbol || !symbol->unsized || symbol->start == address)
        return symbol;
    struct elf_segment function = elf_image_function_before(&file->image, address);
    if (function.address > symbol->start)
        return NULL;
    return file->has_symtab || address - function.address < function.size ? symbol : NULL;
}

static void name_plt_stub(const struct elf_file *file, uint64_t address, char name[SYMBOL_NAME_SIZE])
{
    struct plt_target target = plt_target_of(&file->plt, &file->image, address);
    const struct symbol *resolver = target.resolver ? find_symbol(file, target.resolver) : NULL;
    const char *callee = resolver ? resolver->name : target.name;
    if (!callee || !callee[0]) {
        text_copy(name, SYMBOL_NAME_SIZE, "[plt]");
        return;
    }
    demangle_name(callee, name, SYMBOL_NAME_SIZE - strlen("@plt"));
    text_append(name, SYMBOL_NAME_SIZE, "@plt");
}

static void find_name(const struct elf_file *file, struct elf_location *location)
{
    uint64_t address = location->address, trampoline;
    struct go_function function;
    /* The lookup of a return address is one byte early, and a signal handler returns to a first instruction.
     */
    if (sigreturn_find(&file->image, address, &trampoline))
        address = MAX(address, trampoline);
    const struct symbol *symbol = find_symbol(file, address);
    if (plt_contains(&file->plt, address))
        name_plt_stub(file, address, location->name);
    else if (symbol)
        demangle_name(symbol->name, location->name, sizeof location->name);
    else if (go_table_find(&file->go, address, &function))
        text_abridge(location->name, sizeof location->name, function.name);
}

void elf_file_find(const struct elf_file *file, uint64_t offset, struct elf_location *location)
{
    const struct elf_segment *segment = elf_image_segment_of(&file->image, offset);
    location->name[0] = '\0';
    location->address = 0;
    location->function_offset = offset;
    if (!segment)
        return;
    uint64_t into = offset - segment->offset;
    location->address = segment->address + into;
    find_name(file, location);
    if (location->name[0])
        return;
    struct elf_segment function = elf_image_function_before(&file->image, location->address);
    if (location->address - function.address < function.size)
        location->function_offset -= MIN(location->address - function.address, into);
}

void elf_file_find_inlined(struct elf_file *file, uint64_t address, size_t size_max,
                           char names[INLINED_NAMES_SIZE])
{
    inlines_find(&file->inlines, &file->image, &file->debug, address, size_max, names);
    if (file->inlines.refused && !file->problem)
        file->problem = DSO_BAD_DEBUG_INFO;
}

#if defined(__aarch64__)
/* A small file, such as the vDSO, is followed as a whole, because its inner functions may have no symbols. */
static void follow_code(const struct elf_file *file, const struct symbol *symbol, uint64_t address,
                        struct unwind_rule *rule)
{
    struct elf_segment code = file->image.code;
    size_t entries[32] = {0}, entry_count = 0;
    if (code.size / 4 <= ARM64_INSTRUCTIONS_MAX) {
        VEC_EACH(other, &file->table.symbols)
            if (!other->unsized && entry_count < ARRAY_COUNT(entries))
                entries[entry_count++] = (other->start - code.address) / 4;
    } else if (symbol && !symbol->unsized) {
        code = (struct elf_segment){.address = symbol->start, .size = symbol->size};
        entry_count = 1;
    }
    const uint8_t *bytes = elf_image_at(&file->image, code.address, code.size);
    struct arm64_frame frame;
    if (!bytes ||
        !arm64_frame_find(bytes, code.size / 4, entries, entry_count, (address - code.address) / 4, &frame))
        return;
    *rule = unwind_rule_at_entry();
    rule->cfa.offset = frame.sp;
    if (frame.saved_lr)
        rule->saved[0] =
            (struct unwind_value){UNWIND_PC, UNWIND_CFA, .load = true, .offset = -frame.saved_lr};
    if (frame.saved_fp)
        rule->saved[rule->count++] =
            (struct unwind_value){UNWIND_FP, UNWIND_CFA, .load = true, .offset = -frame.saved_fp};
}
#endif

/* For code that has no unwind data, but whose frame is known anyway. */
static void infer_rule(struct elf_file *file, uint64_t address, struct unwind_rule *rule)
{
    const struct symbol *symbol = symbol_table_lookup(&file->table, address);
    bool is_in_other_function = symbol && !symbol->unsized && symbol->start != file->image.entry;
    if (file->image.entry && address - file->image.entry < ENTRY_CODE_SIZE && !is_in_other_function)
        rule->method = UNWIND_OUTERMOST;
    else if (plt_contains(&file->plt, address) || (symbol && !symbol->unsized && symbol->start == address))
        *rule = unwind_rule_at_entry();
    else
#if defined(__aarch64__)
        follow_code(file, symbol, address, rule);
#else
        x86_infer_rule(file, address, rule);
#endif
}

void elf_file_unwind(struct elf_file *file, uint64_t address, struct unwind_rule *rule)
{
    *rule = (struct unwind_rule){.method = UNWIND_NO_DATA};
    struct go_function function;
    uint64_t trampoline;
    if (!file->image.is_native || !address)
        return;
    if (sigreturn_find(&file->image, address, &trampoline))
        sigreturn_rule(rule);
    else if (go_table_find(&file->go, address, &function))
        rule->method = function.is_outermost ? UNWIND_OUTERMOST
                       : function.has_frame  ? UNWIND_GO
                                             : UNWIND_GO_NO_FRAME;
    else if (UNWIND_CAN_SEARCH && x86_starts_context(&file->image, address))
        rule->method = UNWIND_OUTERMOST;
    else if (!cfi_find(&file->cfi, &file->image, &file->debug, address, rule))
        infer_rule(file, address, rule);
    if (UNWIND_CAN_SEARCH)
        x86_describe_call(file, address, rule);
    if (file->cfi.refused)
        file->problem = DSO_BAD_UNWIND_DATA;
}
