#include "symbols/dwarf_excerpt.h"

#include "base/text.h"

enum {
    ALIGNMENT = 8,
    FIRST_SECTION = 2, /* after the null section and that of the names */
};

struct headers {
    Elf64_Ehdr file;
    Elf64_Shdr sections[FIRST_SECTION + EXCERPT_SECTIONS_MAX];
    char names[EXCERPT_SECTIONS_MAX * 24];
};

static uint64_t unpacked_size(struct elf_section section)
{
    Elf64_Chdr header = {.ch_size = section.size};
    if (section.header.sh_flags & SHF_COMPRESSED && section.size >= sizeof header)
        memcpy(&header, section.bytes, sizeof header);
    return MAX(header.ch_size, section.size);
}

static void start_headers(struct headers *headers, const struct elf_image *image)
{
    *headers = (struct headers){0};
    memcpy(&headers->file, image->bytes, sizeof headers->file);
    headers->file.e_phoff = headers->file.e_phnum = 0;
    headers->file.e_shoff = offsetof(struct headers, sections);
    headers->file.e_shnum = FIRST_SECTION;
    headers->file.e_shstrndx = 1;
    headers->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                        .sh_offset = offsetof(struct headers, names),
                                        .sh_size = sizeof headers->names};
}

bool dwarf_excerpt_open(struct dwarf_excerpt *excerpt, const struct elf_image *image,
                        const char *const *names, size_t count, size_t size_max)
{
    static const uint8_t padding[ALIGNMENT];
    for (size_t i = 0, left = size_max; i < count; i++) {
        uint64_t size = unpacked_size(elf_image_section(image, names[i]));
        if (size > left)
            return false;
        left -= size;
    }
    struct headers headers;
    start_headers(&headers, image);
    byte_vec_append(&excerpt->bytes, &headers, sizeof headers);
    for (size_t i = 0, name_at = 1; i < count; i++) {
        struct elf_section section = elf_image_section(image, names[i]);
        if (!section.bytes)
            continue;
        byte_vec_append(&excerpt->bytes, padding, -excerpt->bytes.count % ALIGNMENT);
        headers.sections[headers.file.e_shnum++] =
            (Elf64_Shdr){.sh_name = (uint32_t)name_at,
                         .sh_type = SHT_PROGBITS,
                         .sh_flags = section.header.sh_flags & SHF_COMPRESSED,
                         .sh_offset = excerpt->bytes.count,
                         .sh_size = section.size,
                         .sh_addralign = ALIGNMENT};
        text_copy(headers.names + name_at, sizeof headers.names - name_at, names[i]);
        name_at += strlen(names[i]) + 1;
        byte_vec_append(&excerpt->bytes, section.bytes, section.size);
    }
    memcpy(excerpt->bytes.items, &headers, sizeof headers);
    excerpt->elf = elf_memory((char *)excerpt->bytes.items, excerpt->bytes.count);
    excerpt->dwarf = excerpt->elf ? dwarf_begin_elf(excerpt->elf, DWARF_C_READ, NULL) : NULL;
    return true;
}

void dwarf_excerpt_close(struct dwarf_excerpt *excerpt)
{
    dwarf_end(excerpt->dwarf);
    elf_end(excerpt->elf);
    VEC_FREE(&excerpt->bytes);
    *excerpt = (struct dwarf_excerpt){0};
}
