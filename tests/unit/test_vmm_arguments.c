#include "base/file.h"
#include "base/text.h"
#include "parser/qemu_options.h"
#include "privileged/discover/kvm_events.h"
#include "privileged/discover/vm_names.h"
#include "support/random.h"
#include "support/unit.h"

static struct vmm_files files; /* of the last command line */

static struct vmm_arguments parse_split(const void *text, size_t size, char separator)
{
    char *bytes = memory_copy(text, size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = bytes[i] == separator ? '\0' : bytes[i];
    struct vmm_arguments arguments;
    vmm_arguments_parse(bytes, size, &arguments, &files);
    free(bytes);
    return arguments;
}

/* The arguments are parted by spaces. */
static struct vmm_arguments parse(const char *line)
{
    return parse_split(line, strlen(line) + 1, ' ');
}

static struct vmm_arguments parse_fixture(const char *name)
{
    byte_vec text = {0};
    assert_int_equal(file_read_all(&text, 1 << 16, FIXTURES "/vmm/%s", name), 0);
    struct vmm_arguments arguments = parse_split(text.items, text.count, '\n');
    VEC_FREE(&text);
    return arguments;
}

static void libvirt_is_understood(void **state)
{
    (void)state;
    struct vmm_arguments vm = parse_fixture("libvirt.args");
    assert_int_equal(vm.kind, VMM_QEMU);
    assert_string_equal(vm.name, "db,primary");
    assert_string_equal(vm.uuid, "6b1e4c52-0f3a-4d89-a7c1-93e25d0b7f44");
    assert_string_equal(vm.cpu_option, "host,migratable=on,pmu=off");
    assert_int_equal(vm.vsock, VM_VSOCK_VHOST);
    assert_int_equal(vm.cid, 4000000000U);
    assert_true(vm.asks_for_kvm);
}

static void proxmox_is_understood(void **state)
{
    (void)state;
    struct vmm_arguments vm = parse_fixture("proxmox.args");
    assert_string_equal(vm.name, "mail");
    assert_string_equal(vm.own_id, "104");
    assert_string_equal(vm.uuid, "0c9d7e21-55ab-4f06-8e3d-b41a6f2c9d80");
    assert_int_equal(vm.cid, 104);
    assert_string_equal(vm.alias, "104");
    assert_string_equal(vm.control_path, "/var/run/qemu-server/104.qmp");
}

static void kubevirt_is_understood(void **state)
{
    (void)state;
    assert_string_equal(
        parse("qemu-kvm -name guest=shop_db-0 -chardev socket,id=s,path=/var/run/kubevirt-private/"
              "7/virt-serial0,server=on")
            .alias,
        "shop/db-0");
    assert_string_equal(parse("qemu-kvm -name guest=shop_db-0").alias, "");
}

static void qemu_names(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"qemu -name a", "a"},
        {"qemu --name a,process=b", "a"},
        {"qemu -name process=b,guest=a", "a"},
        {"qemu -name a,,b=c", "a,b=c"},
        {"qemu -name a,,,debug-threads=on", "a,"},
        {"qemu -name debug-threads=on", ""},
        {"qemu -name a -name debug-threads=on", "a"},
        {"qemu -name a -name b", "b"},
        {"qemu -name -cpu", "-cpu"},
        {"qemu -append -name disk.img", ""},
        {"qemu -S disk.img -option-of-tomorrow -name a", "a"},
        {"qemu -name", ""},
        {"/opt/product/engine -machine q35,accel=kvm -name a", "a"},
        {"/opt/product/engine -name a", ""},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct vmm_arguments vm = parse(cases[i][0]);
        assert_string_equal(vm.name, cases[i][1]);
    }
}

