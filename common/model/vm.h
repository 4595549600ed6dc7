/* A VM as the host knows it. Its text has been through text_clean. */
#pragma once

#include "model/status.h"

enum {
    VM_NAME_SIZE = 128,
    VM_ID_SIZE = 96,
    VM_ALIASES_SIZE = 192,
    VM_ALIASES_MAX = 4,
    VM_MACS_MAX = 4,
    VPMU_REASON_SIZE = 48,
};

/* Recordings hold these numbers: only add at the end. */
enum vm_state {
    VM_STATE_UNKNOWN,
    VM_STATE_RUNNING,
    VM_STATE_PAUSED,
    VM_STATE_COUNT,
};

/* NULL for VM_STATE_UNKNOWN. */
const char *vm_state_name(enum vm_state state);

/* Whose words a fix is given in. Recordings hold these numbers: only add at the end. */
enum vm_platform {
    VM_PLATFORM_OTHER,
    VM_PLATFORM_QEMU,
    VM_PLATFORM_LIBVIRT,
    VM_PLATFORM_PROXMOX,
    VM_PLATFORM_INCUS,
    VM_PLATFORM_COUNT,
};

struct vm_identity {
    char name[VM_NAME_SIZE];
    char id[VM_ID_SIZE]; /* stable, and unique on the host */
    char uuid[40];       /* or empty */
    char exe[256];       /* or empty */
    uint32_t pid;        /* the VMM's; 0 for a guest with no host side */
    uint32_t vcpus;      /* 0 if not known */
    enum vm_state state;
    bool has_aliases; /* false where they are not known, as in a recording from before they were kept */
    char aliases[VM_ALIASES_SIZE]; /* other names that --vm accepts, each followed by a newline */
    uint64_t
        macs[VM_MACS_MAX]; /* those that its VMM was given, and no other VMM of the host; the rest are 0 */
    enum vm_platform platform;
    uint64_t warnings, notes; /* a bit for each check of `doctor` that had that result, if they were made */
};

static inline bool vm_has_mac(const struct vm_identity *vm, uint64_t mac)
{
    for (size_t i = 0; mac && i < VM_MACS_MAX; i++)
        if (vm->macs[i] == mac)
            return true;
    return false;
}

/* Gives each alias in turn, and then false. `*cursor` starts at 0. */
bool vm_next_alias(const struct vm_identity *vm, size_t *cursor, char alias[VM_NAME_SIZE]);
/* Cleans it, and adds it unless it is empty, is the VM's name or alias already, or there is no room. */
void vm_add_alias(struct vm_identity *vm, const char *alias);

/* The last verdict on a guest's vPMU. All zeroes is "unknown". */
struct vpmu_state {
    enum vpmu_status status;
    char reason[VPMU_REASON_SIZE]; /* or empty */
    uint64_t checked_at_ns;        /* the host's wall clock, or 0 */
};
