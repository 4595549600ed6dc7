/* Finds the host's block devices and tap devices that a VMM has open. */
#include <fcntl.h>
#include <linux/major.h>
#include <net/if.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/vm_descriptors.h"
#include "privileged/handlers.h"
#include "resources/statistics.h"

enum {
    LEAST_IMAGE_BYTES = 16 << 20, /* a smaller file is firmware, a log or a lock */
    TUN_MINOR = 200,
    FIRST_DYNAMIC_MAJOR = 234,
    DESCRIPTORS_MAX = 4096,
};

static void add_disk(struct vmm_devices *devices, uint32_t major, uint32_t minor)
{
    char whole[32], *rest;
    if (file_exists("/sys/dev/block/%u:%u/partition", major, minor) &&
        file_read_line(whole, sizeof whole, "/sys/dev/block/%u:%u/../dev", major, minor)) {
        major = (uint32_t)strtoul(whole, &rest, 10);
        minor = (uint32_t)strtoul(rest + (*rest == ':'), NULL, 10);
    }
    uint32_t device = statistics_device(major, minor);
    for (size_t i = 0; i < devices->disk_count; i++)
        if (devices->disks[i] == device)
            return;
    if (major && devices->disk_count < VMM_DEVICES_MAX)
        devices->disks[devices->disk_count++] = device;
}

/* Each queue has a descriptor. */
static void add_tap(struct vmm_devices *devices, const char *name, bool is_macvtap)
{
    struct vmm_tap tap = {.is_macvtap = is_macvtap};
    TEXT_CLEAN(tap.name, name);
    for (size_t i = 0; i < devices->tap_count; i++)
        if (text_equal(devices->taps[i].name, tap.name))
            return;
    if (tap.name[0] && devices->tap_count < VMM_DEVICES_MAX)
        devices->taps[devices->tap_count++] = tap;
}

static void add_tun(struct vmm_devices *devices, pid_t pid, int fd)
{
    char text[512];
    file_read(text, sizeof text, "/proc/%d/fdinfo/%d", pid, fd);
    char *name = strstr(text, "iff:\t");
    if (name) {
        name[strcspn(name, "\n")] = '\0';
        add_tap(devices, name + strlen("iff:\t"), false);
    }
}

/* The kernel names its device file after the interface's index. */
static void add_macvtap(struct vmm_devices *devices, const struct statx *file)
{
    char text[256], name[IF_NAMESIZE];
    file_read(text, sizeof text, "/sys/dev/char/%u:%u/uevent", file->stx_rdev_major, file->stx_rdev_minor);
    const char *device = strstr(text, "DEVNAME=tap");
    if (device && if_indextoname((unsigned)strtoul(device + strlen("DEVNAME=tap"), NULL, 10), name))
        add_tap(devices, name, true);
}

static bool has_own_network(pid_t pid)
{
    char path[32];
    struct stat ours, theirs;
    TEXT_FORMAT(path, "/proc/%d/ns/net", pid);
    return stat("/proc/self/ns/net", &ours) == 0 && stat(path, &theirs) == 0 && ours.st_ino != theirs.st_ino;
}

int handle_list_devices(struct broker_call *call, struct error *error)
{
    pid_t pid = (pid_t)call->request.pid;
    struct vmm_devices devices;
    memset(&devices, 0, sizeof devices);
    int_vec fds = {0};
    AUTO_CLOSE int folder = vm_descriptors_open(pid);
    if (folder < 0 || file_list_numbers(&fds, "/proc/%d/fd", pid) < 0)
        return error_errno(error, errno, "cannot list the descriptors of process %d", pid);
    for (size_t i = 0; i < MIN(fds.count, (size_t)DESCRIPTORS_MAX); i++) {
        char name[16];
        struct statx file;
        TEXT_FORMAT(name, "%d", fds.items[i]);
        /* A stalled file system must not stall us. */
        if (statx(folder, name, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_SIZE, &file) < 0)
            continue;
        if (S_ISBLK(file.stx_mode))
            add_disk(&devices, file.stx_rdev_major, file.stx_rdev_minor);
        else if (S_ISREG(file.stx_mode) && file.stx_size >= LEAST_IMAGE_BYTES && file.stx_dev_major)
            add_disk(&devices, file.stx_dev_major, file.stx_dev_minor);
        else if (S_ISCHR(file.stx_mode) && file.stx_rdev_major == MISC_MAJOR &&
                 file.stx_rdev_minor == TUN_MINOR)
            add_tun(&devices, pid, fds.items[i]);
        else if (S_ISCHR(file.stx_mode) && file.stx_rdev_major >= FIRST_DYNAMIC_MAJOR)
            add_macvtap(&devices, &file);
    }
    VEC_FREE(&fds);
    devices.has_own_network = devices.tap_count && has_own_network(pid);
    devices.limits = call->vm.disk_limits;
    byte_vec_append(&call->reply.data, &devices, sizeof devices);
    return 0;
}
