/* All that the checks go by, for one VM. */
#pragma once

#include <sched.h>

#include "model/settings.h"
#include "model/vm.h"
#include "model/vm_config.h"

enum {
    NUMA_NODES_MAX = 64
};

/* What could not be read is empty, 0 or false. */
struct host_settings {
    bool knows_cpu_features, is_x86, throttles_split_locks;
    uint32_t cpu_features;
    size_t online_cpus;
    char governor[SETTING_TEXT_SIZE], frequency_driver[SETTING_TEXT_SIZE],
        energy_preference[SETTING_TEXT_SIZE];
    /* The chosen words of transparent huge pages, for private and for shared memory. */
    char huge_pages[SETTING_TEXT_SIZE], shared_huge_pages[SETTING_TEXT_SIZE];
    size_t node_count;
    cpu_set_t cpus_of_node[NUMA_NODES_MAX];
};

/* Where a VMM may run, and what memory it has. */
struct placement {
    cpu_set_t cpus;        /* of all its vCPUs together */
    bool is_pinned;        /* each vCPU may use only one or two CPUs, and not all of the host's */
    uint64_t memory_nodes; /* a bit for each */
    double quota_cpus;     /* 0 without a quota */
    uint64_t memory_limit; /* 0 without one */
    uint64_t private_bytes, shared_bytes, hugetlb_bytes, swap_bytes;
    bool refuses_huge_pages;
};

/* A pointer is NULL if that part could not be read. */
struct inspection {
    const struct vm_identity *vm;
    bool lacks_kvm;
    const struct vm_config *config;
    const char *cpu_option; /* QEMU's -cpu, which may be empty */
    const struct guest_settings *guest;
    const struct host_settings *host;
    const struct placement *placement;
    const char *pinned_beside; /* the name of a VM whose vCPUs are pinned to some of the same CPUs */
    const struct vpmu_state *vpmu;
};
