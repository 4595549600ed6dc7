/*
 * MiniDebugInfo: a small ELF file with the symbols that stripping removed, compressed with xz into the
 * section .gnu_debugdata. Fedora and RHEL ship it in every program. It is untrusted: use this in the sandbox.
 */
#pragma once

#include "base/vec.h"

/* Fills an empty vector. If the data is damaged or expands too far, it returns false and leaves it empty. */
bool mini_debug_info_unpack(const uint8_t *packed, size_t size, byte_vec *unpacked);
