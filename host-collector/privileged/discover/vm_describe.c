#include "privileged/discover/vm_describe.h"

#include <limits.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/qemu_config.h"
#include "privileged/discover/vmm_query.h"
#include "privileged/discover/vmm_root.h"
#include "privileged/discover/vmm_user.h"
#include "privileged/discover/vsock_namespace.h"

enum {
    COMMAND_LINE_MAX = 1 << 20,
    CONFIG_MAX = 1 << 18,
};

/* Fails, with errno set, only for a shortage: a VM that is described from nothing would keep its wrong name.
 */
static int read_arguments(pid_t pid, bool proven, struct vmm_arguments *arguments)
{
    byte_vec bytes = {0};
    struct error error = {0};
    /* Of one that is too long, the start is still there. */
    if (file_read_all(&bytes, COMMAND_LINE_MAX, "/proc/%d/cmdline", pid) < 0)
        error.code = errno;
    struct vmm_files files;
    vmm_arguments_parse(bytes.items, bytes.count, arguments, &files);
    for (size_t i = 0;
         proven && i < VMM_CONFIGS_MAX && files.configs[i][0] && !errno_is_transient(error.code); i++) {
        if (vmm_root_read(pid, files.configs[i], files.pid_file, CONFIG_MAX, &bytes, &error) < 0)
            continue;
        if (arguments->kind == VMM_QEMU)
            qemu_config_parse(bytes.items, bytes.count, arguments);
        else
            vmm_arguments_add_firecracker_config(bytes.items, bytes.count, arguments);
    }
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

    process->identity.has_aliases = true;
    vm_add_alias(&process->identity, arguments->alias);
    if (arguments->name_replaces_executable)
        vm_add_alias(&process->identity, slash ? slash + 1 : arguments->program);

    process->manager = arguments->manager;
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
    vm->vm_fd = vm->vhost_vsock_fd = vm->vsock_holder = -1;
    vm->threads = stat->threads;
    vm->query.is_wanted = proven && arguments.kind != VMM_QEMU && arguments.vsock == VM_VSOCK_HIDDEN &&
                          arguments.control_path[0];
    describe(pid, stat, &arguments, &vm->process);
    return vm;
}

void found_vm_destroy(struct found_vm *vm)
{
    if (!vm)
        return;
    scope_close(&vm->directory);
    scope_close(&vm->vsock_holder);
    vmm_query_cancel(&vm->query);
    pause_watch_deinit(&vm->pause);
    free(vm);
}

bool found_vm_holds_vhost_vsock(const struct found_vm *vm)
{
    return vm->vhost_vsock_fd >= 0 && vm_descriptor_is_vm(vm->directory, vm->vm_fd) &&
           vm_descriptor_is_vhost_vsock(vm->vsock_holder >= 0 ? vm->vsock_holder : vm->directory,
                                        vm->vhost_vsock_fd);
}

/* crosvm runs each device in a child process. Returns the device's descriptor there, or -1. */
static int find_vsock_holder(struct found_vm *vm)
{
    if (vm->vsock_holder >= 0 && found_vm_holds_vhost_vsock(vm))
        return vm->vhost_vsock_fd;
    scope_close(&vm->vsock_holder);
    vm->vsock_holder = -1;
    char children[1024], *next = children;
    file_read(children, sizeof children, "/proc/%u/task/%u/children", vm->process.identity.pid,
              vm->process.identity.pid);
    for (pid_t child; (child = (pid_t)strtol(next, &next, 10)) > 0;) {
        struct vm_descriptors descriptors;
        int fd = vm_descriptors_read(child, 0, &descriptors) == 0 ? descriptors.vhost_vsock_fd : -1;
        vm_descriptors_deinit(&descriptors);
        if (fd >= 0 && (vm->vsock_holder = vm_descriptors_open(child)) >= 0)
            return fd;
    }
    return -1;
}

static bool can_ask_for_cid(const struct found_vm *vm)
{
    return vm->arguments.control_path[0] || vm->arguments.manager == VM_MANAGER_OTHER_LIBVIRT;
}

void found_vm_doubt_cid(struct found_vm *vm)
{
    vm->query.is_wanted |= vm->vhost_vsock_fd >= 0 && can_ask_for_cid(vm);
}

/* Only QEMU can plug such a device in and out. What was known of one that has gone must not pass to the next.
 */
