/* The function of each check, and what those share. Private to doctor/. */
#pragma once

#include "analysis/doctor/checks.h"
#include "base/text.h"

/* Each is given a result that has passed. */
#define CHECK(id, ...) void judge_##id(const struct inspection *seen, struct check_result *result);
#include "analysis/doctor/checks.def"

void check_say(struct check_result *result, enum check_outcome outcome, const char *format, ...)
    PRINTF_LIKE(3);

/* Each returns whether that part was read, and otherwise marks the check as unchecked. */
bool check_has_guest(const struct inspection *seen, struct check_result *result);
bool check_has_host(const struct inspection *seen, struct check_result *result);
bool check_has_placement(const struct inspection *seen, struct check_result *result);
bool check_has_config(const struct inspection *seen, struct check_result *result);
