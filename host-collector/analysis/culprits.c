#include "analysis/culprits.h"

#include <inttypes.h>

#include "base/text.h"
#include "model/disks.h"

/* A holder of less than this part of the wait explains too little of it. */
enum {
    LEAST_PART_DIVISOR = 4
};

bool name_is_vmperf(const char *name)
{
    return text_equal(name, "vmperf") || text_after(name, "vmperf-");
}

const struct list_row *culprit_of_steal(const struct vm_snapshot *vm)
{
    VEC_EACH(holder, &vm->host.waited_for)
        if (holder->kind != ROW_QUOTA && holder->kind != ROW_UNKNOWN)
            return holder->amount >= vm->delays.ns[CAUSE_host_contention] / LEAST_PART_DIVISOR ? holder
                                                                                               : NULL;
    return NULL;
}

const struct list_row *culprit_of_storage(const struct vm_snapshot *vm)
{
    const struct list_row *device = disks_find_bottleneck(&vm->host.storage);
    double all = device ? disk_load(device->figures[DISK_ALL_REQUESTS], device->figures[DISK_ALL_BYTES]) : 0;
    VEC_EACH(user, &vm->host.storage_users)
        if (all > 0 && (user->kind == ROW_VM || user->kind == ROW_PROCESS) &&
            disk_load(user->figures[USER_REQUESTS], user->amount) > all / 2)
            return user;
    return NULL;
}

/* A device's registers share its name. */
const struct list_row *culprit_of_exits(const struct exit_reason *reason)
{
    const struct list_row *first = reason->details.items;
    uint64_t count = 0;
    VEC_EACH(detail, &reason->details)
        if (detail == first || (first->name[0] && text_equal(detail->name, first->name)))
            count = quantity_add(count, detail->amount);
    return count > 0 && row_has_address(first) && count >= reason->count / 2 ? first : NULL;
}

const char *culprit_describe(const struct list_row *row, char text[CULPRIT_TEXT_SIZE])
{
    static const char *const starts[ROW_KIND_COUNT] = {[ROW_UNKNOWN] = "something unknown",
                                                       [ROW_VM] = "the VM ",
                                                       [ROW_PROCESS] = "the host process ",
                                                       [ROW_KERNEL] = "the host kernel's ",
                                                       [ROW_OWN_VCPU] = "the VM's other vCPUs",
                                                       [ROW_OWN_VMM] = "the VM's own VMM",
                                                       [ROW_QUOTA] = "a CPU quota",
                                                       [ROW_GUEST_PROCESS] = "",
                                                       [ROW_CGROUP] = "the cgroup ",
                                                       [ROW_MSR] = "MSR",
                                                       [ROW_PORT] = "port",
                                                       [ROW_MMIO] = "MMIO address",
                                                       [ROW_SYSTEM_REGISTER] = "system register",
                                                       [ROW_DEVICE] = "",
                                                       [ROW_LIMIT] = "",
                                                       [ROW_BALLOON] = "the ",
                                                       [ROW_THREAD] = "the VMM's thread "};
    if (row_has_address(row))
        text_format(text, CULPRIT_TEXT_SIZE, "%s 0x%" PRIx64 "%s%s%s", starts[row->kind], row->id,
                    row->name[0] ? " (" : "", row->name, row->name[0] ? ")" : "");
    else if (row->kind == ROW_KERNEL && text_equal(row->name, "idle"))
        text_copy(text, CULPRIT_TEXT_SIZE, "waking an idle host CPU");
    else if ((row->kind == ROW_CGROUP || row->kind == ROW_GUEST_PROCESS) &&
             (text_after(row->name, CONTAINER_LABEL) || text_after(row->name, POD_LABEL)))
        text_format(text, CULPRIT_TEXT_SIZE, "the %s", row->name);
    else
        text_format(text, CULPRIT_TEXT_SIZE, "%s%s", starts[row->kind], row->name);
    if (row->kind == ROW_PROCESS)
        text_append(text, CULPRIT_TEXT_SIZE, " (pid %" PRIu64 ")", row->id);
    return text;
}
