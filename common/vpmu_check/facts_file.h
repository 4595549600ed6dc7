/*
 * Saves facts as a JSON document, which every later release must be able to read. A missing key means that
 * the fact is unknown, and unknown keys are ignored, so adding a key needs no new version.
 */
#pragma once

#include "model/facts.h"

#define FACTS_FILE_VERSION 1
#define FACTS_FILE_SIZE_MAX (1 << 20)

/* Free the result. */
char *facts_file_format(const struct facts *facts);
/* The bytes are untrusted. Any facts that it accepts are safe to pass to rules_judge. */
int facts_file_parse(const void *bytes, size_t size, struct facts *facts, struct error *error);
