#include "perf/cpu_model.h"

#include <pthread.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

static struct cpu_model cpu;

static void read_model(void)
{
#if defined(__x86_64__)
    uint32_t a, b, c, d;
    __cpuid(0, a, b, c, d);
    memcpy(cpu.vendor, (const uint32_t[]){b, d, c}, sizeof cpu.vendor - 1);
    __cpuid(1, a, b, c, d);
    uint32_t family = a >> 8 & 0xf;
    cpu.family = family + (family == 0xf ? a >> 20 & 0xff : 0);
    cpu.model = (a >> 4 & 0xf) | (family >= 6 ? a >> 12 & 0xf0 : 0);
#endif
}

const struct cpu_model *perf_cpu_model(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_model);
    return &cpu;
}
