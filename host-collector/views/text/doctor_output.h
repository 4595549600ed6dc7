/* The answer of `vmperf doctor` for one VM, as text and as JSON. */
#pragma once

#include <stdio.h>

#include "analysis/doctor/checks.h"

void doctor_write_text(FILE *file, const struct vm_identity *vm,
                       const struct check_result results[CHECK_COUNT]);
void doctor_write_json(FILE *file, const struct vm_identity *vm,
                       const struct check_result results[CHECK_COUNT]);
