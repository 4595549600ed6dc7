/* A comparison for people and for scripts. Errors are left in the stream. */
#pragma once

#include <stdio.h>

#include "analysis/diff/compare.h"

void comparison_write_text(FILE *out, const struct comparison *comparison);
/* JSON Lines: one object for each VM. */
void comparison_write_json(FILE *out, const struct comparison *comparison);