static void qemu_cids(void **state)
{
    (void)state;
    static const struct {
        const char *device;
        enum vm_vsock vsock;
        uint32_t cid;
    } cases[] = {
        {"vhost-vsock-device,guest-cid=42", VM_VSOCK_VHOST, 42},
        {"guest-cid=0x2a,driver=vhost-vsock-pci-non-transitional", VM_VSOCK_VHOST, 42},
        {"vhost-vsock-ccw,guest-cid=010", VM_VSOCK_VHOST, 8},
        {"vhost-vsock-pci,guest-cid=5,guest-cid=6", VM_VSOCK_VHOST, 6},
        {"vhost-vsock-pci,guest-cid=5,id=x,,guest-cid=6", VM_VSOCK_VHOST, 5},
        {"{'driver':'vhost-vsock-pci','id':'it\\'s\"','guest-cid':7}", VM_VSOCK_VHOST, 7},
        {"vhost-vsock-pci,guest-cid=2", VM_VSOCK_HIDDEN, 0},
        {"vhost-vsock-pci,guest-cid=4294967295", VM_VSOCK_HIDDEN, 0},
        {"vhost-vsock-pci,guest-cid=4294967338", VM_VSOCK_HIDDEN, 0},
        {"{\"driver\":\"vhost-vsock-pci\",\"guest-cid\":-5}", VM_VSOCK_HIDDEN, 0},
        {"vhost-user-vsock-pci,chardev=c", VM_VSOCK_HIDDEN, 0},
        {"virtio-blk,serial=vhost-vsock-pci,guest-cid=9", VM_VSOCK_NONE, 0},
        {"{\"driver\":", VM_VSOCK_NONE, 0},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char line[256];
        TEXT_FORMAT(line, "qemu -device %s", cases[i].device);
        struct vmm_arguments vm = parse(line);
        assert_int_equal(vm.vsock, cases[i].vsock);
        assert_int_equal(vm.cid, cases[i].cid);
    }
}

static void only_kvm_is_asked_for(void **state)
{
    (void)state;
    assert_true(parse("qemu -enable-kvm").asks_for_kvm);
    assert_true(parse("qemu -M virt,accel=kvm:tcg").asks_for_kvm);
    assert_true(parse("qemu -accel accel=kvm,kernel-irqchip=on").asks_for_kvm);
    assert_false(parse("qemu -accel tcg -name kvm").asks_for_kvm);
}

static void a_long_cpu_option_keeps_what_matters(void **state)
{
    (void)state;
    char line[2048] = "qemu -cpu Skylake-Server";
    for (int i = 0; i < 100; i++)
        TEXT_APPEND(line, ",feature%d=on", i);
    TEXT_APPEND(line, ",pmu=off");
    struct vmm_arguments vm = parse(line);
    assert_string_equal(vm.cpu_option, "Skylake-Server,pmu=off");
}

static void disk_limits_are_found_however_they_are_spelled(void **state)
{
    (void)state;
    const struct disk_limits expected = {{{LIMIT_IOPS, 50}, {LIMIT_WRITE_BPS, 1000}, {LIMIT_READ_IOPS, 7}}};
    struct vmm_arguments vm =
        parse("kvm -drive file=a,throttling.iops-total=50,throttling.iops-total-max=900 "
              "-drive file=iops=9,iops=50,bps_wr=1000,bps=0 "
              "-object throttle-group,id=slow,x-iops-read=7");
    assert_memory_equal(&vm.disk_limits, &expected, sizeof expected);
}

static void a_bad_uuid_is_none(void **state)
{
    (void)state;
    assert_int_equal(parse("qemu -uuid 00000000-0000-0000-0000-000000000000").uuid[0], 0);
    assert_int_equal(parse("qemu -uuid 6b1e4c52-0f3a-4d89-a7c1-93e25d0b7f4g").uuid[0], 0);
    assert_int_equal(parse("qemu -uuid 6b1e4c52").uuid[0], 0);
}

static void firecracker_is_understood(void **state)
{
    (void)state;
    struct vmm_arguments vm = parse("/fc --id job-7 --start-time-us 5 --config-file vm.json");
    assert_int_equal(vm.kind, VMM_FIRECRACKER);
    assert_string_equal(vm.own_id, "job-7");
    assert_string_equal(files.configs[0], "vm.json");
    assert_int_equal(vm.vsock, VM_VSOCK_HIDDEN);

    struct vmm_arguments without = vm;
    vmm_arguments_add_firecracker_config("{", 1, &without);
    assert_int_equal(without.vsock, VM_VSOCK_HIDDEN);
    vmm_arguments_add_firecracker_config("{\"vsock\":null}", 14, &without);
    assert_int_equal(without.vsock, VM_VSOCK_NONE);

    byte_vec config = {0};
    assert_int_equal(file_read_all(&config, 1 << 16, FIXTURES "/vmm/firecracker.json"), 0);
    vmm_arguments_add_firecracker_config(config.items, config.count, &vm);
    VEC_FREE(&config);
    assert_int_equal(vm.vsock, VM_VSOCK_HYBRID);
    assert_string_equal(vm.socket_path, "run/v.sock");
    assert_int_equal(parse("firecracker --id anonymous-instance").own_id[0], 0);
}

