/* What the owner of a VMM, of any process or of a qemu-guest-agent writes and the collector reads. */
#include "analysis/doctor/checks.h"
#include "attach/guest_reply.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/vmm/cgroup_paths.h"
#include "driver.h"
#include "libvirt/domain_xml.h"
#include "parser/qemu_config.h"
#include "parser/vmm_dialogue.h"
#include "privileged/discover/kvm_events.h"
#include "privileged/discover/vcpu_clues.h"

#define ASSERT_TERMINATED(array) assert(memchr(array, 0, sizeof(array)))

static void check_arguments(const struct vmm_arguments *arguments)
{
    ASSERT_TERMINATED(arguments->program);
    ASSERT_TERMINATED(arguments->own_id);
    ASSERT_TERMINATED(arguments->cpu_option);
    ASSERT_TERMINATED(arguments->socket_path);
    ASSERT_TERMINATED(arguments->control_path);
    ASSERT_TERMINATED(arguments->alias);
    ASSERT_TERMINATED(arguments->name);
    size_t length = strspn(arguments->uuid, "0123456789abcdef-");
    assert((length == 0 || length == 36) && !arguments->uuid[length]);
    /* A lower CID would lead to the hypervisor above this host. */
    assert(arguments->vsock != VM_VSOCK_VHOST || arguments->cid >= 3);
    char name[VM_NAME_SIZE];
    TEXT_CLEAN(name, arguments->name);
    fuzz_assert_inert(name);
}

static void judge_config(struct vm_config config, const char *cpu_option)
{
    struct check_result results[CHECK_COUNT];
    vm_config_mend(&config);
    checks_run(&(struct inspection){.vm = &(struct vm_identity){0},
                                    .config = &config,
                                    .cpu_option = cpu_option,
                                    .host = &(struct host_settings){.is_x86 = true}},
               results);
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        fuzz_assert_inert(results[id].text);
}

static void run_arguments(struct wire_bytes input)
{
    struct vmm_arguments arguments;
    struct vmm_files files;
    vmm_arguments_parse(input.data, input.size, &arguments, &files);
    ASSERT_TERMINATED(files.pid_file);
    for (size_t i = 0; i < VMM_CONFIGS_MAX; i++)
        ASSERT_TERMINATED(files.configs[i]);
    judge_config(arguments.config, arguments.cpu_option);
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
    SEEDS_ADD_TEXT(seeds,
                   "kvm\0-m\0001G\0-hda\0a\0-drive\0if=none,id=d,cache=directsync\0-nic\0user,model=e1000\0"
                   "-device\0lsi,id=s\0-device\0scsi-hd,bus=s.0,drive=d\0-netdev\0tap,id=n,queues=2\0"
                   "-device\0virtio-net,netdev=n,csum=off,mac=52:54:00:00:00:01\0-virtfs\0local\0");
    SEEDS_ADD_TEXT(seeds, "firecracker\0--id\0fn1\0--config-file\0vm.json\0--api-sock\0/run/a\0");
    SEEDS_ADD_TEXT(seeds, "cloud-hypervisor\0--vsock\0cid=3,socket=/run/v\0--platform\0uuid=1\0");
    SEEDS_ADD_TEXT(seeds, "microvm@a\0--api-socket\0path=/run/vc/vm/1f/clh-api.sock\0");
    SEEDS_ADD_TEXT(seeds, "crosvm\0run\0--name\0a\0--vsock\0cid=5,device=/dev/a\0");
    SEEDS_ADD_TEXT(seeds,
                   "qemu\0-name\0a\0-readconfig\0/run/p_a/qemu.conf\0-pidfile\0p\0-qmp\0unix:/q,server\0"
                   "-chardev\0socket,id=m,path=/m,server=on\0-mon\0m,mode=control\0"
                   "-drive\0file=/multipassd/instances/a/b\0-avd\0a\0@b\0");
}

static void run_firecracker_config(struct wire_bytes input)
{
    struct vmm_arguments arguments = {0};
    vmm_arguments_add_firecracker_config(input.data, input.size, &arguments);
    check_arguments(&arguments);
}

static void seed_firecracker_config(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "{\"vsock\": {\"guest_cid\": 3, \"uds_path\": \"./v.sock\"}, \"drives\": []}");
}

