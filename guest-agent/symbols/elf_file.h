/* The function names of an ELF file. The bytes are untrusted: use this in the sandbox only. */
#pragma once

#include <libelf.h>

#include "symbols/table.h"

enum {
    BUILD_ID_MAX = 32
};

struct build_id {
    uint8_t size; /* 0 if the file has none */
    uint8_t bytes[BUILD_ID_MAX];
};

struct elf_segment {
    uint64_t offset, address, size;
};

struct elf_file {
    const uint8_t *bytes;
    size_t size;
    Elf *elf, *debug;
    struct build_id build_id;
    bool has_symtab;
    VEC(struct elf_segment) segments;
    struct elf_segment unwind_index; /* .eh_frame_hdr */
    struct symbol_table table;
};

/* The bytes are borrowed until elf_file_deinit, which must be called even if this fails. */
bool elf_file_init(struct elf_file *file, const void *bytes, size_t size);
void elf_file_deinit(struct elf_file *file);

/* Adds the symbols of a separate debug file, if its build id matches. */
bool elf_file_add_debug(struct elf_file *file, const void *bytes, size_t size);

/*
 * Returns the mangled name of the code at an offset in the file. If there is none and the unwind tables cover
 * it, `*offset` is moved to the start of its function, so that a stripped function is one frame.
 */
const char *elf_file_find(const struct elf_file *file, uint64_t *offset);
