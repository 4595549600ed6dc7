#include "privileged/discover/vm_describe.h"

#include <limits.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/vmm_root.h"
#include "privileged/discover/vsock_namespace.h"
#include <fcntl.h>

#define DIAL_WAIT_NS (200 * NS_PER_MS)

static int parse_proc_file(struct job_work *work, const char *name, enum parse_kind kind, struct error *error)
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/%s", work->pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_errno(error, errno, "%s", path) : parser_run(kind, fd, &work->parsed, error);
}

static int read_command_line(struct job_work *work, struct error *error)
{
    return parse_proc_file(work, "cmdline", PARSE_COMMAND_LINE, error);
}

static int read_maps(struct job_work *work, struct error *error)
{
    return parse_proc_file(work, "maps", PARSE_MAPS, error);
}

static int read_configs(struct job_work *work, struct error *error)
{
    const struct vmm_files files = work->parsed.files;
    for (size_t i = 0; i < VMM_CONFIGS_MAX && files.configs[i][0]; i++) {
        int fd = vmm_root_open(work->pid, files.configs[i], files.pid_file, error);
        if ((fd < 0 || parser_run(PARSE_CONFIG, fd, &work->parsed, error) < 0) &&
            errno_is_transient(error->code))
            return -1;
    }
    return 0;
}

/*
 * Leaves the job in `*stuck` if it is not done in time. Fails, with errno set, only for a shortage: a VM that
 * is described from nothing would keep its wrong name.
 */
static int read_step(job_fn *step, pid_t pid, struct parsed *parsed, struct job **stuck,
                     struct patience *patience)
{
    *stuck = job_start(step, pid, parsed);
    const struct job_work *work = job_wait_patiently(*stuck, patience);
    if (!work)
        return 0;
    *parsed = work->parsed;
    int code = work->result < 0 ? work->error.code : 0;
    job_release(stuck);
    errno = code;
    return errno_is_transient(code) ? -1 : 0;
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
    process->identity.platform = vm_platform_of(arguments->manager, arguments->kind == VMM_QEMU);
    process->identity.pid = (uint32_t)pid;
    process->start_ticks = stat->start_ticks;
    TEXT_COPY(process->identity.uuid, arguments->uuid);
    TEXT_CLEAN(process->identity.exe, executable);
    TEXT_COPY(process->vmm, vmm_kind_name(arguments->kind));
    TEXT_CLEAN(process->own_id, arguments->own_id);
    TEXT_CLEAN(process->cpu_option, arguments->cpu_option);
    process->disk_limits = arguments->disk_limits;
    process->config = arguments->config;
}

static bool is_named_like_qemu(const char *name)
{
    return text_after(name, "qemu") || text_equal(name, "kvm");
}

/* A wrapper such as sudo or timeout has QEMU's arguments too, so here the program's name must agree. */
static bool looks_like_vm(const struct vmm_arguments *arguments)
{
    return arguments->asks_for_kvm && is_named_like_qemu(arguments->program);
}

bool found_vm_is_readable_again(const struct found_vm *vm)
{
    return vm->describing && job_wait(vm->describing, 0);
}

struct found_vm *found_vm_create(pid_t pid, const struct proc_stat *stat, bool proven,
                                 struct patience *patience)
{
    struct parsed parsed = {0};
    struct job *stuck = NULL;
    errno = 0;
    if ((!proven && !is_named_like_qemu(stat->comm)) ||
        read_step(read_command_line, pid, &parsed, &stuck, patience) < 0 ||
        (proven && parsed.files.configs[0][0] && read_step(read_configs, pid, &parsed, &stuck, patience) < 0))
        return NULL;
    const struct vmm_arguments arguments = parsed.arguments;
    int directory = proven ? vm_descriptors_open(pid) : -1;
    if (proven ? directory < 0 && errno_is_transient(errno) : !looks_like_vm(&arguments)) {
        int code = proven ? errno : 0;
        job_release(&stuck);
        errno = code;
        return NULL;
    }
    struct found_vm *vm = NEW(struct found_vm);
    vm->describing = stuck;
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
    job_release(&vm->query.job);
    job_release(&vm->describing);
    job_release(&vm->counting_vcpus);
    job_release(&vm->dialling);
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
    vm->query = (struct vmm_query){.is_wanted = fd >= 0 && !vm->arguments.cid && can_ask_for_cid(vm),
                                   .job = vm->query.job,
                                   .is_outdated = true};
}

/* QEMU keeps the descriptor of a vCPU that was unplugged, but not its mapping. */
static void count_unplugged_vcpus(struct found_vm *vm, uint32_t descriptors, struct patience *patience)
{
    if (vm->arguments.kind != VMM_QEMU || descriptors < 2 ||
        (vm->counting_vcpus && !job_wait(vm->counting_vcpus, 0)))
        return;
    job_release(&vm->counting_vcpus);
    struct parsed parsed = {0};
    read_step(read_maps, (pid_t)vm->process.identity.pid, &parsed, &vm->counting_vcpus, patience);
    if (parsed.mapped_vcpus)
        vm->process.unplugged_vcpus = (uint32_t)quantity_rise(parsed.mapped_vcpus, descriptors);
}

bool found_vm_take_descriptors(struct found_vm *vm, const struct vm_descriptors *descriptors,
                               struct patience *patience)
{
    count_unplugged_vcpus(vm, (uint32_t)descriptors->vcpus.count, patience);
    uint32_t vcpus = (uint32_t)quantity_rise(vm->process.unplugged_vcpus, descriptors->vcpus.count);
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
    const struct disk_limits *limits = domain ? &domain->disk_limits : &vm->arguments.disk_limits;
    const struct vm_config *config =
        domain && domain->config.is_known ? &domain->config : &vm->arguments.config;
    domain = domain ? domain : &none;
    size_t aliases_length = strlen(process->identity.aliases);
    vm_add_alias(&process->identity, domain->openstack_name);
    bool changed = process->manager != manager || vm->libvirt_cid != domain->cid ||
                   process->identity.state != state || process->identity.aliases[aliases_length];
    changed |= memcmp(&process->disk_limits, limits, sizeof *limits) != 0;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): both began as zeroes, and are copied as bytes */
    changed |= memcmp(&process->config, config, sizeof *config) != 0;
    memcpy(&process->config, config, sizeof *config);
    process->disk_limits = *limits;
    process->manager = manager;
    process->identity.platform = vm_platform_of(manager, vm->arguments.kind == VMM_QEMU);
    process->identity.state = state;
    vm->libvirt_cid = domain->cid;
    vm->query.is_wanted &= manager != VM_MANAGER_LIBVIRT;
    return changed;
}

static int connect_hybrid(struct job_work *work, struct error *error)
{
    work->fd = vmm_root_connect(work->pid, work->parsed.arguments.socket_path, error);
    return work->fd < 0 ? -1 : 0;
}

int found_vm_dial_hybrid(struct found_vm *vm, struct error *error)
{
    bool was_stuck = vm->dialling;
    if (!was_stuck)
        vm->dialling = job_start(connect_hybrid, (pid_t)vm->process.identity.pid,
                                 &(struct parsed){.arguments = vm->arguments});
    struct job_work *work = job_wait(vm->dialling, was_stuck ? 0 : DIAL_WAIT_NS);
    if (!work)
        return error_set(error, "the file system of the VMM's socket does not answer");
    int fd = scope_take_fd(&work->fd);
    *error = work->error;
    job_release(&vm->dialling);
    return fd;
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
