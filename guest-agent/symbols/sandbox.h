/* Confines the process to its memory and its open descriptors. */
#pragma once

#include "base/error.h"

/*
 * For a single-threaded process. It switches from root to nobody, drops its capabilities, and is killed when
 * its parent exits. Afterwards, every system call that takes a path, creates a socket or affects another
 * process fails.
 */
int sandbox_enter(size_t heap_size, struct error *error);
