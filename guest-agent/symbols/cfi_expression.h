/* Reduces the DWARF expressions of call frame information to the simple form of an unwind rule. */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/unwind_rule.h"

/*
 * `is_location` is set for a register's rule, which gives the place of the value unless it says otherwise.
 * `address` is the instruction's, on which the rule of a PLT stub depends. Returns false for an expression
 * that has no such form. Branches are among those, so every expression ends.
 */
bool cfi_expression_reduce(const Dwarf_Op *operations, size_t count, bool is_location, uint64_t address,
                           struct unwind_value *value);
