/* Finds the stacks of an off-CPU profile in which a thread only waits for work. */
#pragma once

#include "views/flame/report.h"

/* Takes their weight out of the report's frames. */
void idle_waits_remove(struct report *report);
