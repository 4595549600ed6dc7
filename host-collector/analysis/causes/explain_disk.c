/* The cause `io-wait`: which disk it is, in which layer its requests wait, and who is behind that. */
#include <inttypes.h>
#include <math.h>

#include "analysis/causes/explain.h"
#include "analysis/causes/resource_waits.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"
#include "model/disks.h"

/* The host's device is the layer to look at if it has this share of a request's time. */
#define DEVICE_SHARE 0.4
#define RIVAL_SHARE 0.6
/* The VMM copies a disk by itself if it reads this many times what the guest does, and this much a second. */
#define JOB_FACTOR 4
#define LEAST_JOB_BYTES 1e6

/* The slowest disk on each side. Either may be NULL. */
struct disk_path {
    const struct list_row *disk, *device;
    const struct list_row *bottleneck; /* `device`, or the one below it */
    bool is_on_device;
};

static uint64_t requests_of(const struct list_row *disk)
{
    return disk_limit_usage(LIMIT_IOPS, disk);
}

static double latency_of(const struct list_row *disk)
{
    return derived_ratio(disk->amount, requests_of(disk));
}

static bool is_stuck(const struct list_row *disk)
{
    return disk &&
           quantity_or_zero(disk->figures[DISK_STUCK_NS]) > quantity_or_zero(disk->figures[DISK_BUSY_NS]) / 2;
}

static const char *format_ns(double ns, char text[TEXT_NUMBER_SIZE])
{
    return text_duration((uint64_t)fmin(fmax(ns, 0), (double)QUANTITY_MAX / 2), text);
}

/* What the host saw decides whether the host's device is involved, whatever the guest says. */
static struct disk_path find_path(const struct vm_snapshot *vm)
{
    struct disk_path path = {disks_find_slowest(&vm->guest.disks), disks_find_slowest(&vm->host.storage),
                             disks_find_bottleneck(&vm->host.storage), false};
    if (!path.device)
        return path;
    double device_ns =
        (double)path.device->amount + (double)quantity_or_zero(path.device->figures[DISK_STUCK_NS]);
    path.is_on_device = is_stuck(path.device) ||
                        (device_ns >= DEVICE_SHARE * (double)vm->delays.ns[CAUSE_io_wait] &&
                         device_ns >= cause_table[CAUSE_io_wait].problem.cpus * (double)vm->span_ns &&
                         !(path.disk && (is_stuck(path.disk) ||
                                         latency_of(path.device) < DEVICE_SHARE * latency_of(path.disk))));
    return path;
}

/* By Little's law, the requests beyond what the driver takes at once are in the guest's queue. */
static double share_in_guests_queue(const struct list_row *disk)
{
    double depth = derived_ratio(disk->amount, disk->figures[DISK_BUSY_NS]);
    return depth > (double)disk->figures[DISK_DEPTH] ? 1 - (double)disk->figures[DISK_DEPTH] / depth : 0;
}

static void cite_latency(struct cause *cause, const struct vm_snapshot *vm, struct disk_path path)
{
    char all[TEXT_NUMBER_SIZE], queued[TEXT_NUMBER_SIZE], in_vmm[TEXT_NUMBER_SIZE],
        on_device[TEXT_NUMBER_SIZE];
    const struct list_row *first = path.disk ? path.disk : path.device;
    if (is_stuck(path.disk) || is_stuck(path.device)) {
        first = is_stuck(path.device) ? path.device : path.disk;
        cause_add_evidence(cause, "%s%s had requests and completed none for %s",
                           first == path.device ? "the host's " : "", first->name,
                           text_duration(first->figures[DISK_STUCK_NS], all));
        return;
    }
    if (!first || !requests_of(first))
        return;
    double ns = latency_of(first),
           rate = derived_per_second(requests_of(first), path.disk ? vm->guest.span_ns : vm->span_ns);
    if (!path.disk || !path.device || !requests_of(path.device)) {
        cause_add_evidence(cause, "%s%s completes %.0f of the VM's requests a second, and each takes %s",
                           path.disk ? "" : "the host's ", first->name, rate, format_ns(ns, all));
        return;
    }
    double queued_ns = ns * share_in_guests_queue(path.disk),
           device_ns = fmin(latency_of(path.device), ns - queued_ns);
    cause_add_evidence(
        cause,
        "%s completes %.0f requests a second, and each takes %s: ~%s in the guest's queue, ~%s on the "
        "host's %s, and ~%s in the VMM or at a limit",
        first->name, rate, format_ns(ns, all), format_ns(queued_ns, queued), format_ns(device_ns, on_device),
        path.device->name, format_ns(ns - queued_ns - device_ns, in_vmm));
}

static const char *unit_of(const struct list_row *limit)
{
    return limit->id >= LIMIT_BPS ? "bytes" : "requests";
}

