#include "collect/settings/host_files.h"

#include <limits.h>

#include "base/cpu_quota.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "collect/vmm/cgroup_paths.h"
#include "resources/statistics.h"

#define CPUFREQ "%s/sys/devices/system/cpu/cpu0/cpufreq/"
#define HUGE_PAGES "%s/sys/kernel/mm/transparent_hugepage/"

enum {
    PINNED_CPUS_MAX = 2, /* the two threads of a core */
    STATUS_SIZE = 8192,
};

/* The list ends with its line. */
static void add_cpus(cpu_set_t *set, const char *list)
{
    char line[1024];
    int_vec cpus = {0};
    TEXT_FORMAT(line, "%.*s", (int)strcspn(list, "\n"), list);
    proc_parse_cpu_list(line, &cpus);
    VEC_EACH(cpu, &cpus)
        CPU_SET((size_t)*cpu, set);
    VEC_FREE(&cpus);
}

static cpu_set_t list_after(const char *status, const char *key)
{
    cpu_set_t set;
    const char *line = strstr(status, key);
    CPU_ZERO(&set);
    if (line)
        add_cpus(&set, line + strlen(key));
    return set;
}

/* As in "always [madvise] never". */
static void read_choice(char choice[SETTING_TEXT_SIZE], const char *root, const char *name)
{
    char text[128];
    file_read_line(text, sizeof text, HUGE_PAGES "%s", root, name);
    const char *start = strchr(text, '[');
    text_format(choice, SETTING_TEXT_SIZE, "%.*s", start ? (int)strcspn(start + 1, "]") : 0,
                start ? start + 1 : "");
}

void host_settings_read(struct host_settings *settings, const char *root)
{
    char text[STATUS_SIZE];
    int64_t mitigates = 0;
    memset(settings, 0, sizeof *settings);
    file_read(text, sizeof text, "%s/proc/cpuinfo", root);
    settings->knows_cpu_features = cpuinfo_find_features(text, &settings->cpu_features);
    settings->is_x86 = cpuinfo_has_flag(text, "sse2");
    file_read_number(&mitigates, "%s/proc/sys/kernel/split_lock_mitigate", root);
    settings->throttles_split_locks = mitigates && cpuinfo_has_flag(text, "split_lock_detect");
    file_read_line(settings->governor, SETTING_TEXT_SIZE, CPUFREQ "scaling_governor", root);
    file_read_line(settings->frequency_driver, SETTING_TEXT_SIZE, CPUFREQ "scaling_driver", root);
    file_read_line(settings->energy_preference, SETTING_TEXT_SIZE, CPUFREQ "energy_performance_preference",
                   root);
    read_choice(settings->huge_pages, root, "enabled");
    read_choice(settings->shared_huge_pages, root, "shmem_enabled");
    file_read(text, sizeof text, "%s/sys/devices/system/cpu/online", root);
    cpu_set_t online = list_after(text, "");
    settings->online_cpus = (size_t)CPU_COUNT(&online);
    for (size_t node = 0; node < NUMA_NODES_MAX; node++) {
        if (file_read(text, sizeof text, "%s/sys/devices/system/node/node%zu/cpulist", root, node) < 0)
            continue;
        add_cpus(&settings->cpus_of_node[node], text);
        settings->node_count = node + 1;
    }
}

/* A limit of any ancestor holds too. A quota below the VMM's own cgroup is of one vCPU. */
static void read_limits(struct placement *placement, const char *root, pid_t pid)
{
    char text[STATUS_SIZE], directory[CGROUP_PATH_SIZE], folder[PATH_MAX];
    const struct cgroup_mount mount = {.directory = "/sys/fs/cgroup", .root = "/"};
    file_read(text, sizeof text, "%s/proc/%d/cgroup", root, pid);
    if (!cgroup_directory_parse(&mount, text, directory))
        return;
    /* libvirt's own quota for the VMM's other threads says nothing of the vCPUs. */
    if (text_ends_with(directory, "/emulator"))
        *strrchr(directory, '/') = '\0';
    for (; strlen(directory) >= strlen(mount.directory); *strrchr(directory, '/') = '\0') {
        uint64_t quota_ns, period_ns;
        int64_t most = INT64_MAX, high = INT64_MAX;
        TEXT_FORMAT(folder, "%s%s", root, directory);
        if (cpu_quota_read(folder, &quota_ns, &period_ns) && period_ns) {
            double cpus = (double)quota_ns / (double)period_ns;
            placement->quota_cpus = placement->quota_cpus > 0 ? MIN(placement->quota_cpus, cpus) : cpus;
        }
        file_read_number(&most, "%s/memory.max", folder);
        file_read_number(&high, "%s/memory.high", folder);
        uint64_t limit = (uint64_t)MIN(most, high);
        if (limit != INT64_MAX)
            placement->memory_limit = placement->memory_limit ? MIN(placement->memory_limit, limit) : limit;
    }
}

static uint64_t bytes_of(const char *status, const char *name)
{
    return 1024 * quantity_or_zero(statistics_find(status, name));
}

bool placement_read(struct placement *placement, const struct host_settings *host, const char *root,
                    pid_t pid, const int_vec *vcpus)
{
    char text[STATUS_SIZE];
    *placement = (struct placement){.is_pinned = true};
    /* The first line has the process's name, which its owner chooses. */
    const char *status =
        file_read(text, sizeof text, "%s/proc/%d/status", root, pid) < 0 ? NULL : strchr(text, '\n');
    if (!status)
        return false;
    placement->private_bytes = bytes_of(status, "RssAnon");
    placement->shared_bytes = bytes_of(status, "RssShmem");
    placement->hugetlb_bytes = bytes_of(status, "HugetlbPages");
    placement->swap_bytes = bytes_of(status, "VmSwap");
    placement->refuses_huge_pages = statistics_find(status, "THP_enabled") == 0 && host->huge_pages[0];
    for (size_t i = 0; i < MAX(vcpus->count, 1); i++) {
        if (vcpus->count &&
            file_read(text, sizeof text, "%s/proc/%d/task/%d/status", root, pid, vcpus->items[i]) < 0)
            continue;
        cpu_set_t cpus = list_after(text, "\nCpus_allowed_list:\t"),
                  nodes = list_after(text, "\nMems_allowed_list:\t");
        size_t count = (size_t)CPU_COUNT(&cpus);
        placement->is_pinned &= count <= PINNED_CPUS_MAX && count < host->online_cpus;
        CPU_OR(&placement->cpus, &placement->cpus, &cpus);
        for (size_t node = 0; node < NUMA_NODES_MAX; node++)
            placement->memory_nodes |= (uint64_t)(CPU_ISSET(node, &nodes) != 0) << node;
    }
    read_limits(placement, root, pid);
    return true;
}
