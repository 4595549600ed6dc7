/* Event names. The expected numbers are the kernel's ABI, and the PMUs are in the form of its sysfs ABI. */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/text.h"
#include "model/watch.h"
#include "perf/catalog.h"
#include "support/random.h"
#include "support/scratch.h"
#include "support/unit.h"

static char folder[] = "/tmp/vmperf-pmus-XXXXXX";

static struct cpu_model cpu = {"GenuineIntel", 6, 0x55};

static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static int make_pmus(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(folder));
    put("plain/cpu/type", "4");
    put("plain/cpu/format/event", "config:0-7,32-35");
    put("plain/cpu/format/umask", "config:8-15");
    put("plain/cpu/format/edge", "config:18");
    put("plain/cpu/format/ldlat", "config1:0-15");
    put("plain/cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
    put("plain/msr/type", "11");
    put("plain/msr/format/event", "config:0-63");
    put("plain/msr/events/smi", "event=0x04");
    put("skylake/cpu/type", "4");
    put("skylake/cpu/format/event", "config:0-7");
    const char *const topdown[] = {"total-slots", "slots-issued", "slots-retired", "fetch-bubbles",
                                   "recovery-bubbles"};
    for (size_t i = 0; i < ARRAY_COUNT(topdown); i++) {
        char path[PATH_MAX];
        TEXT_FORMAT(path, "skylake/cpu/events/topdown-%s", topdown[i]);
        put(path, "event=0x3c");
    }
    put("skylake/cpu/events/topdown-total-slots.scale", "4");
    put("hybrid/cpu_core/type", "4");
    put("hybrid/cpu_core/cpus", "0-7");
    put("hybrid/cpu_atom/type", "10");
    put("hybrid/cpu_atom/cpus", "8-15");
    return 0;
}

static int remove_pmus(void **state)
{
    (void)state;
    return scratch_remove(folder);
}

static int encode_on(const char *machine, const char *name, struct perf_encoding *encoding,
                     struct error *error)
{
    char devices[PATH_MAX];
    TEXT_FORMAT(devices, "%s/%s", folder, machine);
    return perf_encode_with(&(struct perf_machine){devices, &cpu}, name, encoding, error);
}

static struct perf_encoding encode(const char *machine, const char *name)
{
    struct perf_encoding encoding;
    struct error error;
    if (encode_on(machine, name, &encoding, &error) < 0)
        fail_msg("%s", error.text);
    return encoding;
}

static void names_give_the_kernels_numbers(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint64_t config, config1;
        uint32_t type;
        bool hardware;
    } cases[] = {
        {"cycles", 0, 0, 0, true},
        {"branch-instructions", 4, 0, 0, true},
        {"branch-misses", 5, 0, 0, true},
        {"PERF_COUNT_HW_INSTRUCTIONS", 1, 0, 0, true},
        {"task-clock", 1, 0, 1, false},
        {"cs", 3, 0, 1, false},
        {"L1-dcache-load-misses", 0x10000, 0, 3, true},
        {"LLC-stores", 0x102, 0, 3, true},
        {"dTLB-prefetch-misses", 0x10203, 0, 3, true},
        {"r01c4", 0x1c4, 0, 4, true},
        {"cpu/event=0x1c2,umask=3,edge/", 0x1000403c2, 0, 4, true},
        {"cpu/mem-loads,ldlat=30/", 0x1cd, 30, 4, true},
        {"mem-loads", 0x1cd, 3, 4, true},
        {"cpu/config=7,name=mine/", 7, 0, 4, true},
        {"msr/smi/", 4, 0, 11, false},
        {"L1-dcache-misses", 0x10000, 0, 3, true},
        {"i-tlb-miss-read", 0x10004, 0, 3, true},
        {"branch-miss", 0x10005, 0, 3, true},
        {"cpu/MEM-LOADS/", 0x1cd, 3, 4, true},
        {"mem-loads/ldlat=30/", 0x1cd, 30, 4, true},
        {"r1c4/edge,name='a,b'/", 0x401c4, 0, 4, true},
        {"inst_retired.any", 1, 0, 0, true},
        {"cpu/r1c4/", 0x1c4, 0, 4, true},
        {"cpu/LLC-loads/", 2, 0, 3, true},
        {"cpu-clock/period=500000/", 0, 0, 1, false},
        {"mem:0x1000/8:w", 0, 0x1000, 5, false},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct perf_encoding encoding = encode("plain", cases[i].name);
        const struct perf_event_attr *attr = &encoding.attrs[0];
        assert_int_equal(encoding.count, 1);
        assert_int_equal(attr->type, cases[i].type);
        assert_int_equal(attr->config, cases[i].config);
        assert_int_equal(attr->config1, cases[i].config1);
        assert_int_equal(encoding.hardware, cases[i].hardware);
        assert_false(attr->exclude_user || attr->exclude_kernel || attr->exclude_guest || attr->exclude_host);
    }
}

