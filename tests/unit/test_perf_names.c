/* Event names. The expected numbers are the kernel's ABI, and the PMUs are in the form of its sysfs ABI. */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/text.h"
#include "model/watch.h"
#include "perf/event.h"
#include "support/random.h"
#include "support/scratch.h"
#include "support/unit.h"

static char folder[] = "/tmp/vmperf-pmus-XXXXXX";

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
    return perf_encode_with(devices, name, encoding, error);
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
        {"perf::PAGE-FAULTS", 2, 0, 1, false},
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
    const char *user_only[] = {"cycles:u", "r10:u", "cpu/event=1/u", "perf::cs:u", "cycles:pp:u"};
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

static void any_name_gives_attributes_or_a_cause(void **state)
{
    (void)state;
    const char *parts[] = {"cpu", "/", "/",  "event", "=",      ",", ":",
                           "u",   "r", "0x", "1",     "cycles", ".", "mem-loads"};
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
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_give_the_kernels_numbers),
        cmocka_unit_test(modifiers_choose_the_modes),
        cmocka_unit_test(a_hybrid_cpu_gets_an_attribute_for_each_kind_of_core),
        cmocka_unit_test(mistakes_are_told_from_names_of_other_machines),
        cmocka_unit_test(any_name_gives_attributes_or_a_cause),
    };
    return cmocka_run_group_tests(tests, make_pmus, remove_pmus);
}