static void cloud_hypervisor_is_understood(void **state)
{
    (void)state;
    struct vmm_arguments vm = parse("vmm --cpus boot=2 --vsock=cid=9,socket=\"/run/a,b\",iommu=off "
                                    "--platform uuid=0c9d7e21-55ab-4f06-8e3d-b41a6f2c9d80");
    assert_int_equal(vm.kind, VMM_CLOUD_HYPERVISOR);
    assert_int_equal(vm.vsock, VM_VSOCK_HYBRID);
    assert_int_equal(vm.cid, 9);
    assert_string_equal(vm.socket_path, "/run/a,b");
    assert_string_equal(vm.uuid, "0c9d7e21-55ab-4f06-8e3d-b41a6f2c9d80");
    assert_int_equal(parse("cloud-hypervisor --api-socket /run/api").vsock, VM_VSOCK_HIDDEN);
    assert_int_equal(parse("cloud-hypervisor --kernel k").vsock, VM_VSOCK_NONE);
}

static void platforms_give_names(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"qemu -readconfig /run/incus/shop_web/qemu.conf -name web", "web", "shop/web"},
        {"qemu -name web -readconfig /var/snap/lxd/common/lxd/logs/web/qemu.conf", "web", "default/web"},
        {"qemu -name web -readconfig /etc/shop_db/qemu.conf", "web", ""},
        {"qemu -name a -drive file=/multipassd/vault/instances/dev/disk.img", "a", ""},
        {"qemu -drive if=none,file=/multipassd/vault/instances/dev/disk.img", "dev", ""},
        {"qemu -drive file=/var/lib/nova/instances/6b1e/disk", "", ""},
        {"qemu-system-x86_64 -no-window @Pixel_8", "Pixel_8", ""},
        {"qemu -name sandbox-1", "sandbox-1", ""},
        {"cloud-hypervisor --api-socket /run/kata/1f/ch-api.sock", "1f", "sandbox-1f"},
        {"cloud-hypervisor --api-socket /run/api.sock", "", ""},
        {"microvm@dns run -m 512 kernel", "dns", ""},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct vmm_arguments vm = parse(cases[i][0]);
        assert_string_equal(vm.name, cases[i][1]);
        assert_string_equal(vm.alias, cases[i][2]);
    }
}

static void only_a_declared_control_socket_is_taken(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"qemu -qmp unix:/q,server,nowait", "/q"},
        {"qemu -qmp unix:/q", ""},
        {"qemu -qmp tcp:localhost:4444,server=on", ""},
        {"qemu -monitor unix:/human,server=on", ""},
        {"qemu -chardev socket,id=a,path=/a,server=on -object monitor-qmp,id=m,chardev=a", "/a"},
        {"qemu -object {\"qom-type\":\"monitor-qmp\",\"chardev\":\"a\"} -chardev "
         "socket,id=a,path=/a,server=on",
         "/a"},
        {"qemu -chardev socket,id=a,path=/human,server=on -object monitor-hmp,id=m,chardev=a", ""},
        {"qemu -chardev socket,id=charmonitor,path=/m,server=on -object monitor-qmp,chardev=charmonitor", ""},
        {"qemu -chardev socket,id=a,path=/serial,server=on -serial chardev:a", ""},
        {"qemu -chardev socket,id=a,path=/human,server=on -mon a,mode=readline", ""},
        {"qemu -mon b,mode=control -chardev socket,id=a,path=/a,server=on -chardev "
         "socket,id=b,path=/b,server=on",
         "/b"},
        {"qemu -chardev socket,id=charmonitor,path=/m,server=on -mon chardev=charmonitor,mode=control", ""},
        {"firecracker", "/run/firecracker.socket"},
        {"firecracker --no-api --config-file a", ""},
        {"cloud-hypervisor --api-socket fd=3 --serial socket=/console", ""},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct vmm_arguments vm = parse(cases[i][0]);
        assert_string_equal(vm.control_path, cases[i][1]);
    }
}