static void modifiers_choose_the_modes(void **state)
{
    (void)state;
    const char *user_only[] = {"cycles:u", "r10:u", "cpu/event=1/u", "cycles:pp:u"};
    for (size_t i = 0; i < ARRAY_COUNT(user_only); i++) {
        struct perf_event_attr attr = encode("plain", user_only[i]).attrs[0];
        assert_true(attr.exclude_kernel && !attr.exclude_user);
    }
    struct perf_event_attr both = encode("plain", "cycles:u:k").attrs[0];
    assert_false(both.exclude_kernel || both.exclude_user);
    assert_true(encode("plain", "cycles:k").attrs[0].exclude_user);
    assert_true(encode("plain", "cycles:D").pinned);
}

static void a_hybrid_cpu_gets_an_attribute_for_each_kind_of_core(void **state)
{
    (void)state;
    struct perf_encoding generic = encode("hybrid", "instructions:u"), raw = encode("hybrid", "rc0");
    assert_int_equal(generic.count, 2);
    assert_int_equal(MIN(generic.attrs[0].config, generic.attrs[1].config), 0x400000001);
    assert_int_equal(MAX(generic.attrs[0].config, generic.attrs[1].config), 0xa00000001);
    assert_true(generic.attrs[0].exclude_kernel && generic.attrs[1].exclude_kernel);
    assert_int_equal(raw.attrs[0].type + raw.attrs[1].type, 14);
    assert_int_equal(encode("hybrid", "page-faults").count, 1);
    assert_true(encode("hybrid", "cpu_atom/config=1/").hardware);
}

static void mistakes_are_told_from_names_of_other_machines(void **state)
{
    (void)state;
    static const struct {
        const char *name, *says;
        int code;
    } cases[] = {
        {"cycels", "\"cycles\"", ENOENT},
        {"mem-laods", "\"mem-loads\"", ENOENT},
        {"cpu/umsk=1/", "\"umask\"", ENOENT},
        {"cpo/event=1/", "\"cpu\"", ENOENT},
        {"cpu/umask=256/", "does not fit", ENOENT},
        {"cycles:G", "--host-events", EINVAL},
        {"cpu/event=1/H", "--host-events", EINVAL},
        {"cycles:x", "not a modifier", EINVAL},
        {"cycles:", "form", EINVAL},
        {"other/event=x/", "not a number", EINVAL},
        {"cpu/event=1", "form", EINVAL},
        {"../type/", "form", EINVAL},
        {"cycles/freq=99/", "profile", EINVAL},
        {"cycles/name=/", "name=", EINVAL},
        {"cycles/umask=1/", "has no", ENOENT},
        {"mem:here", "breakpoint", EINVAL},
        {"uncore_*/event=1/", "wildcard", EINVAL},
        {"ex_ret_instr", "raw form", ENOENT},
        {"", "form", EINVAL},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct perf_encoding encoding;
        struct error error;
        assert_int_equal(encode_on("plain", cases[i].name, &encoding, &error), -1);
        if (error.code != cases[i].code || !strstr(error.text, cases[i].says))
            fail_msg("%s: %d, %s", cases[i].name, error.code, error.text);
    }
    assert_int_equal(perf_check_name("cycles", NULL), PERF_NAME_KNOWN);
    assert_int_equal(perf_check_name("NO_SUCH.EVENT", NULL), PERF_NAME_UNKNOWN);
    assert_int_equal(perf_check_name("cycles:G", NULL), PERF_NAME_MALFORMED);
}

static void a_unit_mask_is_not_taken_for_a_modifier(void **state)
{
    (void)state;
#if defined(__x86_64__)
    /* Intel's manual gives event 0xf1, with the unit masks 1 for lines in state I and 2 for state S. */
    struct perf_event_attr invalid = encode("plain", "L2_LINES_IN:I").attrs[0];
    struct perf_event_attr shared = encode("plain", "L2_LINES_IN:S:u").attrs[0];
    assert_true((invalid.config & 0xffff) == 0x01f1 && !invalid.exclude_idle);
    assert_true((shared.config & 0xffff) == 0x02f1 && shared.exclude_kernel);
    assert_true(encode("plain", "INST_RETIRED:ANY_P:I").attrs[0].exclude_idle);
#else
    skip(); /* this libpfm4 has no events of Intel's */
#endif
}

