/* The rows of figures.def as fields of readings: what the protocol and recordings need to know of them. */
#pragma once

#include "model/status.h"

/* For an includer of figures.def that declares the fields. */
#define FIGURE_FIELD(name, ...) uint64_t name;

enum figure_id {
#define FIGURE_ID(name, ...) FIGURE_##name,
#define HOST_FIGURE FIGURE_ID
#define TARGET_FIGURE FIGURE_ID
#define GUEST_FIGURE FIGURE_ID
#define VM_RATE FIGURE_ID
#define TARGET_RATE FIGURE_ID
#include "model/figures.def"
    FIGURE_COUNT
};

/* Which reading holds a figure. */
enum figure_source {
    SOURCE_DERIVED, /* none */
    SOURCE_HOST,    /* struct host_reading */
    SOURCE_TARGET,  /* struct target_reading */
    SOURCE_GUEST,   /* struct guest_reading */
};

enum figure_storage {
    STORAGE_FIXED, /* it has its own place in protocol 1 and in format 1 */
    STORAGE_NAMED, /* it is sent and stored with its name, and is UNMEASURED from an older agent or recording
                    */
};

struct figure_field {
    const char *name;
    enum figure_source source;
    enum figure_storage storage;
    size_t offset; /* in the reading */
};

extern const struct figure_field figure_fields[FIGURE_COUNT];

static inline bool figure_is_named(enum figure_id id, enum figure_source source)
{
    return figure_fields[id].source == source && figure_fields[id].storage == STORAGE_NAMED;
}

/* `reading` is the structure that the figure's source names. */
static inline uint64_t *figure_in_reading(enum figure_id id, const void *reading)
{
    return (uint64_t *)((const char *)reading + figure_fields[id].offset);
}

/* Sets the named figures of a reading to UNMEASURED. */
void figures_clear_named(enum figure_source source, void *reading);
