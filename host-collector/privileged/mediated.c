#include "privileged/mediated.h"

#include <errno.h>

#include "base/file.h"

bool host_vpmu_is_mediated_in(const char *modules)
{
    static const char *const vendors[] = {"kvm_intel", "kvm_amd"};
    for (size_t i = 0; i < ARRAY_COUNT(vendors); i++) {
        char value[8];
        bool known =
            file_read_line(value, sizeof value, "%s/%s/parameters/enable_mediated_pmu", modules, vendors[i]);
        /* One that is there but cannot be read may be on. */
        if (known ? value[0] != 'N' && value[0] != '0' : errno != ENOENT)
            return true;
    }
    return false;
}

bool host_vpmu_is_mediated(void)
{
    return host_vpmu_is_mediated_in("/sys/module");
}
