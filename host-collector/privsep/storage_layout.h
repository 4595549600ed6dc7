/* What storage.bpf.c and the broker share. */
#pragma once

#include <linux/types.h>

enum {
    STORAGE_CHARGES = 8192 /* pairs of a process and a device, in one interval */
};

struct storage_key {
    __u32 pid;    /* 0 for all kernel threads */
    __u32 device; /* a whole disk, as the kernel numbers it within itself */
};

struct storage_charge {
    __u64 requests[2], bytes[2]; /* read, and written */
    char comm[16];
};
