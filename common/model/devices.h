/* A guest's devices, by the ports and physical addresses that they answer at. */
#pragma once

#include "model/lists.h"

enum {
    DEVICES_MAX = 1024
};

struct device_range {
    enum row_kind kind; /* ROW_PORT or ROW_MMIO */
    uint64_t first, last;
    char name[64];
};

typedef VEC(struct device_range) device_range_vec;

/* Appends the ranges of /proc/ioports or /proc/iomem. */
void devices_parse(device_range_vec *ranges, enum row_kind kind, const char *text);
/* The name of the narrowest range that holds the address, or NULL. */
const char *devices_find(const device_range_vec *ranges, enum row_kind kind, uint64_t address);