static void crosvm_and_kvmtool_have_cids(void **state)
{
    (void)state;
    assert_int_equal(parse("crosvm run --vsock 5").cid, 5);
    assert_int_equal(parse("crosvm run --vsock device=/dev/a,cid=6").cid, 6);
    assert_int_equal(parse("crosvm run --cid=7").cid, 7);
    assert_int_equal(parse("lkvm run --vsock 8").cid, 8);
    assert_int_equal(parse("lkvm run --vsock 2").vsock, VM_VSOCK_HIDDEN);
    assert_int_equal(parse("lkvm run").vsock, VM_VSOCK_NONE);
}

static void any_escaped_value_comes_back(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    for (int round = 0; round < 5000; round++) {
        char value[24] = "", argument[128] = "first,flag,other=x,,key=decoy,key=", found[32];
        for (uint64_t left = random_below(&random, sizeof value); left; left--) {
            char letter = ",,=key "[random_below(&random, 7)];
            TEXT_APPEND(value, "%c", letter);
            TEXT_APPEND(argument, "%c%s", letter, letter == ',' ? "," : "");
        }
        TEXT_APPEND(argument, "%s", round % 2 ? ",last=1" : "");
        assert_true(qemu_option_get(argument, "implied", "key", found, sizeof found));
        assert_string_equal(found, value);
    }
}

static void any_bytes_give_a_sound_answer(void **state)
{
    (void)state;
    static const char *const pieces[] = {"qemu",
                                         "firecracker",
                                         "cloud-hypervisor",
                                         " ",
                                         " ",
                                         " -device ",
                                         " -name ",
                                         " -cpu ",
                                         " --vsock ",
                                         "vhost-vsock-pci",
                                         ",",
                                         "=",
                                         "guest-cid=",
                                         "socket=",
                                         "2",
                                         "42",
                                         "{",
                                         "'",
                                         "\"",
                                         "\\",
                                         "\xff",
                                         "-"};
    struct random random = random_seeded(2);
    for (int round = 0; round < 20000; round++) {
        char line[512] = "x";
        for (uint64_t left = random_below(&random, 16); left; left--)
            TEXT_APPEND(line, "%s", pieces[random_below(&random, ARRAY_COUNT(pieces))]);
        size_t skipped = line[1] != '\0';
        struct vmm_arguments vm = parse_split(line + skipped, strlen(line + skipped), ' ');
        assert_true(vm.vsock != VM_VSOCK_VHOST || vm.cid >= 3);
        assert_true(vm.vsock != VM_VSOCK_HYBRID || vm.socket_path[0]);
    }
}

static struct found_vm found(uint32_t pid, uint64_t start_ticks, const char *line, bool holds_vhost)
{
    struct found_vm vm = {.arguments = parse(line), .proven = true, .vhost_vsock_fd = holds_vhost ? 9 : -1};
    vm.process.identity.pid = pid;
    vm.process.start_ticks = start_ticks;
    TEXT_COPY(vm.process.identity.uuid, vm.arguments.uuid);
    TEXT_COPY(vm.process.own_id, vm.arguments.own_id);
    return vm;
}

static void settle(struct found_vm *vms, size_t count)
{
    found_vm_vec list = {0};
    for (size_t i = 0; i < count; i++)
        VEC_PUSH(&list, &vms[i]);
    vm_names_settle(&list);
    VEC_FREE(&list);
}

#define UUID "0c9d7e21-55ab-4f06-8e3d-b41a6f2c9d80"

static void ids_are_unique_and_stay(void **state)
{
    (void)state;
    struct found_vm vms[] = {
        found(10, 900, "qemu -name clone -uuid " UUID, false),
        found(11, 901, "qemu -name clone -uuid " UUID, false),
        found(12, 902, "qemu -id 104", false),
        found(13, 903, "tiny", false),
        found(14, 904, "tiny", false),
        found(15, 100, "qemu -name original -uuid " UUID, false),
    };
    settle(vms, ARRAY_COUNT(vms));
    assert_string_equal(vms[5].process.identity.id, UUID);
    assert_string_equal(vms[2].process.identity.id, "104");
    for (size_t i = 0; i < ARRAY_COUNT(vms); i++) {
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(vms[i].process.identity.id, vms[j].process.identity.id);
    }

    struct found_vm clone = vms[0], restarted = found(77, 5000, "tiny", false);
    settle(vms, ARRAY_COUNT(vms) - 1);
    assert_string_equal(vms[0].process.identity.id, clone.process.identity.id);
    settle(&restarted, 1);
    assert_string_equal(restarted.process.identity.id, vms[3].process.identity.id);
}

