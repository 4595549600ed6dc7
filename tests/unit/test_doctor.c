/* The checks of `doctor`, on command lines, on libvirt's XML, and on files that imitate /proc and /sys. */
#include <limits.h>
#include <sys/stat.h>

#include "analysis/doctor/checks.h"
#include "base/text.h"
#include "collect/settings/host_files.h"
#include "libvirt/domain_xml.h"
#include "parser/vmm_arguments.h"
#include "support/random.h"
#include "support/scratch.h"
#include "support/unit.h"

#define CPUFREQ "sys/devices/system/cpu/cpu0/cpufreq/"
#define PC "qemu-system-x86_64 -nodefaults -cpu host -m 1G "
#define TAP "-netdev tap,id=n,vhost=on "

static const struct vm_identity eight_vcpus = {.name = "db", .pid = 7, .vcpus = 8};
static const struct host_settings x86 = {.knows_cpu_features = true, .is_x86 = true, .cpu_features = CPU_AES};

/* The codes of the warnings, and in brackets those of the notes. */
static const char *findings_of(struct inspection inspection)
{
    static char codes[256];
    struct check_result results[CHECK_COUNT];
    inspection.vm = inspection.vm ? inspection.vm : &(struct vm_identity){.vcpus = 1};
    inspection.host = inspection.host ? inspection.host : &x86;
    checks_run(&inspection, results);
    codes[0] = '\0';
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        if (results[id].outcome >= CHECK_NOTE)
            TEXT_APPEND(codes, results[id].outcome == CHECK_NOTE ? "%s(%s)" : "%s%s", codes[0] ? " " : "",
                        check_table[id].code);
    return codes;
}

static const char *findings_of_line(const char *line)
{
    char bytes[1024];
    struct vmm_arguments arguments;
    struct vmm_files files;
    TEXT_COPY(bytes, line);
    for (char *next = bytes; (next = strchr(next, ' '));)
        *next++ = '\0';
    vmm_arguments_parse(bytes, strlen(line) + 1, &arguments, &files);
    return findings_of((struct inspection){.config = &arguments.config, .cpu_option = arguments.cpu_option});
}

static void options_give_the_same_findings_however_they_are_spelled(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {PC TAP "-device virtio-net-pci,netdev=n -drive file=a,if=virtio,cache=none -cdrom b", ""},
        {PC "-device no-such-device,cache=writethrough -no-such-option e1000", ""},
        {PC "-hda a", "emulated-disk"},
        {PC "-drive file=a", "emulated-disk"},
        {PC "--drive if=none,id=d,file=a -device ide-hd,drive=d", "emulated-disk"},
        {PC "-device {\"driver\":\"ide-hd\",\"drive\":\"d\"} -blockdev {\"node-name\":\"d\"}",
         "emulated-disk"},
        {PC "-drive if=none,id=d -device ide-cd,drive=d", ""},
        {PC "-device lsi,id=s -drive if=none,id=d -device scsi-hd,bus=s.0,drive=d", "emulated-disk"},
        {PC "-device virtio-scsi-pci,id=s -drive if=none,id=d -device scsi-hd,bus=s.0,drive=d", ""},
        {PC "-drive if=virtio,cache=writethrough", "synchronous-cache"},
        {PC "-drive if=none,id=d -device virtio-blk-pci,drive=d,write-cache=off", "synchronous-cache"},
        {PC TAP "-device e1000,netdev=n", "emulated-nic"},
        {PC TAP "-device driver=rtl8139,netdev=n", "emulated-nic"},
        {PC "-nic tap,model=e1000e", "emulated-nic"},
        {PC "-device virtio-net,netdev=n -netdev type=tap,id=n", "no-vhost"},
        {PC "-nic user,model=virtio-net-pci", "user-networking"},
        {PC TAP "-device virtio-net,netdev=n,csum=off", "offloads-off"},
        {PC "-virtfs local,path=/a,mount_tag=a", "(9p)"},
        {"qemu-system-x86_64 -M q35", "cpu-features emulated-nic user-networking"},
        {"kvm -nodefaults -cpu kvm64,+aes", ""},
        {"kvm -nodefaults -cpu host,aes=off", "cpu-features"},
        {"kvm -nodefaults -cpu Nehalem", ""}, /* only the guest can tell what a named model has */
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        if (!text_equal(findings_of_line(cases[i][0]), cases[i][1]))
            fail_msg("%s gives \"%s\"", cases[i][0], findings_of_line(cases[i][0]));
}

