#include "cmd/emulated_vms.h"

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "parser/vmm_arguments.h"

#if defined(__x86_64__)
#define OWN_QEMU "qemu-system-x86_64"
#else
#define OWN_QEMU "qemu-system-aarch64"
#endif

enum {
    COMMAND_LINE_MAX = 1 << 20
};

static void add_if_emulating(vm_process_vec *found, pid_t pid, const byte_vec *line)
{
    struct vmm_arguments arguments;
    struct vmm_files files;
    vmm_arguments_parse(line->items, line->count, &arguments, &files);
    bool is_own = text_equal(arguments.program, OWN_QEMU) || text_equal(arguments.program, "qemu-kvm") ||
                  text_equal(arguments.program, "kvm");
    /* libvirt starts one without a machine, to learn what it can do. */
    if (!is_own || memmem(line->items, line->count, "none,accel=", strlen("none,accel=")))
        return;
    struct vm_process *vm = VEC_ADD(found);
    TEXT_CLEAN(vm->identity.name, arguments.name[0] ? arguments.name : arguments.program);
    TEXT_FORMAT(vm->identity.id, "pid-%d", pid);
    TEXT_COPY(vm->identity.uuid, arguments.uuid);
    vm_add_alias(&vm->identity, arguments.alias);
    vm->identity.pid = (uint32_t)pid;
    vm->identity.platform = vm_platform_of(arguments.manager, true);
    vm->config = arguments.config;
    vm_config_mend(&vm->config);
}

void emulated_vms_find(vm_process_vec *found, const vm_process_vec *with_kvm)
{
    int_vec pids = {0};
    byte_vec line = {0};
    file_list_numbers(&pids, "/proc");
    VEC_EACH(pid, &pids) {
        struct proc_stat stat;
        if (!vm_process_find(with_kvm, (uint32_t)*pid) && proc_read_stat(*pid, &stat) &&
            (text_after(stat.comm, "qemu-") || text_equal(stat.comm, "kvm")) &&
            file_read_all(&line, COMMAND_LINE_MAX, "/proc/%d/cmdline", *pid) == 0)
            add_if_emulating(found, *pid, &line);
    }
    VEC_FREE(&pids);
    VEC_FREE(&line);
}
