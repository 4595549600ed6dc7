/* Giving up everything but memory and the descriptors that are open. */
#pragma once

#include "base/error.h"

/*
 * For a process with one thread. It becomes nobody if it is root, loses its capabilities, and ends with its
 * parent. After it, every system call that takes a path, makes a socket or reaches another process fails.
 */
int sandbox_enter(struct error *error);
