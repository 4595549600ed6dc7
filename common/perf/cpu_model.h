/* The CPU that this machine says that it has. In a VM, that need not be the CPU that it runs on. */
#pragma once

struct cpu_model {
    char vendor[13]; /* CPUID's, untrusted; empty on arm64 */
    unsigned family, model;
};

/* It is read once, because CPUID is an exit in a guest. */
const struct cpu_model *perf_cpu_model(void);
