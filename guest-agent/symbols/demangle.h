/* Demangles symbol names. A name is untrusted: use this only in the sandbox. */
#pragma once

#include <stddef.h>

/*
 * Writes a C++ or Rust name without its parameters or hash, and any other name as it is. A symbol version
 * ("@@GLIBC_2.34") is dropped. What does not fit is cut.
 */
void demangle_name(const char *name, char *buffer, size_t size);