static void run_qemu_config(struct wire_bytes input)
{
    struct vmm_arguments arguments = {0};
    qemu_config_parse(input.data, input.size, &arguments);
    check_arguments(&arguments);
}

static void seed_qemu_config(struct seeds *seeds)
{
    seeds_add_files(seeds, "tests/fixtures/vmm/*.conf");
}

/* The first byte chooses the VMM, and the answer comes in two parts. */
static void run_dialogue(struct wire_bytes input)
{
    if (!input.size)
        return;
    struct vmm_arguments arguments = {0};
    byte_vec request = {0};
    struct vmm_dialogue *dialogue = vmm_dialogue_create(VMM_QEMU + input.data[0] % 3, &request);
    size_t first = input.size / 2, second = input.size - 1 - first;
    if (first &&
        vmm_dialogue_feed(dialogue, input.data + 1, first, &request, &arguments) == DIALOGUE_GOES_ON &&
        second)
        vmm_dialogue_feed(dialogue, input.data + 1 + first, second, &request, &arguments);
    check_arguments(&arguments);
    assert(request.count < 4096);
    VEC_FREE(&request);
    vmm_dialogue_destroy(dialogue);
}

static void seed_dialogue(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds,
                   "\0{\"QMP\":{}}\n{\"return\":{}}\n{\"event\":\"STOP\"}\n"
                   "{\"return\":[{\"name\":\"v\",\"type\":\"child<vhost-vsock-pci>\"}]}\n{\"return\":42}\n");
    SEEDS_ADD_TEXT(
        seeds,
        "\1HTTP/1.1 200 \r\nContent-Length: 40\r\n\r\n{\"vsock\":{\"guest_cid\":3,\"uds_path\":\"v\"}}");
    SEEDS_ADD_TEXT(
        seeds,
        "\2HTTP/1.1 200 \r\nContent-Length: 43\r\n\r\n{\"config\":{\"vsock\":{\"cid\":3,\"socket\":\"v\"}}}");
}

static void run_domain(struct wire_bytes input)
{
    struct libvirt_domain domain;
    libvirt_domain_parse(input.data, input.size, &domain, NULL);
    assert(!domain.cid || domain.cid >= 3);
    judge_config(domain.config, "");
    fuzz_assert_inert(domain.name);
    fuzz_assert_inert(domain.openstack_name);
    struct vm_identity vm = {0};
    vm_add_alias(&vm, domain.name);
    vm_add_alias(&vm, domain.openstack_name);
    fuzz_assert_inert(vm.aliases);
}

static void seed_domain(struct seeds *seeds)
{
    seeds_add_files(seeds, "tests/fixtures/vmm/*.xml");
}

static void run_guest_replies(struct wire_bytes input)
{
    json_t *result = guest_reply_result(input.data, input.size);
    guest_reply_missing_command(result, true);
    struct guest_process process;
    struct guest_state state;
    if (guest_reply_process(result, &process, NULL) == 0) {
        fuzz_assert_inert(process.complaint);
        guest_reply_state(process.output, &state, NULL);
    }
    json_decref(result);

    AUTO_FREE char *output = fuzz_text(input);
    guest_reply_state(output, &state, NULL);
    fuzz_assert_inert(state.system);
    fuzz_assert_inert(state.machine);
    fuzz_assert_inert(state.missing_tool);
}

static void seed_guest_replies(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds,
                   "{\"return\":{\"supported_commands\":[{\"name\":\"guest-exec\",\"enabled\":true}]}}");
    SEEDS_ADD_TEXT(seeds,
                   "{\"return\":{\"exited\":true,\"exitcode\":0,\"out-data\":\"cm9vdAo=\",\"err-data\":"
                   "\"YQpiCg==\"}}\n");
    SEEDS_ADD_TEXT(seeds, "system Linux\nmachine x86_64\nroot\nmissing gzip\nown-agent\n");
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
    {run_qemu_config, seed_qemu_config},
    {run_dialogue, seed_dialogue},
    {run_domain, seed_domain},
    {run_guest_replies, seed_guest_replies},
    {run_device_event, seed_device_event},
    {run_proc_files, seed_proc_files},
    {0},
};