static void follow_qemu_device(struct found_vm *vm, int fd)
{
    if (vm->vhost_vsock_fd >= 0) {
        vm->arguments.vsock = VM_VSOCK_NONE;
        vm->arguments.cid = 0;
    }
    vmm_query_cancel(&vm->query);
    vm->query = (struct vmm_query){.is_wanted = fd >= 0 && !vm->arguments.cid && can_ask_for_cid(vm)};
}

bool found_vm_take_descriptors(struct found_vm *vm, const struct vm_descriptors *descriptors)
{
    uint32_t vcpus =
        (uint32_t)(vm->arguments.kind == VMM_QEMU
                       ? vm_descriptors_plugged_vcpus((pid_t)vm->process.identity.pid, descriptors)
                       : descriptors->vcpus.count);
    bool changed = vm->process.identity.vcpus != vcpus;
    if (changed)
        pause_watch_deinit(&vm->pause);
    vm->process.identity.vcpus = vcpus;
    vm->vm_fd = descriptors->vm_fd;

    int fd = descriptors->vhost_vsock_fd;
    if (vm->arguments.kind == VMM_CROSVM && vm->arguments.vsock == VM_VSOCK_VHOST &&
        (fd < 0 || vm->vsock_holder >= 0))
        fd = find_vsock_holder(vm);
    if (fd == vm->vhost_vsock_fd)
        return changed;
    if (vm->arguments.kind == VMM_QEMU)
        follow_qemu_device(vm, fd);
    vm->vhost_vsock_fd = fd;
    vm->vsock_namespace = fd < 0 ? 0 : vsock_namespace_of((pid_t)vm->process.identity.pid);
    return true;
}

bool found_vm_take_domain(struct found_vm *vm, const struct libvirt_domain *domain)
{
    static const struct libvirt_domain none;
    struct vm_process *process = &vm->process;
    enum vm_manager manager = domain ? VM_MANAGER_LIBVIRT : vm->arguments.manager;
    enum vm_state state = domain ? domain->state : process->identity.state;
    domain = domain ? domain : &none;
    size_t aliases_length = strlen(process->identity.aliases);
    vm_add_alias(&process->identity, domain->openstack_name);
    bool changed = process->manager != manager || vm->libvirt_cid != domain->cid ||
                   process->identity.state != state || process->identity.aliases[aliases_length];
    process->manager = manager;
    process->identity.state = state;
    vm->libvirt_cid = domain->cid;
    vm->query.is_wanted &= manager != VM_MANAGER_LIBVIRT;
    return changed;
}

bool found_vm_read_session_status(struct found_vm *vm)
{
    pid_t pid = (pid_t)vm->process.identity.pid;
    struct vmm_user user;
    vmm_user_read(pid, &user);
    char path[VMM_PATH_SIZE];
    TEXT_FORMAT(path, "/run/user/%u/libvirt/qemu/run/%s.xml", user.real, vm->arguments.name);
    vmm_user_deinit(&user);

    byte_vec bytes = {0};
    struct libvirt_domain domain;
    bool has_cid = vmm_root_read(pid, path, "", CONFIG_MAX, &bytes, NULL) == 0 &&
                   libvirt_domain_parse(bytes.items, bytes.count, &domain, NULL) == 0 &&
                   domain.pid == vm->process.identity.pid &&
                   vmm_arguments_set_vhost_cid(&vm->arguments, domain.cid);
    VEC_FREE(&bytes);
    return has_cid;
}

bool found_vm_watch_state(struct found_vm *vm, bool *changed)
{
    if (!vm->proven || vm->process.manager == VM_MANAGER_LIBVIRT)
        return false;
    bool is_alive = pause_watch_update(&vm->pause, &vm->process);
    *changed |= vm->process.identity.state != vm->pause.state;
    vm->process.identity.state = vm->pause.state;
    return is_alive;
}

void found_vm_watch_threads(struct found_vm *vm)
{
    struct proc_stat stat;
    if (vm->arguments.kind != VMM_CLOUD_HYPERVISOR || vm->arguments.vsock != VM_VSOCK_NONE ||
        !vm->arguments.control_path[0] || !proc_read_stat((pid_t)vm->process.identity.pid, &stat))
        return;
    vm->query.is_wanted |= stat.threads > vm->threads;
    vm->threads = stat.threads;
}
