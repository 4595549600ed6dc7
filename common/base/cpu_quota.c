#include "base/cpu_quota.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum {
    NS_PER_US = 1000
};

static uint64_t statistic(const char *text, const char *name, uint64_t unit_ns)
{
    const char *line = strstr(text, name);
    return line ? strtoull(line + strlen(name), NULL, 10) * unit_ns : 0;
}

int cpu_quota_read_throttling(const char *folder, struct cpu_throttling *throttling)
{
    char text[1024];
    if (file_read(text, sizeof text, "%s/cpu.stat", folder) < 0)
        return -1;
    *throttling = (struct cpu_throttling){.throttled_ns = statistic(text, "throttled_usec ", NS_PER_US) +
                                                          statistic(text, "throttled_time ", 1),
                                          .usage_ns = statistic(text, "usage_usec ", NS_PER_US),
                                          .has_controller = strstr(text, "throttled_") != NULL};
    return 0;
}

bool cpu_quota_read(const char *folder, uint64_t *quota_ns, uint64_t *period_ns)
{
    char quota[64], period[32] = "", *rest;
    bool is_v2 = file_read_line(quota, sizeof quota, "%s/cpu.max", folder);
    if ((!is_v2 && !file_read_line(quota, sizeof quota, "%s/cpu.cfs_quota_us", folder)) ||
        !isdigit((unsigned char)quota[0]))
        return false;
    if (!is_v2)
        file_read_line(period, sizeof period, "%s/cpu.cfs_period_us", folder);
    *quota_ns = strtoull(quota, &rest, 10) * NS_PER_US;
    *period_ns = strtoull(is_v2 ? rest : period, NULL, 10) * NS_PER_US;
    return true;
}
