/* An ELF file in memory: its sections, segments and build id. The bytes are untrusted: use this in the
 * sandbox. */
#pragma once

#include <gelf.h>

#include "base/vec.h"
#include "model/profile.h"

struct elf_image {
    const uint8_t *bytes;
    size_t size;
    Elf *elf;
    bool is_native; /* it is for the agent's own architecture */
    uint64_t entry;
    VEC(struct elf_segment) segments;
    struct elf_segment code;         /* the largest executable segment */
    struct elf_segment unwind_index; /* .eh_frame_hdr */
    struct build_id build_id;
};

struct elf_section {
    GElf_Shdr header;
    const uint8_t *bytes; /* NULL if there is no such section, or if it is not all inside the file */
    size_t size;
};

/* The bytes are borrowed until elf_image_deinit, which must be called even if this fails. */
bool elf_image_init(struct elf_image *image, const void *bytes, size_t size);
void elf_image_deinit(struct elf_image *image);

struct elf_section elf_image_section(const struct elf_image *image, const char *name);
/* The `size` bytes that are loaded at a virtual address, or NULL. */
const uint8_t *elf_image_at(const struct elf_image *image, uint64_t address, size_t size);
/* The segment that holds an offset in the file, or NULL. */
const struct elf_segment *elf_image_segment_of(const struct elf_image *image, uint64_t offset);

/* The last function in .eh_frame_hdr that starts at or before an address. Its size is 0 if there is none. */
struct elf_segment elf_image_function_before(const struct elf_image *image, uint64_t address);
