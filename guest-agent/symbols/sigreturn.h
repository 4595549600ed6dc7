/*
 * The code that a signal handler returns to. It is recognised by its instructions, because only glibc on
 * x86-64 has unwind data for it: arm64's vDSO, musl and Go have none.
 */
#pragma once

#include "symbols/elf_image.h"
#include "symbols/unwind_rule.h"

/* Whether the address is in such code, or is the byte before it. If so, it gives the code's start. */
bool sigreturn_find(const struct elf_image *image, uint64_t address, uint64_t *start);
/* Restores the interrupted code's registers from the frame that the kernel put on the stack. */
void sigreturn_rule(struct unwind_rule *rule);
