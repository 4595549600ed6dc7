#include "symbols/plt.h"

enum {
    RELOCATIONS_MAX = 1 << 21
};

void plt_init(struct plt *plt, const struct elf_image *image)
{
    static const char *const names[ARRAY_COUNT(plt->sections)] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    *plt = (struct plt){0};
    for (size_t i = 0; image->is_native && i < ARRAY_COUNT(names); i++) {
        struct elf_section section = elf_image_section(image, names[i]);
        plt->sections[i] = (struct elf_segment){.address = section.header.sh_addr, .size = section.size};
    }
}

static const struct elf_segment *section_of(const struct plt *plt, uint64_t address)
{
    for (size_t i = 0; i < ARRAY_COUNT(plt->sections); i++)
        if (address - plt->sections[i].address < plt->sections[i].size)
            return &plt->sections[i];
    return NULL;
}

bool plt_contains(const struct plt *plt, uint64_t address)
{
    return section_of(plt, address) != NULL;
}

/* The 32 bits at an address, or 0 outside the file. */
static uint32_t word_at(const struct elf_image *image, uint64_t address)
{
    uint32_t word = 0;
    const uint8_t *bytes = elf_image_at(image, address, sizeof word);
    if (bytes)
        memcpy(&word, bytes, sizeof word);
    return word;
}

#if defined(__x86_64__)
#define INDIRECT_RELOCATION R_X86_64_IRELATIVE

/* A stub has 8 or 16 bytes. It starts with an optional endbr64, and then "jmp *slot(%rip)". */
static uint64_t slot_of(const struct elf_image *image, uint64_t section_start, uint64_t address)
{
    const uint32_t endbr64 = 0xfa1e0ff3, bnd_prefix = 0xf2, indirect_jump = 0x25ff;
    for (uint64_t size = 8; size <= 16; size *= 2) {
        uint64_t at = address - (address - section_start) % size;
        at += word_at(image, at) == endbr64 ? 4 : 0;
        at += (word_at(image, at) & 0xff) == bnd_prefix;
        if ((word_at(image, at) & 0xffff) == indirect_jump)
            return at + 6 + (uint64_t)(int32_t)word_at(image, at + 2);
    }
    return 0;
}
#else
#define INDIRECT_RELOCATION R_AARCH64_IRELATIVE

/* A stub has 16 or 24 bytes. It starts with an optional "bti c", and then "adrp x16, page; ldr x17, [x16,
 * #n]". */
static uint64_t slot_of(const struct elf_image *image, uint64_t section_start, uint64_t address)
{
    const uint32_t bti_c = 0xd503245f;
    uint64_t last = (address & ~UINT64_C(3)) + (word_at(image, address & ~UINT64_C(3)) == bti_c ? 4 : 0);
    for (uint64_t back = 0; back < 24 && back <= last - section_start; back += 4) {
        uint64_t at = last - back;
        uint32_t adrp = word_at(image, at), ldr = word_at(image, at + 4);
        if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
            continue;
        uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), sign = 1 << 20;
        return (at & ~UINT64_C(0xfff)) + (((pages ^ sign) - sign) << 12) + (ldr >> 10 & 0xfff) * 8;
    }
    return 0;
}
#endif

static const char *symbol_name(const struct elf_image *image, size_t table, uint64_t index)
{
    Elf_Scn *section = elf_getscn(image->elf, table);
    GElf_Shdr header;
    GElf_Sym symbol;
    if (!section || !gelf_getshdr(section, &header) || index > INT32_MAX ||
        !gelf_getsym(elf_getdata(section, NULL), (int)index, &symbol))
        return NULL;
    return elf_strptr(image->elf, header.sh_link, symbol.st_name);
}

static bool find_relocation(const struct elf_image *image, const char *name, uint64_t slot,
                            struct plt_target *target)
{
    struct elf_section section = elf_image_section(image, name);
    Elf64_Rela entry;
    /* The linker puts the many relative relocations first, so the search starts from the end. */
    for (size_t i = section.size / sizeof entry, tried = 0; i-- > 0 && tried < RELOCATIONS_MAX; tried++) {
        memcpy(&entry, section.bytes + i * sizeof entry, sizeof entry);
        if (entry.r_offset != slot)
            continue;
        if (ELF64_R_TYPE(entry.r_info) == INDIRECT_RELOCATION)
            target->resolver = (uint64_t)entry.r_addend;
        else
            target->name = symbol_name(image, section.header.sh_link, ELF64_R_SYM(entry.r_info));
        return true;
    }
    return false;
}

struct plt_target plt_target_of(const struct plt *plt, const struct elf_image *image, uint64_t address)
{
    const struct elf_segment *section = section_of(plt, address);
    uint64_t slot = section ? slot_of(image, section->address, address) : 0;
    struct plt_target target = {0};
    if (slot && !find_relocation(image, ".rela.plt", slot, &target))
        find_relocation(image, ".rela.dyn", slot, &target);
    return target;
}
