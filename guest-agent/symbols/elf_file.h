/* The function names and unwind rules of an ELF file. The bytes are untrusted: use this in the sandbox only.
 */
#pragma once

#include "symbols/cfi.h"
#include "symbols/go_table.h"
#include "symbols/inlines.h"
#include "symbols/plt.h"
#include "symbols/symbolizer.h"
#include "symbols/table.h"

struct elf_file {
    struct elf_image image, debug, mini; /* the last two are zeroed if it has none */
    byte_vec mini_bytes;
    bool has_symtab;
    const char *debug_link; /* the name in .gnu_debuglink, or NULL */
    uint32_t debug_link_crc;
    enum dso_problem problem;

    struct symbol_table table;
    struct plt plt;
    struct go_table go;
    struct cfi cfi;
    struct inlines inlines;
    bool knows_frame_pointers, keeps_frame_pointers; /* whether most of its functions do */
};

/* The bytes are borrowed until elf_file_deinit, which must be called even if this fails. */
bool elf_file_init(struct elf_file *file, const void *bytes, size_t size);
void elf_file_deinit(struct elf_file *file);

/* Adds a separate debug file, if it has symbols and its build id or checksum matches. */
bool elf_file_add_debug(struct elf_file *file, const void *bytes, size_t size);

struct elf_location {
    char name[SYMBOL_NAME_SIZE]; /* demangled; empty if there is none */
    uint64_t address;            /* the virtual address; 0 if the offset is in no segment */
    /*
     * Without a name: the offset of the function's start if the unwind tables give it, so that a stripped
     * function is one frame. Otherwise the offset that was asked for.
     */
    uint64_t function_offset;
};

/* Describes the code at an offset in the file. */
void elf_file_find(const struct elf_file *file, uint64_t offset, struct elf_location *location);
/* See inlines_find. */
void elf_file_find_inlined(struct elf_file *file, uint64_t address, size_t size_max,
                           char names[INLINED_NAMES_SIZE]);
/* Gives the rule for a virtual address. */
void elf_file_unwind(struct elf_file *file, uint64_t address, struct unwind_rule *rule);
