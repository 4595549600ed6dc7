/*
 * What x86-64 instructions tell about code that has no unwind data: whether it keeps a frame pointer, and
 * which words on a stack can be the address that it returns to. The code is untrusted: use this in the
 * sandbox.
 */
#pragma once

#include "symbols/elf_file.h"

/* For an address without unwind data. It makes the rule UNWIND_SEARCH unless the frame pointer is set up
 * there. */
void x86_infer_rule(struct elf_file *file, uint64_t address, struct unwind_rule *rule);
/* Sets the rule's `call` and `callee`, for an address that is one byte before a return address. */
void x86_describe_call(struct elf_file *file, uint64_t address, struct unwind_rule *rule);
/* Whether it is the byte before glibc's __start_context, which a function of makecontext returns to. */
bool x86_starts_context(const struct elf_image *image, uint64_t address);
