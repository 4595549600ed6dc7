/* Giving up capabilities. They belong to a thread, so do it before there is a second one. */
#pragma once

#include <linux/capability.h>

#include "base/error.h"

#define CAPABILITY(number) (UINT64_C(1) << (number))

/* Those that are in effect. */
uint64_t capabilities_held(void);
/* Takes all but `kept` out of the bounding set, if this process has the right to (CAP_SETPCAP). */
void capabilities_bound(uint64_t kept);
/* Leaves it at most `kept`, with nothing to pass on to a program that it runs and no way to gain more. */
int capabilities_keep(uint64_t kept, struct error *error);
