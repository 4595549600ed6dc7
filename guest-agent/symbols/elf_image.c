#include "symbols/elf_image.h"

#include "base/text.h"

/* A sparse file can claim billions of entries at no cost, and other files would wait while it is read. */
enum {
    SEGMENTS_MAX = 256,
    NOTE_SIZE_MAX = 1024,
};

#if defined(__x86_64__)
#define OWN_MACHINE EM_X86_64
#else
#define OWN_MACHINE EM_AARCH64
#endif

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

static void read_segments(struct elf_image *image)
{
    GElf_Phdr header;
    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(image->elf, i, &header); i++) {
        struct elf_segment segment = {header.p_offset, header.p_vaddr, header.p_filesz};
        if (header.p_type == PT_LOAD)
            VEC_PUSH(&image->segments, segment);
        if (header.p_type == PT_LOAD && header.p_flags & PF_X && segment.size > image->code.size)
            image->code = segment;
        if (header.p_type == PT_GNU_EH_FRAME)
            image->unwind_index = segment;
    }
}

bool elf_image_init(struct elf_image *image, const void *bytes, size_t size)
{
    elf_version(EV_CURRENT);
    *image = (struct elf_image){.bytes = bytes, .size = size, .elf = elf_memory((char *)bytes, size)};
    GElf_Ehdr header;
    if (!image->elf || elf_kind(image->elf) != ELF_K_ELF || !gelf_getehdr(image->elf, &header))
        return false;
    image->is_native = header.e_machine == OWN_MACHINE && header.e_ident[EI_CLASS] == ELFCLASS64 &&
                       header.e_ident[EI_DATA] == ELFDATA2LSB;
    image->entry = header.e_entry;
    read_segments(image);
    image->build_id = read_build_id(image->elf);
    return true;
}

void elf_image_deinit(struct elf_image *image)
{
    VEC_FREE(&image->segments);
    elf_end(image->elf);
    *image = (struct elf_image){0};
}

static const uint8_t *bytes_at_offset(const struct elf_image *image, uint64_t offset, uint64_t size)
{
    return offset <= image->size && size <= image->size - offset ? image->bytes + offset : NULL;
}

struct elf_section elf_image_section(const struct elf_image *image, const char *name)
{
    size_t names;
    if (!image->elf || elf_getshdrstrndx(image->elf, &names) < 0)
        return (struct elf_section){0};
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(image->elf, section));) {
        const char *found =
            gelf_getshdr(section, &header) ? elf_strptr(image->elf, names, header.sh_name) : NULL;
        if (!found || !text_equal(found, name) || header.sh_type == SHT_NOBITS)
            continue;
        const uint8_t *bytes = bytes_at_offset(image, header.sh_offset, header.sh_size);
        return (struct elf_section){header, bytes, bytes ? header.sh_size : 0};
    }
    return (struct elf_section){0};
}

const uint8_t *elf_image_at(const struct elf_image *image, uint64_t address, size_t size)
{
    VEC_EACH(segment, &image->segments) {
        uint64_t into = address - segment->address;
        if (into < segment->size && size <= segment->size - into)
            return bytes_at_offset(image, segment->offset + into, size);
    }
    return NULL;
}

const struct elf_segment *elf_image_segment_of(const struct elf_image *image, uint64_t offset)
{
    VEC_EACH(segment, &image->segments)
        if (offset >= segment->offset && offset - segment->offset < segment->size)
            return segment;
    return NULL;
}

/* The signed 32-bit number at a virtual address, or 0 outside the file. */
static int64_t word_at(const struct elf_image *image, uint64_t address)
{
    int32_t word = 0;
    const uint8_t *bytes = elf_image_at(image, address, sizeof word);
    if (bytes)
        memcpy(&word, bytes, sizeof word);
    return word;
}

/*
 * libdw tells the range of a rule, but not of its function. .eh_frame_hdr is a version and three encodings, a
 * pointer, a count, and then sorted pairs of a function's start and its unwind entry. Only the encodings that
 * linkers write in practice are understood.
 */
struct elf_segment elf_image_function_before(const struct elf_image *image, uint64_t address)
{
    const int64_t usual_encodings = 0x3b031b01;
    uint64_t index = image->unwind_index.address, pairs = index + 12;
    if (!image->unwind_index.size || word_at(image, index) != usual_encodings)
        return (struct elf_segment){0};
    uint64_t after = 0;
    for (uint64_t end = (uint32_t)word_at(image, index + 8); after < end;) {
        uint64_t middle = after + (end - after) / 2;
        if (index + (uint64_t)word_at(image, pairs + middle * 8) <= address)
            after = middle + 1;
        else
            end = middle;
    }
    if (!after)
        return (struct elf_segment){0};
    uint64_t start = index + (uint64_t)word_at(image, pairs + (after - 1) * 8);
    uint64_t entry = index + (uint64_t)word_at(image, pairs + (after - 1) * 8 + 4);
    if (start > address || entry + 8 + (uint64_t)word_at(image, entry + 8) != start)
        return (struct elf_segment){0};
    return (struct elf_segment){.address = start, .size = (uint32_t)word_at(image, entry + 12)};
}
