/* What QEMU's -cpu option does to the PMU. */
#pragma once

#include "base/macros.h"

enum qemu_pmu {
    QEMU_PMU_ON,
    QEMU_PMU_SWITCHED_OFF,
    QEMU_PMU_NOT_IN_MODEL, /* x86: only the models "host" and "max" have a PMU by default */
};

/* `option` is empty when there is no -cpu. */
enum qemu_pmu qemu_cpu_pmu(const char *option, bool x86);
