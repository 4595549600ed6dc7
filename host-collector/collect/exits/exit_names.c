#include "collect/exits/exit_names.h"

#include "base/text.h"

#define SYSTEM_REGISTER(op0, op1, crn, crm, op2) ((op0) << 14 | (op1) << 11 | (crn) << 7 | (crm) << 3 | (op2))

struct known_range {
    uint32_t first, count;
    const char *name;
};

/* In each table, the first range that holds an address names it. */
static const struct known_range msrs[] = {
    {0x10, 1, "IA32_TIME_STAMP_COUNTER"},
    {0x1b, 1, "IA32_APIC_BASE"},
    {0x34, 1, "MSR_SMI_COUNT"},
    {0x3b, 1, "IA32_TSC_ADJUST"},
    {0x48, 1, "IA32_SPEC_CTRL"},
    {0x49, 1, "IA32_PRED_CMD"},
    {0x8b, 1, "IA32_BIOS_SIGN_ID"},
    {0xc1, 8, "IA32_PMC"},
    {0xe7, 1, "IA32_MPERF"},
    {0xe8, 1, "IA32_APERF"},
    {0x10b, 1, "IA32_FLUSH_CMD"},
    {0x140, 1, "MISC_FEATURE_ENABLES"},
    {0x179, 3, "IA32_MCG"},
    {0x186, 8, "IA32_PERFEVTSEL"},
    {0x1a0, 1, "IA32_MISC_ENABLE"},
    {0x1c4, 2, "IA32_XFD"},
    {0x1d9, 1, "IA32_DEBUGCTL"},
    {0x277, 1, "IA32_PAT"},
    {0x309, 4, "IA32_FIXED_CTR"},
    {0x38d, 1, "IA32_FIXED_CTR_CTRL"},
    {0x38e, 1, "IA32_PERF_GLOBAL_STATUS"},
    {0x38f, 1, "IA32_PERF_GLOBAL_CTRL"},
    {0x390, 1, "IA32_PERF_GLOBAL_STATUS_RESET"},
    {0x400, 0x80, "machine check bank"},
    {0x4c1, 8, "IA32_A_PMC"},
    {0x6e0, 1, "IA32_TSC_DEADLINE"},
    {0x80b, 1, "x2APIC end of interrupt"},
    {0x830, 1, "x2APIC interrupt command (IPI)"},
    {0x838, 1, "x2APIC timer"},
    {0x83f, 1, "x2APIC self IPI"},
    {0x800, 0x100, "x2APIC"},
    {0xda0, 1, "IA32_XSS"},
    {0x40000000, 0x200, "Hyper-V interface"},
    {0x4b564d00, 0x100, "KVM paravirtual interface"},
    {0xc0000080, 1, "IA32_EFER"},
    {0xc0000103, 1, "IA32_TSC_AUX"},
    {0xc0000300, 3, "AMD global performance counter control"},
    {0xc0010000, 8, "AMD performance counter"},
    {0xc0010200, 12, "AMD performance counter"},
    {0},
};

static const struct known_range ports[] = {
    {0x20, 2, "interrupt controller"},
    {0x40, 4, "interval timer"},
    {0x60, 5, "keyboard controller"},
    {0x70, 2, "real-time clock"},
    {0x80, 1, "POST code, used as a delay"},
    {0xa0, 2, "interrupt controller"},
    {0x170, 8, "IDE"},
    {0x1f0, 8, "IDE"},
    {0x2f8, 8, "serial port"},
    {0x3c0, 0x20, "VGA"},
    {0x3f8, 8, "serial port"},
    {0x510, 12, "QEMU firmware configuration"},
    {0xcf8, 8, "PCI configuration"},
    {0},
};

static const struct known_range addresses[] = {
    {0xfec00000, 0x400, "I/O APIC"},
    {0xfed00000, 0x400, "HPET"},
    {0xfee00000, 0x1000, "local APIC"},
    {0},
};

static const struct known_range system_registers[] = {
    {SYSTEM_REGISTER(1, 0, 7, 0, 0), 128, "cache maintenance by set and way"},
    {SYSTEM_REGISTER(2, 0, 0, 2, 2), 1, "MDSCR_EL1"},
    {SYSTEM_REGISTER(2, 0, 0, 0, 0), 256, "debug register"},
    {SYSTEM_REGISTER(3, 0, 0, 0, 0), 64, "ID register"},
    {SYSTEM_REGISTER(3, 0, 9, 14, 1), 2, "PMINTENSET_EL1 or PMINTENCLR_EL1"},
    {SYSTEM_REGISTER(3, 0, 12, 11, 5), 1, "ICC_SGI1R_EL1 (IPI)"},
    {SYSTEM_REGISTER(3, 3, 9, 12, 0), 1, "PMCR_EL0"},
    {SYSTEM_REGISTER(3, 3, 9, 12, 1), 2, "PMCNTENSET_EL0 or PMCNTENCLR_EL0"},
    {SYSTEM_REGISTER(3, 3, 9, 13, 0), 1, "PMCCNTR_EL0"},
    {SYSTEM_REGISTER(3, 3, 9, 12, 0), 32, "PMU register"},
    {SYSTEM_REGISTER(3, 3, 14, 2, 0), 3, "physical timer"},
    {SYSTEM_REGISTER(3, 3, 14, 3, 0), 3, "virtual timer"},
    {SYSTEM_REGISTER(3, 3, 14, 8, 0), 32, "PMEVCNTR_EL0"},
    {SYSTEM_REGISTER(3, 3, 14, 12, 0), 32, "PMEVTYPER_EL0"},
    {0},
};

void exit_names_describe(struct list_row *detail, const device_range_vec *devices)
{
    const char *name = devices_find(devices, detail->kind, detail->id);
    const struct known_range *range = detail->kind == ROW_MSR    ? msrs
                                      : detail->kind == ROW_PORT ? ports
                                      : detail->kind == ROW_MMIO ? addresses
                                                                 : system_registers;
    for (; !name && range->name; range++)
        name = detail->id >= range->first && detail->id - range->first < range->count ? range->name : NULL;
    TEXT_COPY(detail->name, name ? name : "");
}
