/*
 * Some of a file's DWARF sections, opened with libdw. Given the whole file, libdw would decompress all of
 * them, which can take gigabytes. The bytes are untrusted: use this in the sandbox.
 */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/elf_image.h"

enum {
    EXCERPT_SECTIONS_MAX = 10
};

struct dwarf_excerpt {
    byte_vec bytes; /* an ELF file that has only those sections */
    Elf *elf;
    Dwarf *dwarf; /* NULL if they are not valid */
};

/* Returns false, and opens nothing, if they would take more than `size_max` bytes of memory. */
bool dwarf_excerpt_open(struct dwarf_excerpt *excerpt, const struct elf_image *image,
                        const char *const *names, size_t count, size_t size_max);
void dwarf_excerpt_close(struct dwarf_excerpt *excerpt);