static void a_cid_needs_the_device_and_one_claimant(void **state)
{
    (void)state;
    const char *line = "qemu -device vhost-vsock-pci,guest-cid=42";
    struct found_vm vms[] = {found(1, 1, line, true), found(2, 2, line, false), found(3, 3, "qemu", true),
                             found(4, 4, line, true)};
    settle(vms, 4);
    assert_int_equal(vms[0].process.vsock, VM_VSOCK_CONTESTED);
    assert_int_equal(vms[3].process.vsock, VM_VSOCK_CONTESTED);
    settle(vms, 3);
    assert_int_equal(vms[0].process.vsock, VM_VSOCK_VHOST);
    assert_int_equal(vms[0].process.cid, 42);
    assert_int_equal(vms[1].process.vsock, VM_VSOCK_NONE);
    assert_int_equal(vms[1].process.cid, 0);
    assert_int_equal(vms[2].process.vsock, VM_VSOCK_HIDDEN);
}

static void a_cid_is_contested_only_in_one_namespace_and_not_against_libvirt(void **state)
{
    (void)state;
    const char *line = "qemu -device vhost-vsock-pci,guest-cid=3";
    for (size_t libvirts = 0; libvirts < 3; libvirts++) {
        struct found_vm vms[] = {found(1, 1, line, true), found(2, 2, line, true), found(3, 3, line, true),
                                 found(4, 4, line, true)};
        vms[libvirts].libvirt_cid = 3;
        vms[3].vsock_namespace = 4026532001;
        settle(vms, 4);
        for (size_t i = 0; i < 4; i++)
            assert_int_equal(vms[i].process.vsock,
                             i == libvirts || i == 3 ? VM_VSOCK_VHOST : VM_VSOCK_CONTESTED);
    }
}

static void cloud_hypervisors_system_uuid_is_the_id(void **state)
{
    (void)state;
    struct found_vm vm = found(1, 1, "cloud-hypervisor --platform system_uuid=" UUID, false);
    settle(&vm, 1);
    assert_string_equal(vm.process.identity.uuid, UUID);
    assert_string_equal(vm.process.identity.id, UUID);
}

static void kvm_announces_the_thread(void **state)
{
    (void)state;
    static const char made[] =
        "change@/devices/virtual/misc/kvm\0ACTION=change\0COUNT=1\0EVENT=create\0PID=812\0DEVNAME=kvm";
    static const char ended[] = "change@/devices/virtual/misc/kvm\0EVENT=destroy\0PID=812\0DEVNAME=kvm";
    assert_int_equal(kvm_events_parse(made, sizeof made), 812);
    assert_int_equal(kvm_events_parse(ended, sizeof ended), 0);
    for (size_t size = 0; size < sizeof made; size++)
        assert_int_equal(kvm_events_parse(made, size), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libvirt_is_understood),
        cmocka_unit_test(proxmox_is_understood),
        cmocka_unit_test(kubevirt_is_understood),
        cmocka_unit_test(qemu_names),
        cmocka_unit_test(qemu_cids),
        cmocka_unit_test(only_kvm_is_asked_for),
        cmocka_unit_test(a_long_cpu_option_keeps_what_matters),
        cmocka_unit_test(disk_limits_are_found_however_they_are_spelled),
        cmocka_unit_test(a_bad_uuid_is_none),
        cmocka_unit_test(firecracker_is_understood),
        cmocka_unit_test(cloud_hypervisor_is_understood),
        cmocka_unit_test(platforms_give_names),
        cmocka_unit_test(only_a_declared_control_socket_is_taken),
        cmocka_unit_test(crosvm_and_kvmtool_have_cids),
        cmocka_unit_test(a_cid_is_contested_only_in_one_namespace_and_not_against_libvirt),
        cmocka_unit_test(cloud_hypervisors_system_uuid_is_the_id),
        cmocka_unit_test(any_escaped_value_comes_back),
        cmocka_unit_test(any_bytes_give_a_sound_answer),
        cmocka_unit_test(ids_are_unique_and_stay),
        cmocka_unit_test(a_cid_needs_the_device_and_one_claimant),
        cmocka_unit_test(kvm_announces_the_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
