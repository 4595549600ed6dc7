/* What the owner of a VMM, or of any process, writes and the collector reads. */
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/vmm/cgroup_paths.h"
#include "driver.h"
#include "privileged/discover/kvm_events.h"
#include "privileged/discover/vmm_arguments.h"
#include "privileged/vcpu_clues.h"

#define ASSERT_TERMINATED(array) assert(memchr(array, 0, sizeof(array)))

static void check_arguments(const struct vmm_arguments *arguments)
{
    ASSERT_TERMINATED(arguments->program);
    ASSERT_TERMINATED(arguments->own_id);
    ASSERT_TERMINATED(arguments->cpu_option);
    ASSERT_TERMINATED(arguments->socket_path);
    ASSERT_TERMINATED(arguments->config_path);
    ASSERT_TERMINATED(arguments->name);
    size_t length = strspn(arguments->uuid, "0123456789abcdef-");
    assert((length == 0 || length == 36) && !arguments->uuid[length]);
    /* A lower CID would lead to the hypervisor above this host. */
    assert(arguments->vsock != VM_VSOCK_VHOST || arguments->cid >= 3);
    char name[VM_NAME_SIZE];
    TEXT_CLEAN(name, arguments->name);
    fuzz_assert_inert(name);
}

static void run_arguments(struct wire_bytes input)
{
    struct vmm_arguments arguments;
    vmm_arguments_parse(input.data, input.size, &arguments);
    check_arguments(&arguments);
}

static void seed_arguments(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "/usr/bin/qemu-system-x86_64\0-name\0guest=a,,b,debug-threads=on\0-accel\0kvm\0"
                          "-cpu\0host,pmu=off\0-uuid\0007d1f3a52-9c0e-4b6a-8f21-5e4d3c2b1a09\0-smp\0002\0"
                          "-device\0{\"driver\":\"vhost-vsock-pci\",\"guest-cid\":42}\0");
    SEEDS_ADD_TEXT(seeds, "kvm\0-id\000101\0--name\0web\0-machine\0q35,accel=kvm:tcg\0-enable-kvm\0"
                          "-device\0vhost-vsock-pci,guest-cid=0x2a\0-global\0vhost-vsock-device.guest-cid=7\0"
                          "-readconfig\0a\0-append\0-name\0");
    SEEDS_ADD_TEXT(seeds, "firecracker\0--id\0fn1\0--config-file\0vm.json\0--api-sock\0/run/a\0");
    SEEDS_ADD_TEXT(seeds, "cloud-hypervisor\0--vsock\0cid=3,socket=/run/v\0--platform\0uuid=1\0");
}

static void run_firecracker_config(struct wire_bytes input)
{
    static const char command[] = "firecracker\0--config-file\0vm.json";
    struct vmm_arguments arguments;
    vmm_arguments_parse(command, sizeof command, &arguments);
    vmm_arguments_add_firecracker_config(input.data, input.size, &arguments);
    check_arguments(&arguments);
}

static void seed_firecracker_config(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "{\"vsock\": {\"guest_cid\": 3, \"uds_path\": \"./v.sock\"}, \"drives\": []}");
}

static void run_device_event(struct wire_bytes input)
{
    pid_t thread = kvm_events_parse((const char *)input.data, input.size);
    assert(thread >= 0);
}

static void seed_device_event(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "change@/devices/virtual/misc/kvm\0ACTION=change\0EVENT=create\0PID=812\0");
}

static void run_proc_files(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct proc_stat stat;
    if (proc_parse_stat(text, &stat))
        ASSERT_TERMINATED(stat.comm);
    uint32_t vcpu;
    if (vcpu_clue_from_name(text, &vcpu))
        assert(vcpu != VCPU_UNNUMBERED);
    assert(vcpu_clue_from_syscall(text) >= -1);
    vcpu_clue_from_stat(text);
    vcpu_clue_is_kernel_worker(text, text + input.size / 2);
    struct cgroup_mount mount;
    char directory[CGROUP_PATH_SIZE];
    cgroup_mount_parse(text, &mount);
    if (cgroup_directory_parse(&mount, text, directory))
        assert(text_after(directory, mount.directory));
}

static void seed_proc_files(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds,
                   "812 (CPU 0) (x) S 1 812 812 0 -1 4194560 9 0 0 0 70 30 0 0 20 0 4 0 5150 1000 10\n");
    SEEDS_ADD_TEXT(seeds, "CPU 12/KVM");
    SEEDS_ADD_TEXT(seeds, "16 0xe 0xae80 0x0 0x0 0x0 0x0 0x7f00 0x7f10\n");
    SEEDS_ADD_TEXT(seeds, "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n0::/machine/a\n");
    SEEDS_ADD_TEXT(seeds, "31 1 0:27 /a /my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct\n4:cpu,cpuacct:/a/b\n");
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_arguments, seed_arguments},
    {run_firecracker_config, seed_firecracker_config},
    {run_device_event, seed_device_event},
    {run_proc_files, seed_proc_files},
    {0},
};