static void libvirts_xml_gives_them_too(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"<disk device='disk'><driver cache='none'/><target dev='vda' bus='virtio'/></disk>"
         "<disk device='cdrom'><target dev='sda' bus='sata'/></disk>",
         "(one-queue)"},
        {"<disk device='disk'><driver cache='directsync'/><target dev='sda' bus='sata'/></disk>",
         "emulated-disk synchronous-cache (one-queue)"},
        {"<interface type='bridge'><mac address='52:54:00:00:00:02'/><model type='e1000'/></interface>",
         "emulated-nic (one-queue)"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char xml[1024];
        struct libvirt_domain domain;
        TEXT_FORMAT(xml,
                    "<domain><devices>%s<interface type='bridge'><mac address='52:54:00:00:00:01'/>"
                    "<model type='virtio'/></interface></devices></domain>",
                    cases[i][0]);
        assert_int_equal(libvirt_domain_parse(xml, strlen(xml), &domain, NULL), 0);
        assert_string_equal(findings_of((struct inspection){.vm = &eight_vcpus, .config = &domain.config}),
                            cases[i][1]);
    }
}

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static const char *findings_in(const char *root)
{
    static struct host_settings host;
    struct placement placement;
    host_settings_read(&host, root);
    assert_true(placement_read(&placement, &host, root, 7, &(int_vec){0}));
    return findings_of((struct inspection){.vm = &eight_vcpus, .host = &host, .placement = &placement});
}

#define STATUS(swap, cpus, nodes)                                                                            \
    "Name:\tqemu\nRssAnon:\t1000 kB\nVmSwap:\t" swap " kB\nCpus_allowed_list:\t" cpus                        \
    "\nMems_allowed_list:\t" nodes "\n"

static void the_hosts_files_are_judged(void **state)
{
    (void)state;
    /* Each step changes one file, and the changes add up. */
    static const char *const steps[][3] = {
        {"proc/7/status", STATUS("0", "0-7", "0-1"), ""},
        {"sys/devices/system/node/node0/cpulist", "0-7\n", ""},
        {"sys/devices/system/node/node1/cpulist", "8-15\n", ""},
        {"proc/7/status", STATUS("0", "0-7", "1"), "numa"},
        {"proc/7/status", STATUS("400", "0-3", "0"), "too-many-vcpus host-swap"},
        {"proc/7/status", STATUS("0", "0-15", "1"), ""},
        {"proc/7/cgroup", "0::/machine/db/emulator\n", ""},
        {"sys/fs/cgroup/machine/cpu.max", "200000 100000\n", "too-many-vcpus"},
        {"sys/fs/cgroup/machine/cpu.max", "max 100000\n", ""},
        {CPUFREQ "scaling_governor", "powersave\n", "governor"},
        {CPUFREQ "scaling_driver", "intel_pstate\n", ""},
        {CPUFREQ "energy_performance_preference", "power\n", "(governor)"},
        {CPUFREQ "scaling_governor", "performance\n", ""},
        {"sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n", "no-huge-pages"},
        {"sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n", ""},
        {"proc/sys/kernel/split_lock_mitigate", "1\n", ""},
        {"proc/cpuinfo", "processor\t: 0\nflags\t\t: sse2 split_lock_detect\n", "(split-lock)"},
    };
    char root[] = "/tmp/vmperf-doctor-XXXXXX";
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
        put(root, steps[i][0], steps[i][1]);
        if (!text_equal(findings_in(root), steps[i][2]))
            fail_msg("step %zu gives \"%s\"", i, findings_in(root));
    }
    assert_int_equal(scratch_remove(root), 0);
}

static void a_fix_never_carries_a_name_that_a_shell_would_run(void **state)
{
    (void)state;
    struct random random = random_seeded(24);
    for (size_t round = 0; round < 2000; round++) {
        struct vm_identity vm = {.platform = random_below(&random, VM_PLATFORM_COUNT)};
        char fix[CHECK_TEXT_SIZE];
        TEXT_FORMAT(vm.name, "evil%cx", ";$`'\" |&<>"[random_below(&random, 10)]);
        check_fix(random_below(&random, CHECK_COUNT), &vm, fix);
        assert_true(fix[0] && !strstr(fix, "evil") && !strstr(fix, "unsafe") && !strstr(fix, "mitigations"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_give_the_same_findings_however_they_are_spelled),
        cmocka_unit_test(libvirts_xml_gives_them_too),
        cmocka_unit_test(the_hosts_files_are_judged),
        cmocka_unit_test(a_fix_never_carries_a_name_that_a_shell_would_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
