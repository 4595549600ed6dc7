/* A verdict with its evidence, as `check` prints it. */
#pragma once

#include <stdio.h>

#include "diagnose/rules.h"

struct check_report {
    const struct facts *facts;
    const struct probe_request *required;
    const struct diagnosis *diagnosis;
};

void report_text(const struct check_report *report, FILE *out);
/* One line. */
void report_json(const struct check_report *report, FILE *out);
