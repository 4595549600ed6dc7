/* Function names for a terminal, where those of C++ templates would take several lines each. */
#pragma once

#include "model/profile.h"

/*
 * A name of more than `most` bytes loses its template arguments, and then its middle. `most` is from 8 to
 * FRAME_TEXT_SIZE - 1. Returns `text`.
 */
const char *short_name(const char *name, size_t most, char text[FRAME_TEXT_SIZE]);
