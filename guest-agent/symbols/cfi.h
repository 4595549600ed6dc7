/*
 * Unwind rules from a file's call frame information, which libdw reads from .eh_frame and .debug_frame. It is
 * untrusted: use this in the sandbox.
 */
#pragma once

#include "symbols/dwarf_excerpt.h"
#include "symbols/unwind_rule.h"

/* A zeroed struct has read nothing yet. Each section is read when it is first needed. */
struct cfi {
    bool tried_eh_frame, tried_debug_frame;
    Dwarf_CFI *eh_frame, *debug_frame;
    struct dwarf_excerpt excerpt; /* of .debug_frame */

    uint64_t lookups, spent_ns;
    bool refused; /* it was too large or too slow, and is no longer used */
};

void cfi_deinit(struct cfi *cfi);

/* `debug` is the file's debug file, or zeroed. Returns false if nothing covers the virtual address. */
bool cfi_find(struct cfi *cfi, const struct elf_image *image, const struct elf_image *debug, uint64_t address,
              struct unwind_rule *rule);
