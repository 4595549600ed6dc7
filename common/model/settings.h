/* What `doctor` reads of a guest and of a host, as plain values. Text has been through text_clean. */
#pragma once

#include "base/macros.h"

/* The wire holds these numbers. */
enum cpu_feature {
    CPU_AES = 1 << 0,
    CPU_CLMUL = 1 << 1,
    CPU_SHA = 1 << 2,
    CPU_AVX2 = 1 << 3,
    CPU_PCID = 1 << 4,
    CPU_ALL_FEATURES = (1 << 5) - 1,
};

enum {
    SETTING_TEXT_SIZE = 64
};

/* proto/settings.proto describes them. */
struct guest_settings {
    bool is_virtual, knows_cpu_features, mounts_9p;
    uint32_t cpu_features;
    char clocksource[SETTING_TEXT_SIZE], clocksources[2 * SETTING_TEXT_SIZE];
    char emulated_disk[SETTING_TEXT_SIZE], emulated_nic[SETTING_TEXT_SIZE];
    char nic_without_offloads[SETTING_TEXT_SIZE];
    uint64_t disk_requests_per_second, balloon_bytes, memory_bytes, available_bytes;
};

/* Whether the first CPU in the text of /proc/cpuinfo has that flag. */
bool cpuinfo_has_flag(const char *cpuinfo, const char *flag);
/* Returns false if the text lists no flags. */
bool cpuinfo_find_features(const char *cpuinfo, uint32_t *features);
