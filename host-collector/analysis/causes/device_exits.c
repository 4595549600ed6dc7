#include "analysis/causes/device_exits.h"

#include "analysis/exit_overhead.h"
#include "base/text.h"

#define FOR_TIMERS                                                                                           \
    "make the guest use the TSC, kvm-clock or the architected timer as its clock source", CHECK_clocksource
#define FOR_DISKS "replace the emulated disk with a virtio one", CHECK_emulated_disk
#define FOR_CARDS "replace the emulated network card with a virtio one", CHECK_emulated_nic

/* Each access comes with interrupts and other exits, so a device stands out with one part in this many. */
enum {
    LEAST_PARTS = 3
};

/* The first that fits names a device. */
static const struct known_device {
    const char *parts_of_name[2], *words, *advice;
    enum check_id check;
} devices[] = {
    {{"virtio"}, "a virtio device", "have the guest send that device fewer and larger requests", CHECK_COUNT},
    {{"PNP0103", "HPET"}, "the HPET timer", FOR_TIMERS},
    {{"PM_TMR"}, "the ACPI timer", FOR_TIMERS},
    {{"interval timer", "timer0"}, "the interval timer", FOR_TIMERS},
    {{"serial", "pl011"}, "the serial port", "use the serial console less", CHECK_COUNT},
    {{"IDE", "ata_"}, "the IDE disk controller", FOR_DISKS},
    {{"ahci"}, "the SATA disk controller", FOR_DISKS},
    {{"sym53c8xx", "mpt"}, "the SCSI disk controller", FOR_DISKS},
    {{"e1000"}, "the e1000 network card", FOR_CARDS},
    {{"8139"}, "the RTL8139 network card", FOR_CARDS},
};

static const struct known_device *find_device(const struct list_row *access)
{
    for (size_t i = 0; (access->kind == ROW_PORT || access->kind == ROW_MMIO) && i < ARRAY_COUNT(devices);
         i++) {
        const char *const *parts = devices[i].parts_of_name;
        if (strstr(access->name, parts[0]) || (parts[1] && strstr(access->name, parts[1])))
            return &devices[i];
    }
    return NULL;
}

struct device_exits device_exits_find(const struct vm_snapshot *vm)
{
    struct device_exits sums[ARRAY_COUNT(devices)] = {0}, most = {.check = CHECK_COUNT};
    VEC_EACH(reason, &vm->exits.reasons) {
        VEC_EACH(access, &reason->details) {
            const struct known_device *device = find_device(access);
            struct device_exits *sum = device ? &sums[device - devices] : NULL;
            if (sum && !sum->words)
                *sum = (struct device_exits){device->words, access->name, device->advice, device->check, 0,
                                             reason};
            if (sum)
                sum->count = quantity_add(sum->count, access->amount);
        }
    }
    uint64_t least = exit_overhead_of(vm).count / LEAST_PARTS;
    for (size_t i = 0; i < ARRAY_COUNT(sums); i++)
        most = sums[i].count > MAX(most.count, least) ? sums[i] : most;
    return most;
}