static bool accounts_for_wait(uint64_t reached_ns, const struct cause *cause, uint64_t span_ns)
{
    return quantity_or_zero(reached_ns) > MIN(cause->ns, span_ns) / 3;
}

static bool blame_quota(struct cause *cause, const struct list *quotas, enum cause_layer layer,
                        uint64_t span_ns)
{
    const struct list_row *quota = quotas->items;
    if (!quotas->count || !accounts_for_wait(quota->amount, cause, span_ns))
        return false;
    cause->layer = layer;
    cause_blame(cause, row_kind_name(ROW_LIMIT), quota->name, 0);
    TEXT_APPEND(cause->message, ", at a limit of %" PRIu64 " %s a second %s",
                quantity_or_zero(quota->figures[LIMIT_VALUE]), unit_of(quota),
                layer == LAYER_HOST ? "on the host" : "in the guest");
    cause_add_evidence(cause, "io.max has %s", quota->name);
    TEXT_FORMAT(cause->advice, "raise that limit: io.max of the cgroup, %s",
                layer == LAYER_HOST
                    ? "or <blkiotune> in libvirt"
                    : "IOWriteIOPSMax= and the like of the unit, or the container's I/O limit");
    return true;
}

/* The host does not see requests that end in its page cache or on NFS, but the guest does. */
static const struct list_row *reached_limit(const struct cause *cause, const struct vm_snapshot *vm)
{
    VEC_EACH(limit, &vm->host.disk_limits)
        if (limit->id < LIMIT_KINDS &&
            (accounts_for_wait(limit->figures[LIMIT_REACHED_NS], cause, vm->span_ns) ||
             disks_reach_limit(&vm->guest.disks, limit, vm->guest.span_ns)))
            return limit;
    return NULL;
}

static bool blame_vmms_limit(struct cause *cause, const struct vm_snapshot *vm)
{
    const struct list_row *limit = reached_limit(cause, vm);
    if (!limit)
        return false;
    cause->layer = LAYER_VMM;
    cause_blame(cause, row_kind_name(ROW_LIMIT), limit->name, 0);
    TEXT_APPEND(cause->message, ", at the VMM's limit of %" PRIu64 " %s a second",
                limit->figures[LIMIT_VALUE], unit_of(limit));
    TEXT_FORMAT(cause->advice,
                "raise that limit: throttling.%s in QEMU, %s in libvirt's <iotune>, or the disk's bandwidth "
                "in Proxmox",
                disk_limit_names[limit->id].qemu, disk_limit_names[limit->id].libvirt);
    return true;
}

/* The kernel does not say which disk a process used, so the other disks are taken to be all its own. */
static bool blame_guest_process(struct cause *cause, struct subject subject, const struct list_row *disk)
{
    const struct list_row *user = subject.vm->guest.disk_users.items;
    if (!disk || !subject.target || !subject.vm->guest.disk_users.count)
        return false;
    double bytes = (double)disk_limit_usage(LIMIT_BPS, disk);
    double on_disk =
        (double)user->amount - fmax((double)quantity_or_zero(subject.vm->guest.disk_bytes) - bytes, 0);
    uint64_t own = quantity_add(subject.target->read_bytes, subject.target->write_bytes);
    if (!(bytes > 0) || on_disk < RIVAL_SHARE * bytes || own >= user->amount / 2 || is_stuck(disk))
        return false;
    cause_blame(cause, row_kind_name(user->kind), user->name, user->id);
    TEXT_APPEND(cause->message, ", which %s keeps busy", user->name);
    cause_add_evidence(cause, "~%.0f%% of that disk's bytes were those of %s", 100 * fmin(on_disk / bytes, 1),
                       user->name);
    TEXT_FORMAT(cause->advice, "limit the I/O of %s with io.max, or give it another disk", user->name);
    return true;
}

static bool blame_other_user(struct cause *cause, const struct vm_snapshot *vm, const struct list_row *device)
{
    double all = disk_load(device->figures[DISK_ALL_REQUESTS], device->figures[DISK_ALL_BYTES]);
    double own = disk_load(requests_of(device), disk_limit_usage(LIMIT_BPS, device));
    if (is_stuck(device) || own >= all / 2)
        return false;
    const struct list_row *user = culprit_of_storage(vm);
    char text[CULPRIT_TEXT_SIZE];
    if (!user) {
        TEXT_APPEND(cause->message,
                    ", on the host's %s, which it shares with others of which none stands out", device->name);
        cause_add_evidence(cause, "%.0f%% of that device's load was this VM's", 100 * own / all);
        TEXT_COPY(cause->advice, "move some of that device's users to other storage");
        return true;
    }
    cause_blame(cause, row_kind_name(user->kind), user->name, user->id);
    TEXT_APPEND(cause->message, ", on the host's %s, which %s keeps busy", device->name,
                culprit_describe(user, text));
    cause_name_neighbours_process(cause, vm, user, ROW_DEVICE);
    cause_add_evidence(
        cause, "%s made %.0f%% of that device's requests, and moved %.0f%% of its bytes", text,
        100 * fmin(derived_ratio(user->figures[USER_REQUESTS], device->figures[DISK_ALL_REQUESTS]), 1),
        100 * fmin(derived_ratio(user->amount, MAX(device->figures[DISK_ALL_BYTES], 1)), 1));
    TEXT_COPY(cause->advice,
              user->kind == ROW_VM
                  ? "limit that VM's disk (<iotune> in libvirt), or move one of the two to other storage"
                  : "limit that process's I/O with io.max, or run it at another time");
    return true;
}

