#include "system/settings.h"

#include <glob.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "resources/statistics.h"

#define CLOCKSOURCES "/sys/devices/system/clocksource/clocksource0"

/* Finding its partitions at boot takes a disk fewer requests than this. */
enum {
    LEAST_REQUESTS_IN_USE = 500
};

/* The driver of the nearest device above this one that has one among `drivers`; or NULL. */
static const char *find_driver(const char *kind, const char *name, const char *const *drivers, size_t count)
{
    char link[PATH_MAX], path[PATH_MAX];
    TEXT_FORMAT(link, "/sys/class/%s/%s/device", kind, name);
    if (!realpath(link, path))
        return NULL;
    for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
        char driver[PATH_MAX] = "";
        *slash = '\0';
        TEXT_FORMAT(link, "%s/driver", path);
        const char *last = readlink(link, driver, sizeof driver - 1) > 0 ? strrchr(driver, '/') : NULL;
        int found = last ? text_find(drivers, count, last + 1) : -1;
        if (found >= 0)
            return drivers[found];
    }
    return NULL;
}

static void read_disks(struct guest_settings *settings, const char *diskstats)
{
    static const char *const emulated[] = {"ata_piix",  "ata_generic", "ahci",
                                           "sym53c8xx", "mptsas",      "am53c974"};
    struct list disks = statistics_parse_disks(diskstats);
    struct sysinfo system = {0};
    sysinfo(&system);
    VEC_EACH(disk, &disks) {
        if (!file_exists("/sys/block/%s/device", disk->name) || text_after(disk->name, "sr"))
            continue;
        uint64_t requests = disk->figures[DISK_READS] + disk->figures[DISK_WRITES];
        const char *driver = find_driver("block", disk->name, emulated, ARRAY_COUNT(emulated));
        /* Booting is no measure of a disk's load. */
        settings->disk_requests_per_second += requests / (uint64_t)MAX(system.uptime, 600);
        if (driver && requests >= LEAST_REQUESTS_IN_USE)
            TEXT_COPY(settings->emulated_disk, driver);
    }
    VEC_FREE(&disks);
}

static bool lacks_offloads(const char *interface)
{
    struct ethtool_value segmentation = {.cmd = ETHTOOL_GTSO};
    struct ifreq request = {.ifr_data = (void *)&segmentation};
    TEXT_COPY(request.ifr_name, interface);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return ioctl(fd, SIOCETHTOOL, &request) == 0 && !segmentation.data;
}

static void read_interfaces(struct guest_settings *settings, const char *text)
{
    static const char *const emulated[] = {"e1000",   "e1000e",  "e100",    "8139cp",
                                           "8139too", "pcnet32", "ne2k-pci"};
    static const char *const virtio[] = {"virtio_net"};
    struct list interfaces = statistics_parse_interfaces(text);
    VEC_EACH(interface, &interfaces) {
        if (!interface->figures[INTERFACE_TX_PACKETS] ||
            !file_exists("/sys/class/net/%s/device", interface->name))
            continue;
        const char *driver = find_driver("net", interface->name, emulated, ARRAY_COUNT(emulated));
        if (driver)
            TEXT_COPY(settings->emulated_nic, driver);
        else if (find_driver("net", interface->name, virtio, 1) && lacks_offloads(interface->name))
            TEXT_COPY(settings->nic_without_offloads, interface->name);
    }
    VEC_FREE(&interfaces);
}

/* Incus and LXD mount one for their agent in every VM. */
static bool mounts_9p(char *mounts)
{
    for (char *line; (line = strsep(&mounts, "\n"));)
        if (strstr(line, " 9p ") && strstr(line, "trans=virtio") && !strstr(line, "_agent"))
            return true;
    return false;
}

static bool has_virtio_devices(void)
{
    glob_t found = {0};
    bool any = glob("/sys/bus/virtio/devices/*", GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static char *read_text(byte_vec *text, const char *path)
{
    static char nothing[1];
    return file_read_all(text, STATISTICS_FILE_MAX, "%s", path) < 0 ? nothing : (char *)text->items;
}

void guest_settings_read(struct guest_settings *settings)
{
    char cpuinfo[8192];
    byte_vec bytes = {0};
    *settings = (struct guest_settings){0};
    file_read(cpuinfo, sizeof cpuinfo, "/proc/cpuinfo");
    settings->knows_cpu_features = cpuinfo_find_features(cpuinfo, &settings->cpu_features);
    settings->is_virtual = cpuinfo_has_flag(cpuinfo, "hypervisor") || has_virtio_devices();
    file_read_line(settings->clocksource, sizeof settings->clocksource, CLOCKSOURCES "/current_clocksource");
    file_read_line(settings->clocksources, sizeof settings->clocksources,
                   CLOCKSOURCES "/available_clocksource");
    read_disks(settings, read_text(&bytes, "/proc/diskstats"));
    read_interfaces(settings, read_text(&bytes, "/proc/net/dev"));
    settings->mounts_9p = mounts_9p(read_text(&bytes, "/proc/self/mounts"));

    const char *text = read_text(&bytes, "/proc/meminfo");
    settings->memory_bytes = 1024 * quantity_or_zero(statistics_find(text, "MemTotal"));
    settings->available_bytes = 1024 * quantity_or_zero(statistics_find(text, "MemAvailable"));
    text = read_text(&bytes, "/proc/vmstat");
    settings->balloon_bytes =
        (uint64_t)getpagesize() * quantity_or_zero(quantity_rise(statistics_find(text, "balloon_deflate"),
                                                                 statistics_find(text, "balloon_inflate")));
    VEC_FREE(&bytes);
}
