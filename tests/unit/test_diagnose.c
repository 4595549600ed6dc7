#include "support/unit.h"

#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "diagnose/outcome.h"
#include "diagnose/qemu_cpu.h"
#include "probe/gather.h"
#include "probe/holders.h"
#include "probe/workload.h"
#include "support/random.h"
#include "vpmu_check/facts_file.h"
#include "vpmu_check/report.h"
#include "wire/facts_codec.h"

static void known_answers_have_their_tolerances(void **state)
{
    (void)state;
    static const struct {
        enum event_kind kind;
        enum outcome outcome;
        struct trial trial;
    } cases[] = {
        {KIND_INSTRUCTIONS, OUTCOME_CORRECT, {50000000, 100011711, 9, 9}},
        {KIND_INSTRUCTIONS, OUTCOME_WRONG, {50000000, 90000000, 9, 9}},
        {KIND_INSTRUCTIONS, OUTCOME_WRONG, {50000000, 110000000, 9, 9}},
        {KIND_INSTRUCTIONS, OUTCOME_DEAD, {500000000, 395, 9, 9}},
        {KIND_INSTRUCTIONS, OUTCOME_UNSCHEDULED, {250000, 0, 9, 0}},
        {KIND_INSTRUCTIONS, OUTCOME_UNCHECKED, {250000, 100000, 9, 2}},
        {KIND_INSTRUCTIONS, OUTCOME_UNCHECKED, {250000, 0, 9, 1}},
        {KIND_INSTRUCTIONS, OUTCOME_DEAD, {250000, 0, 9, 8}},
        {KIND_BRANCHES, OUTCOME_CORRECT, {250000, 250020, 9, 9}},
        {KIND_CYCLES, OUTCOME_CORRECT, {250000, 125000, 25000, 25000}},
        {KIND_CYCLES, OUTCOME_WRONG, {250000, UINT64_C(1) << 47, 25000, 25000}},
        {KIND_CLOCK, OUTCOME_CORRECT, {250000, 625, 25000, 25000}},
        {KIND_CACHE, OUTCOME_DEAD, {4096, 0, 9, 9}},
        {KIND_OTHER, OUTCOME_UNCHECKED, {250000, 0, 9, 9}},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        if (outcome_of_trial(cases[i].kind, &cases[i].trial) != cases[i].outcome)
            fail_msg("case %zu is misjudged", i);
}

/* No PMU in the lab has branch or cache events, so nothing else runs their workloads. */
static void every_workload_is_long_enough_to_show_a_dead_counter(void **state)
{
    (void)state;
    for (enum event_kind kind = KIND_INSTRUCTIONS; kind < KIND_COUNT; kind++) {
        struct trial trial = {workload_run(kind), 0, 1000, 1000};
        assert_int_equal(outcome_of_trial(kind, &trial), OUTCOME_DEAD);
    }
}

static void qemus_cpu_option_is_read_as_qemu_does(void **state)
{
    (void)state;
    static const struct {
        const char *option;
        enum qemu_pmu x86, arm64;
    } cases[] = {
        {"", QEMU_PMU_NOT_IN_MODEL, QEMU_PMU_ON},
        {"host", QEMU_PMU_ON, QEMU_PMU_ON},
        {"max,migratable=on,", QEMU_PMU_ON, QEMU_PMU_ON},
        {"hostile,xpmu=on", QEMU_PMU_NOT_IN_MODEL, QEMU_PMU_ON},
        {"kvm64,pmu", QEMU_PMU_ON, QEMU_PMU_ON},
        {"kvm64,pmu=off,pmu=true", QEMU_PMU_ON, QEMU_PMU_ON},
        {"host,pmu=on,pmu=no", QEMU_PMU_SWITCHED_OFF, QEMU_PMU_SWITCHED_OFF},
        {"host,-pmu,+pmu", QEMU_PMU_SWITCHED_OFF, QEMU_PMU_SWITCHED_OFF},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        assert_int_equal(qemu_cpu_pmu(cases[i].option, true), cases[i].x86);
        assert_int_equal(qemu_cpu_pmu(cases[i].option, false), cases[i].arm64);
    }
}

static int make_root(void **state)
{
    *state = memory_copy_string("/tmp/vmperf-diagnose-XXXXXX");
    return mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    AUTO_FREE char *root = *state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Makes the folders of `name`, and returns its path. */
static const char *place(char path[PATH_MAX], const char *root, const char *name)
{
    text_format(path, PATH_MAX, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    AUTO_FCLOSE FILE *file = fopen(place(path, root, name), "w");
    assert_true(file && fputs(text, file) >= 0);
}

static struct machine_facts *gather_all(const char *root)
{
    struct machine_facts *machine = NEW(struct machine_facts);
    machine_facts_init(machine);
    TEXT_COPY(machine->architecture, "aarch64");
    gather_identity(root, machine);
    gather_settings(root, machine);
    gather_kernel_log(root, machine);
    holders_find(root, machine);
    return machine;
}

static void what_cannot_be_read_stays_unknown(void **state)
{
    AUTO_FREE struct machine_facts *machine = gather_all(*state);
    for (const struct fact_field *field = machine_fields + 1; field->name; field++)
        if (field->type == FACT_TEXT ? fact_text(machine, field)[0]
                                     : fact_number(machine, field) != FACT_UNKNOWN)
            fail_msg("%s is made up", field->name);
}

static void a_machines_files_are_read(void **state)
{
    const char *root = *state;
    put(root, "sys/class/dmi/id/sys_vendor", "QEMU\x1b\n");
    put(root, "sys/firmware/acpi/tables/FACP", "FACP123456FIRECKFCVMFADT");
    put(root, "sys/firmware/devicetree/base/fw-cfg@9020000/name", "");
    put(root, "sys/bus/event_source/devices/cpu_core/cpus", "0-7");
    put(root, "sys/bus/event_source/devices/cpu_atom/cpus", "8-15");
    put(root, "sys/bus/event_source/devices/uncore_imc/cpumask", "0");
    put(root, "sys/class/misc/fuse/dev", "");
    put(root, "proc/sys/kernel/perf_event_paranoid", "-1\n");
    put(root, "dev/kmsg",
        "6,0,0,-;Booting\n6,1,5,-;smccc: KVM: hypervisor services detected\n KEY=value\n"
        "6,2,9,-;hw perfevents: enabled, 7 counters available\n");
    AUTO_FREE struct machine_facts *machine = gather_all(root);
    assert_string_equal(machine->dmi_vendor, "QEMU\\x1b");
    assert_string_equal(machine->acpi_oem, "FIRECK");
    assert_string_equal(machine->kernel_log, "hw perfevents: enabled, 7 counters available");
    assert_true(machine->qemu_device_tree == 1 && machine->kvm_services == 1 && machine->hybrid == 1);
    assert_true(machine->core_pmus == 2 && machine->kvm == 0 && machine->paranoid == -1);
}

static void a_confidential_vm_is_known_by_its_log(void **state)
{
    static const char *const cases[][2] = {{"AMD SEV SEV-ES SEV-SNP", "AMD SEV-SNP"},
                                           {"AMD SEV", "AMD SEV"},
                                           {"Intel TDX", "Intel TDX"},
                                           {"AMD SME", ""}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char record[128];
        TEXT_FORMAT(record, "6,7,9,-;Memory Encryption Features active: %s\n", cases[i][0]);
        put(*state, "dev/kmsg", record);
        AUTO_FREE struct machine_facts *machine = gather_all(*state);
        assert_string_equal(machine->confidential, cases[i][1]);
    }
}

static void the_largest_holders_are_named(void **state)
{
    char name[64], path[PATH_MAX];
    for (int pid = 1; pid <= 9; pid++) {
        TEXT_FORMAT(name, "proc/%d/comm", pid);
        put(*state, name, pid == 9 ? "vmperf\n" : "monitor\n");
        for (int fd = 0; fd < pid; fd++) {
            TEXT_FORMAT(name, "proc/%d/fd/%d", pid, fd);
            const char *target = fd ? "anon_inode:[perf_event]" : "anon_inode:[perf_event].txt";
            assert_int_equal(symlink(target, place(path, *state, name)), 0);
        }
    }
    AUTO_FREE struct machine_facts *machine = gather_all(*state);
    assert_int_equal(machine->holders_seen, 7);
    assert_int_equal(machine->holder_count, FACTS_HOLDERS_MAX);
    for (uint32_t i = 0; i < FACTS_HOLDERS_MAX; i++)
        assert_true(machine->holders[i].pid == 8 - i && machine->holders[i].events == 7 - i);
}

static struct facts *load_fixture(void)
{
    struct facts *facts = NEW(struct facts);
    byte_vec bytes = {0};
    assert_int_equal(file_read_all(&bytes, FACTS_FILE_SIZE_MAX, FIXTURES "/facts/format-1-vm.json"), 0);
    assert_int_equal(facts_file_parse(bytes.items, bytes.count, facts, NULL), 0);
    VEC_FREE(&bytes);
    return facts;
}

static void the_wire_loses_no_fact(void **state)
{
    (void)state;
    AUTO_FREE struct facts *facts = load_fixture();
    AUTO_FREE char *before = facts_file_format(facts);
    struct probe_request request = {0};
    byte_vec bytes = {0};
    uint64_t age_ns;
    facts_encode_reply(&facts->host.machine, 7, &bytes);
    assert_int_equal(facts_decode_reply(wire_bytes_of(&bytes), &request, &facts->host.machine, &age_ns, NULL),
                     0);
    AUTO_FREE char *after = facts_file_format(facts);
    assert_string_equal(after, before);
    assert_int_equal(age_ns, 7);

    probe_request_add(&request, "r01c4", NULL);
    assert_int_equal(facts_decode_reply(wire_bytes_of(&bytes), &request, &facts->guest, &age_ns, NULL), -1);
    VEC_FREE(&bytes);
}

static void assert_judged_saved_and_inert(const struct facts *facts, const struct requirements *required)
{
    struct diagnosis diagnosis;
    assert_int_equal(rules_judge(facts, required, &diagnosis, NULL), 0);
    assert_true(diagnosis.cause[0]);
    assert_true((diagnosis.status == VPMU_WORKING) == !(diagnosis.reason[0] && diagnosis.fix[0]));

    AUTO_FREE char *printed = NULL;
    size_t size;
    FILE *out = open_memstream(&printed, &size);
    struct check_report report = {facts, &required->events, &diagnosis};
    report_text(&report, out);
    report_json(&report, out);
    fclose(out);
    assert_null(strpbrk(printed, "\x1b\r\b"));
    assert_true(text_ends_with(printed, "}\n"));

    AUTO_FREE char *saved = facts_file_format(facts);
    AUTO_FREE struct facts *loaded = NEW(struct facts);
    assert_int_equal(facts_file_parse(saved, strlen(saved), loaded, NULL), 0);
}

static void whatever_a_guest_sends_is_refused_or_judged(void **state)
{
    (void)state;
    struct random random = random_seeded(3);
    AUTO_FREE struct facts *facts = load_fixture();
    struct requirements required = {0};
    probe_request_default(&required.events);
    byte_vec honest = {0};
    facts_encode_reply(&facts->guest, 0, &honest);
    size_t judged = 0;
    for (int round = 0; round < 1500; round++) {
        AUTO_FREE uint8_t *bytes = memory_copy(honest.items, honest.count);
        for (int64_t changes = random_between(&random, 1, 3); changes > 0; changes--)
            bytes[random_below(&random, honest.count)] =
                (uint8_t)random_below(&random, random_chance(&random, 0.5) ? 32 : 256);
        uint64_t age_ns;
        if (facts_decode_reply((struct wire_bytes){bytes, honest.count}, &required.events, &facts->guest,
                               &age_ns, NULL) < 0)
            continue;
        assert_judged_saved_and_inert(facts, &required);
        judged++;
    }
    assert_in_range(judged, 150, 1350);
    VEC_FREE(&honest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_answers_have_their_tolerances),
        cmocka_unit_test(every_workload_is_long_enough_to_show_a_dead_counter),
        cmocka_unit_test(qemus_cpu_option_is_read_as_qemu_does),
        cmocka_unit_test_setup_teardown(what_cannot_be_read_stays_unknown, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_machines_files_are_read, make_root, remove_root),
        cmocka_unit_test_setup_teardown(the_largest_holders_are_named, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_confidential_vm_is_known_by_its_log, make_root, remove_root),
        cmocka_unit_test(the_wire_loses_no_fact),
        cmocka_unit_test(whatever_a_guest_sends_is_refused_or_judged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
