/*
 * Facts as a JSON document, which every later release must be able to read. A member that is left out was not
 * seen, and one that is not known here is passed over, so adding members needs no new version.
 */
#pragma once

#include "model/facts.h"

#define FACTS_FILE_VERSION 1
#define FACTS_FILE_SIZE_MAX (1 << 20)

/* Free the result. */
char *facts_file_format(const struct facts *facts);
/* The bytes are untrusted. What it accepts can be judged. */
int facts_file_parse(const void *bytes, size_t size, struct facts *facts, struct error *error);