static bool blame_job(struct cause *cause, const struct vm_snapshot *vm, struct disk_path path)
{
    if (!path.device || derived_ratio(path.device->figures[DISK_BUSY_NS], vm->span_ns) < DEVICE_SHARE)
        return false;
    uint64_t by_vmm = disk_limit_usage(LIMIT_READ_BPS, path.device), by_guest = 0;
    VEC_EACH(disk, &vm->guest.disks)
        by_guest = quantity_add(by_guest, disk_limit_usage(LIMIT_READ_BPS, disk));
    if (!vm->guest.disks.is_measured || by_vmm / JOB_FACTOR <= by_guest ||
        quantity_or_zero(vm->host.page_ins) > 0 ||
        by_vmm / JOB_FACTOR <= disk_limit_usage(LIMIT_WRITE_BPS, path.disk ? path.disk : path.device) ||
        derived_per_second(by_vmm, vm->span_ns) < LEAST_JOB_BYTES)
        return false;
    char vmms[TEXT_NUMBER_SIZE], guests[TEXT_NUMBER_SIZE];
    cause->layer = LAYER_VMM;
    cause_blame(cause, "job", "", 0);
    TEXT_APPEND(cause->message,
                ", while the VMM itself reads from the host's %s, as a backup or a mirror job does",
                path.device->name);
    cause_add_evidence(cause, "the VMM read %s from it, and the guest asked for %s", text_bytes(by_vmm, vmms),
                       text_bytes(by_guest, guests));
    TEXT_COPY(cause->advice, "limit the bandwidth of the VM's block job, or run it at another time");
    return true;
}

static void blame_device(struct cause *cause, const struct list_row *device)
{
    cause_blame(cause, row_kind_name(ROW_DEVICE), device->name, 0);
    TEXT_APPEND(cause->message,
                is_stuck(device) ? ", on the host's %s, which has stopped answering"
                                 : ", on the host's %s, which is that slow by itself",
                device->name);
    TEXT_COPY(cause->advice, is_stuck(device)
                                 ? "check that device and its connection, and the host's kernel log"
                                 : "move the disk to faster storage, or have the guest make fewer requests");
}

static void explain_unseen(struct cause *cause, struct subject subject, struct disk_path path)
{
    if (path.disk && path.device) {
        cause->layer = LAYER_VMM;
        TEXT_APPEND(cause->message, ", whose requests wait between the guest and the host's device");
        TEXT_COPY(cause->advice, "look for a limit that was set through the VMM's monitor, and check the "
                                 "disk's format and cache mode");
        return;
    }
    if (path.disk && subject.vm->host.storage.is_measured)
        cause_add_evidence(
            cause, "the VMM used no block device of the host, so vmperf cannot see into this storage");
    TEXT_COPY(cause->advice,
              "check the storage behind the disk, and its limits; this shows the code that waits");
    cause_suggest(cause, subject, "profile", " --off-cpu");
}

void explain_io_wait(struct cause *cause, struct subject subject)
{
    const struct vm_snapshot *vm = subject.vm;
    const struct target_snapshot *target = subject.target;
    struct disk_path path = find_path(vm);
    char waited[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE];
    if (target && !path.disk)
        cause_add_evidence(cause, "its threads waited %s for a disk, and ran for %s",
                           text_duration(cause->ns, waited),
                           text_duration(target->delays.ns[CAUSE_own_work], ran));
    /* Such a limit holds requests back before they reach the disk. */
    if (target && blame_quota(cause, &target->io_quotas, LAYER_GUEST, target->span_ns))
        return;
    if (path.disk)
        TEXT_FORMAT(cause->message, "waiting for the disk %s", path.disk->name);
    cite_latency(cause, vm, path);
    if (blame_guest_process(cause, subject, path.disk) ||
        blame_quota(cause, &vm->host.io_quotas, LAYER_HOST, vm->span_ns))
        return;
    cause->layer = path.is_on_device ? LAYER_HOST : LAYER_GUEST;
    if ((path.is_on_device && blame_other_user(cause, vm, path.bottleneck)) || blame_job(cause, vm, path))
        return;
    if (path.is_on_device)
        blame_device(cause, path.bottleneck);
    else if (!blame_vmms_limit(cause, vm))
        explain_unseen(cause, subject, path);
}
