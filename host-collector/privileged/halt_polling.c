/* Reads a VM's halt polling time from debugfs. No file stays open, since that would keep an ended VM alive.
 */
#include <dirent.h>

#include "base/file.h"
#include "base/scope.h"
#include "privileged/handlers.h"

#define KVM_FOLDER "/sys/kernel/debug/kvm"

static bool read_polling(uint32_t pid, struct halt_polling *polling)
{
    int64_t success_ns, fail_ns;
    if (!file_exists("/proc/%u/task/%u", pid, polling->tid) ||
        !file_read_number(&success_ns, KVM_FOLDER "/%u-%u/halt_poll_success_ns", polling->tid, polling->fd) ||
        !file_read_number(&fail_ns, KVM_FOLDER "/%u-%u/halt_poll_fail_ns", polling->tid, polling->fd))
        return false;
    polling->poll_ns = (uint64_t)success_ns + (uint64_t)fail_ns;
    return true;
}

/* Most VMMs create the VM in their main thread, which can be told without a system call. */
static bool find_folder(uint32_t pid, bool by_main_thread, struct halt_polling *polling)
{
    AUTO_CLOSEDIR DIR *folder = opendir(KVM_FOLDER);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char *rest;
        polling->tid = (uint32_t)strtoul(entry->d_name, &rest, 10);
        polling->fd = *rest == '-' ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0;
        if (*rest == '-' && (polling->tid == pid) == by_main_thread && read_polling(pid, polling))
            return true;
    }
    return false;
}

int handle_read_halt_polling(struct broker_call *call, struct error *error)
{
    uint32_t pid = call->request.pid;
    struct halt_polling polling = {call->request.tid, call->request.index, 0};
    errno = 0;
    if (polling.tid ? !read_polling(pid, &polling)
                    : !find_folder(pid, true, &polling) && !find_folder(pid, false, &polling))
        return error_errno(error, errno_is_transient(errno) ? errno : ENOENT, "KVM's statistics in debugfs");
    byte_vec_append(&call->reply.data, &polling, sizeof polling);
    return 0;
}
