/* A VM as the host knows it. Its text has been through text_clean. */
#pragma once

#include "model/status.h"

enum {
    VM_NAME_SIZE = 128,
    VM_ID_SIZE = 96,
    VPMU_REASON_SIZE = 48,
};

struct vm_identity {
    char name[VM_NAME_SIZE];
    char id[VM_ID_SIZE]; /* stable, and unique on the host */
    char uuid[40];       /* or empty */
    char exe[256];       /* or empty */
    uint32_t pid;        /* the VMM's; 0 for a guest with no host side */
    uint32_t vcpus;      /* 0 if not known */
};

/* The last verdict on a guest's vPMU. All zeroes is "unknown". */
struct vpmu_state {
    enum vpmu_status status;
    char reason[VPMU_REASON_SIZE]; /* or empty */
    uint64_t checked_at_ns;        /* the host's wall clock, or 0 */
};
