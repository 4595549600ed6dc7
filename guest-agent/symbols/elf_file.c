#include "symbols/elf_file.h"

#include <gelf.h>

/* A sparse file can claim billions of entries at no cost, and other files would wait while it is read. */
enum {
    SEGMENTS_MAX = 256,
    SYMBOLS_MAX = 1 << 23,
    NOTE_SIZE_MAX = 1024,
};

static Elf *open_bytes(const void *bytes, size_t size)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory((char *)bytes, size);
    if (elf && elf_kind(elf) == ELF_K_ELF)
        return elf;
    elf_end(elf);
    return NULL;
}

static void find_build_id(Elf_Data *notes, struct build_id *id)
{
    GElf_Nhdr note;
    size_t name, value;
    for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &name, &value)) > 0;) {
        const uint8_t *base = notes->d_buf;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
            memcmp(base + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0 && note.n_descsz <= BUILD_ID_MAX) {
            id->size = (uint8_t)note.n_descsz;
            memcpy(id->bytes, base + value, id->size);
        }
    }
}

static struct build_id read_build_id(Elf *elf)
{
    struct build_id id = {0};
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; !id.size && (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE && header.sh_size <= NOTE_SIZE_MAX)
            find_build_id(elf_getdata(section, NULL), &id);
    return id;
}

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

static void read_segments(struct elf_file *file)
{
    GElf_Phdr header;
    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &header); i++) {
        struct elf_segment segment = {header.p_offset, header.p_vaddr, header.p_filesz};
        if (header.p_type == PT_LOAD)
            VEC_PUSH(&file->segments, segment);
        else if (header.p_type == PT_GNU_EH_FRAME)
            file->unwind_index = segment;
    }
}

bool elf_file_init(struct elf_file *file, const void *bytes, size_t size)
{
    *file = (struct elf_file){.bytes = bytes, .size = size, .elf = open_bytes(bytes, size)};
    if (!file->elf)
        return false;
    read_segments(file);
    file->build_id = read_build_id(file->elf);
    file->has_symtab = add_symbols(&file->table, file->elf, SHT_SYMTAB);
    add_symbols(&file->table, file->elf, SHT_DYNSYM);
    symbol_table_sort(&file->table);
    return true;
}

void elf_file_deinit(struct elf_file *file)
{
    symbol_table_deinit(&file->table);
    VEC_FREE(&file->segments);
    elf_end(file->debug);
    elf_end(file->elf);
    *file = (struct elf_file){0};
}

bool elf_file_add_debug(struct elf_file *file, const void *bytes, size_t size)
{
    Elf *debug = file->debug || !file->build_id.size ? NULL : open_bytes(bytes, size);
    if (!debug)
        return false;
    struct build_id id = read_build_id(debug);
    if (memcmp(&id, &file->build_id, sizeof id) != 0) {
        elf_end(debug);
        return false;
    }
    file->debug = debug;
    add_symbols(&file->table, debug, SHT_SYMTAB);
    symbol_table_sort(&file->table);
    return true;
}

/* The signed 32-bit number at a virtual address, or 0 outside the file. */
static int64_t word_at(const struct elf_file *file, uint64_t address)
{
    int32_t word = 0;
    VEC_EACH(segment, &file->segments) {
        uint64_t into = address - segment->address, offset = segment->offset + into;
        if (into < segment->size && offset < file->size && file->size - offset >= sizeof word) {
            memcpy(&word, file->bytes + offset, sizeof word);
            break;
        }
    }
    return word;
}

/*
 * .eh_frame_hdr is a version and three encodings, a pointer, a count, and then sorted pairs of a function's
 * start and its unwind entry. Only the encodings that linkers write in practice are understood.
 */
static uint64_t function_start(const struct elf_file *file, uint64_t address)
{
    const int64_t usual_encodings = 0x3b031b01;
    uint64_t index = file->unwind_index.address, pairs = index + 12;
    if (!file->unwind_index.size || word_at(file, index) != usual_encodings)
        return address;
    uint64_t after = 0;
    for (uint64_t end = (uint32_t)word_at(file, index + 8); after < end;) {
        uint64_t middle = after + (end - after) / 2;
        if (index + (uint64_t)word_at(file, pairs + middle * 8) <= address)
            after = middle + 1;
        else
            end = middle;
    }
    if (!after)
        return address;
    uint64_t start = index + (uint64_t)word_at(file, pairs + (after - 1) * 8);
    uint64_t entry = index + (uint64_t)word_at(file, pairs + (after - 1) * 8 + 4);
    bool entry_agrees = entry + 8 + (uint64_t)word_at(file, entry + 8) == start;
    return entry_agrees && address - start < (uint32_t)word_at(file, entry + 12) ? start : address;
}

const char *elf_file_find(const struct elf_file *file, uint64_t *offset)
{
    VEC_EACH(segment, &file->segments) {
        uint64_t into = *offset - segment->offset, address = segment->address + into;
        if (*offset < segment->offset || into >= segment->size)
            continue;
        const char *name = symbol_table_find(&file->table, address);
        if (!name)
            *offset -= MIN(address - function_start(file, address), into);
        return name;
    }
    return NULL;
}
