/* The answers of `vmperf why`, as text or JSON Lines. */
#pragma once

#include <stdio.h>

#include "analysis/snapshot.h"

/* `others` is as for why_explain. Errors are left in the stream. */
void why_write_text(FILE *file, const struct vm_snapshot *vm, const struct snapshot *others);
void why_write_json(FILE *file, const struct vm_snapshot *vm, const struct snapshot *others);
