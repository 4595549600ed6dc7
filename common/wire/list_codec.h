/* The lists of a reading and of its targets. Private to wire/. */
#pragma once

#include "count.pb-c.h"
#include "model/reading.h"
#include "wire/wire.h"

void guest_lists_encode(struct wire_arena *arena, const struct guest_reading *reading,
                        Vmperf__Reading *message);
void guest_lists_decode(const Vmperf__Reading *message, struct guest_reading *reading);

void lists_encode(struct wire_arena *arena, const struct target_reading *target,
                  Vmperf__Reading__Target *message);
/* The target's figures have been decoded. Rows beyond the limit, and those that a guest may not give, are
 * dropped. */
void lists_decode(const Vmperf__Reading__Target *message, struct target_reading *target);
