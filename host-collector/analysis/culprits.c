#include "analysis/culprits.h"

#include <inttypes.h>

#include "base/text.h"

/* A holder of less than this part of the wait explains too little of it. */
enum {
    LEAST_PART_DIVISOR = 10
};

const struct share *culprit_of_steal(const struct host_snapshot *host)
{
    VEC_EACH(share, &host->waited_for)
        if (share->kind != SHARE_QUOTA && share->kind != SHARE_UNKNOWN)
            return share->amount >= host->vcpu_wait_ns / LEAST_PART_DIVISOR ? share : NULL;
    return NULL;
}

const struct share *culprit_of_exits(const struct exit_reason *reason)
{
    const struct share *first = reason->details.items;
    return reason->details.count > 0 && first->kind != SHARE_UNKNOWN && first->amount >= reason->count / 2
               ? first
               : NULL;
}

const char *culprit_describe(const struct share *share, char text[CULPRIT_TEXT_SIZE])
{
    static const char *const starts[SHARE_KIND_COUNT] = {[SHARE_UNKNOWN] = "something unknown",
                                                         [SHARE_VM] = "the VM ",
                                                         [SHARE_PROCESS] = "the host process ",
                                                         [SHARE_KERNEL] = "the host kernel's ",
                                                         [SHARE_OWN_VCPU] = "the VM's other vCPUs",
                                                         [SHARE_OWN_VMM] = "the VM's own VMM",
                                                         [SHARE_QUOTA] = "a CPU quota",
                                                         [SHARE_GUEST_PROCESS] = "",
                                                         [SHARE_CGROUP] = "the cgroup ",
                                                         [SHARE_MSR] = "MSR",
                                                         [SHARE_PORT] = "port",
                                                         [SHARE_MMIO] = "MMIO address",
                                                         [SHARE_SYSTEM_REGISTER] = "system register"};
    if (share->kind >= SHARE_MSR)
        text_format(text, CULPRIT_TEXT_SIZE, "%s 0x%" PRIx64 "%s%s%s", starts[share->kind], share->id,
                    share->name[0] ? " (" : "", share->name, share->name[0] ? ")" : "");
    else if (share->kind == SHARE_KERNEL && text_equal(share->name, "idle"))
        text_copy(text, CULPRIT_TEXT_SIZE, "waking an idle host CPU");
    else
        text_format(text, CULPRIT_TEXT_SIZE, "%s%s", starts[share->kind], share->name);
    if (share->kind == SHARE_PROCESS)
        text_append(text, CULPRIT_TEXT_SIZE, " (pid %" PRIu64 ")", share->id);
    return text;
}
