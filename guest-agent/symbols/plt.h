/*
 * The stubs through which a file calls functions in other files. They have no symbols, so each is named after
 * the relocation of the GOT slot that it jumps through. The file is untrusted: use this in the sandbox.
 */
#pragma once

#include "symbols/elf_image.h"

struct plt {
    struct elf_segment sections[4];
};

void plt_init(struct plt *plt, const struct elf_image *image);
bool plt_contains(const struct plt *plt, uint64_t address);

/* At most one field is set. Neither is for the code that lazy binding runs. */
struct plt_target {
    const char *name;  /* mangled */
    uint64_t resolver; /* for an indirect function of the same file: the address of its symbol */
};

struct plt_target plt_target_of(const struct plt *plt, const struct elf_image *image, uint64_t address);
