/* Cites a finding of `doctor` where the measured time bears it out. Private to causes/. */
#pragma once

#include "analysis/causes/explain.h"

/* For a cause that has been explained, and whose culprit or function points to a setting. */
void cause_find_setting(struct cause *cause, struct subject subject);
