#include "model/figure_fields.h"

#include "model/sample.h"

const struct figure_field figure_fields[FIGURE_COUNT] = {
#define HOST_FIGURE(name, storage, ...)                                                                      \
    {#name, SOURCE_HOST, STORAGE_##storage, offsetof(struct host_reading, name)},
#define TARGET_FIGURE(name, storage, ...)                                                                    \
    {#name, SOURCE_TARGET, STORAGE_##storage, offsetof(struct target_reading, name)},
#define GUEST_FIGURE(name, storage, ...)                                                                     \
    {#name, SOURCE_GUEST, STORAGE_##storage, offsetof(struct guest_reading, name)},
#define VM_RATE(name, ...) {#name, SOURCE_DERIVED, STORAGE_FIXED, 0},
#define TARGET_RATE VM_RATE
#include "model/figures.def"
};

void figures_clear_named(enum figure_source source, void *reading)
{
    for (enum figure_id id = 0; id < FIGURE_COUNT; id++)
        if (figure_is_named(id, source))
            *figure_in_reading(id, reading) = UNMEASURED;
}
