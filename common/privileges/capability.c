#include "privileges/capability.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t capabilities_held(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &header, sets);
    return (uint64_t)sets[1].effective << 32 | sets[0].effective;
}

void capabilities_bound(uint64_t kept)
{
    for (unsigned long number = 0; number < 64; number++) {
        if (!(kept & CAPABILITY(number)) && prctl(PR_CAPBSET_DROP, number, 0UL, 0UL, 0UL) < 0)
            return; /* past the kernel's last, or not allowed */
    }
}

int capabilities_keep(uint64_t kept, struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) < 0)
        return error_errno(error, errno, "cannot read this process's capabilities");
    capabilities_bound(kept);

    /* The ambient set empties with the inheritable one. */
    bool has_any = false;
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++) {
        has_any |= sets[i].permitted || sets[i].inheritable;
        sets[i].permitted &= (uint32_t)(kept >> (32 * i));
        sets[i].effective = sets[i].permitted;
        sets[i].inheritable = 0;
    }
    if (has_any && syscall(SYS_capset, &header, sets) < 0)
        return error_errno(error, errno, "cannot give up capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0)
        return error_errno(error, errno, "cannot set no_new_privs");
    return 0;
}
