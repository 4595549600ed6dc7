#include "privileged/discover/vm_describe.h"

#include <limits.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "privileged/discover/vm_descriptors.h"
#include "privileged/discover/vmm_root.h"
#include "base/backoff.h"

enum {
    COMMAND_LINE_MAX = 1 << 20,
    CONFIG_MAX = 1 << 18,
};

/* Fails, with errno set, only for a shortage: a VM that is described from nothing would keep its wrong name. */
static int read_arguments(pid_t pid, bool proven, struct vmm_arguments *arguments)
{
    byte_vec bytes = {0};
    struct error error = {0};
    /* Of one that is too long, the start is still there. */
    if (file_read_all(&bytes, COMMAND_LINE_MAX, "/proc/%d/cmdline", pid) < 0)
        error.code = errno;
    vmm_arguments_parse(bytes.items, bytes.count, arguments);
    if (proven && arguments->config_path[0] &&
        vmm_root_read(pid, arguments->config_path, CONFIG_MAX, &bytes, &error) == 0)
        vmm_arguments_add_firecracker_config(bytes.items, bytes.count, arguments);
    VEC_FREE(&bytes);
    errno = error.code;
    return errno_is_transient(errno) ? -1 : 0;
}

static void read_executable(pid_t pid, char path[PATH_MAX])
{
    static const char deleted[] = " (deleted)"; /* as after an upgrade */
    char name[32];
    TEXT_FORMAT(name, "/proc/%d/exe", pid);
    ssize_t length = readlink(name, path, PATH_MAX - 1);
    path[MAX(length, 0)] = '\0';
    if (text_ends_with(path, deleted))
        path[strlen(path) - strlen(deleted)] = '\0';
}

static void describe(pid_t pid, const struct proc_stat *stat, const struct vmm_arguments *arguments,
                     struct vm_process *process)
{
    char executable[PATH_MAX];
    read_executable(pid, executable);
    const char *slash = strrchr(executable, '/');
    const char *names[] = {arguments->name, slash ? slash + 1 : "", arguments->program, stat->comm, "vm"};
    for (size_t i = 0; i < ARRAY_COUNT(names) && !process->identity.name[0]; i++)
        TEXT_CLEAN(process->identity.name, names[i]);

    process->identity.pid = (uint32_t)pid;
    process->start_ticks = stat->start_ticks;
    TEXT_COPY(process->identity.uuid, arguments->uuid);
    TEXT_CLEAN(process->identity.exe, executable);
    TEXT_COPY(process->vmm, vmm_kind_name(arguments->kind));
    TEXT_CLEAN(process->own_id, arguments->own_id);
    TEXT_CLEAN(process->cpu_option, arguments->cpu_option);
}

/* A wrapper such as sudo or timeout has QEMU's arguments too, so here the program's name must agree. */
static bool looks_like_vm(const struct vmm_arguments *arguments)
{
    return arguments->asks_for_kvm &&
           (text_after(arguments->program, "qemu") || text_equal(arguments->program, "kvm"));
}

struct found_vm *found_vm_create(pid_t pid, const struct proc_stat *stat, bool proven)
{
    struct vmm_arguments arguments;
    if (read_arguments(pid, proven, &arguments) < 0 || (!proven && !looks_like_vm(&arguments)))
        return NULL;
    int directory = proven ? vm_descriptors_open(pid) : -1;
    if (proven && directory < 0 && errno_is_transient(errno))
        return NULL;

    struct found_vm *vm = NEW(struct found_vm);
    vm->arguments = arguments;
    vm->proven = proven;
    vm->directory = directory;
    vm->vm_fd = vm->vhost_vsock_fd = -1;
    describe(pid, stat, &arguments, &vm->process);
    return vm;
}

void found_vm_destroy(struct found_vm *vm)
{
    if (vm && vm->directory >= 0)
        close(vm->directory);
    free(vm);
}
