#include "diagnose/qemu_cpu.h"

#include <string.h>

static bool is_one_of(const char *item, size_t length, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == length && memcmp(item, *words, length) == 0)
            return true;
    return false;
}

enum qemu_pmu qemu_cpu_pmu(const char *option, bool x86)
{
    static const char *const models[] = {"host", "max", NULL};
    static const char *const on[] = {"pmu", "pmu=on", "pmu=yes", "pmu=true", "pmu=y", NULL};
    static const char *const off[] = {"pmu=off", "pmu=no", "pmu=false", "pmu=n", NULL};
    static const char *const plus[] = {"+pmu", NULL}, *const minus[] = {"-pmu", NULL};

    size_t length = strcspn(option, ",");
    enum qemu_pmu pmu = !x86 || is_one_of(option, length, models) ? QEMU_PMU_ON : QEMU_PMU_NOT_IN_MODEL;
    bool added = false, removed = false;
    while (option[length]) {
        option += length + 1;
        length = strcspn(option, ",");
        if (is_one_of(option, length, on))
            pmu = QEMU_PMU_ON;
        else if (is_one_of(option, length, off))
            pmu = QEMU_PMU_SWITCHED_OFF;
        added |= is_one_of(option, length, plus);
        removed |= is_one_of(option, length, minus);
    }
    /* QEMU applies the old forms after all the others, and the minus last. */
    return removed ? QEMU_PMU_SWITCHED_OFF : added ? QEMU_PMU_ON : pmu;
}