static void only_architectural_events_are_alike_on_every_model(void **state)
{
    (void)state;
    assert_false(encode("plain", "cache-misses").model_specific || encode("plain", "r412e").model_specific ||
                 encode("plain", "cpu/event=0x2e/").model_specific || encode("plain", "smi").model_specific);
    assert_true(encode("plain", "dTLB-misses").model_specific &&
                encode("plain", "cpu/mem-loads/").model_specific);
    cpu = (struct cpu_model){"AuthenticAMD", 0x19, 1};
    assert_true(encode("plain", "cache-misses").model_specific &&
                !encode("plain", "branches").model_specific);
}

static size_t count_topdown_events(const char *machine, struct cpu_model model)
{
    char devices[PATH_MAX];
    TEXT_FORMAT(devices, "%s/%s", folder, machine);
    cpu = model;
    event_spec_vec events = {0};
    assert_int_equal(event_specs_parse(&events, "{" EVENT_TOPDOWN "}:u", NULL), 0);
    size_t count = perf_expand_patterns(&(struct perf_machine){devices, &cpu}, &events) ? events.count : 0;
    for (size_t i = 0; i < count; i++)
        assert_true(events.items[i].group == 1 &&
                    encode(machine, events.items[i].name).attrs[0].exclude_kernel);
    VEC_FREE(&events);
    return count;
}

static void topdown_takes_each_cpus_own_events(void **state)
{
    (void)state;
    assert_int_equal(count_topdown_events("skylake", (struct cpu_model){"GenuineIntel", 6, 0x55}), 5);
    assert_true(encode("skylake", "topdown-total-slots").unit.scale == 4);
    assert_int_equal(count_topdown_events("plain", (struct cpu_model){"GenuineIntel", 6, 0x8f}), 4);
    assert_int_equal(encode("plain", "topdown-backend-bubbles").attrs[0].config, 0x02a4);
    assert_int_equal(count_topdown_events("plain", (struct cpu_model){"AuthenticAMD", 0x19, 0x01}), 0);
    assert_int_equal(count_topdown_events("plain", (struct cpu_model){"AuthenticAMD", 0x19, 0x11}), 5);
    assert_true(encode("plain", "topdown-total-slots").unit.scale == 6);
    assert_int_equal(encode("plain", "topdown-backend-bubbles").attrs[0].config, 0x100001ea0);
}

static void any_name_gives_attributes_or_a_cause(void **state)
{
    (void)state;
    const char *parts[] = {"cpu", "/", "/",      "event", "=",         ",",     ":", "u",    "r",
                           "0x",  "1", "cycles", ".",     "mem-loads", "name=", "'", "mem:", "I"};
    struct random random = random_seeded(1);
    for (int round = 0; round < 1000; round++) {
        char name[EVENT_NAME_SIZE] = "";
        for (uint64_t left = random_below(&random, 8); left > 0; left--)
            TEXT_APPEND(name, "%s", parts[random_below(&random, ARRAY_COUNT(parts))]);
        struct perf_encoding encoding;
        struct error error;
        if (encode_on("plain", name, &encoding, &error) == 0)
            assert_int_equal(encoding.count, 1);
        else
            assert_true(error.code == EINVAL || error.code == ENOENT || error.code == EACCES);
    }
}

int main(void)
{
    setenv("LIBPFM_FORCE_PMU", "hsw", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_give_the_kernels_numbers),
        cmocka_unit_test(modifiers_choose_the_modes),
        cmocka_unit_test(a_hybrid_cpu_gets_an_attribute_for_each_kind_of_core),
        cmocka_unit_test(mistakes_are_told_from_names_of_other_machines),
        cmocka_unit_test(a_unit_mask_is_not_taken_for_a_modifier),
        cmocka_unit_test(only_architectural_events_are_alike_on_every_model),
        cmocka_unit_test(topdown_takes_each_cpus_own_events),
        cmocka_unit_test(any_name_gives_attributes_or_a_cause),
    };
    return cmocka_run_group_tests(tests, make_pmus, remove_pmus);
}
