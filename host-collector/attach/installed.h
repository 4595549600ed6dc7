/* Finds the programs that are installed with vmperf. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* In libexec/vmperf under vmperf's prefix, or else beside vmperf. */
int installed_program(const char *name, char path[PATH_MAX], struct error *error);
