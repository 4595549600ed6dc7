/* The parts of selecting that need no live process: patterns, the ranking of --top, finding cgroups. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "pattern/pattern.h"
#include "support/random.h"
#include "support/scratch.h"
#include "support/unit.h"
#include "system/containers.h"
#include "tasks/cgroup.h"
#include "tasks/top.h"

static void ordinary_patterns_match(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"java .*-jar (shop|cart)\\.jar", "java -Xmx1g -jar cart.jar"},
        {"^nginx: worker( process)?$", "nginx: worker process"},
        {"(^|/)python[0-9.]* ", "/usr/bin/python3.11 app.py"},
        {"--port[= ][[:digit:]]{2,5}", "server --port=8080"},
        {"[]*+{(]+", "a*"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        regex_t regex;
        struct error error;
        if (pattern_compile(&regex, cases[i][0], &error) < 0)
            fail_msg("%s: %s", cases[i][0], error.text);
        assert_int_equal(regexec(&regex, cases[i][1], 0, NULL, 0), 0);
        assert_int_equal(regexec(&regex, "sleep 1", 0, NULL, 0), REG_NOMATCH);
        regfree(&regex);
    }
}

static void costly_and_broken_patterns_are_refused(void **state)
{
    (void)state;
    char long_one[PATTERN_LENGTH_MAX + 2] = "";
    memset(long_one, 'a', sizeof long_one - 1);
    const char *cases[] = {
        "(a{99}){99}", "a{30000}", "a++++++++", "(a*)\\1", "(\\b)*", "(^|$){9}",           "*a",
        "(a",          "[a",       "a{2,1}",    "a\\",     long_one, "(((((((((a)))))))))"};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        regex_t regex;
        if (pattern_compile(&regex, cases[i], NULL) == 0)
            fail_msg("%s was taken", cases[i]);
    }
}

/* The cost of an accepted pattern shows as this test's time and memory, which the test runner bounds. */
static void any_pattern_compiles_or_has_a_cause(void **state)
{
    (void)state;
    const char *parts[] = {"a", ".", "(",   "(",    ")", ")", "|", "*",
                           "+", "?", "{9}", "{,7}", "[", "]", "^", "\\"};
    struct random random = random_seeded(1);
    for (int round = 0; round < 20000; round++) {
        char pattern[PATTERN_LENGTH_MAX] = "";
        for (uint64_t left = random_below(&random, 16); left > 0; left--)
            TEXT_APPEND(pattern, "%s", parts[random_below(&random, ARRAY_COUNT(parts))]);
        regex_t regex;
        struct error error = {0};
        if (pattern_compile(&regex, pattern, &error) == 0)
            regfree(&regex);
        else
            assert_true(error.text[0]);
    }
}

/* `percents` are the loads of "a", "b" and so on; a negative one has no process. */
static const char *rank(char places[2][PROCESS_NAME_SIZE], const int percents[4], char result[8])
{
    top_load_vec loads = {0};
    for (int i = 0; i < 4; i++)
        if (percents[i] >= 0)
            VEC_PUSH(&loads,
                     ((struct top_load){{(char)('a' + i)}, (uint64_t)percents[i] * 10 * NS_PER_MS, 0}));
    top_rank(places, 2, &loads, NS_PER_SECOND);
    VEC_FREE(&loads);
    text_format(result, 8, "%s,%s", places[0], places[1]);
    return result;
}

static void a_slot_goes_only_to_a_clearly_busier_name(void **state)
{
    (void)state;
    char places[2][PROCESS_NAME_SIZE] = {0}, result[8];
    assert_string_equal(rank(places, (int[]){-1, 0, -1, -1}, result), "b,");
    assert_string_equal(rank(places, (int[]){10, 50, 30, 0}, result), "b,c");
    assert_string_equal(rank(places, (int[]){40, 50, 30, 0}, result), "b,c");
    assert_string_equal(rank(places, (int[]){60, 50, 30, 0}, result), "b,a");
    assert_string_equal(rank(places, (int[]){0, 0, 0, 0}, result), "b,a");
    assert_string_equal(rank(places, (int[]){5, -1, 0, 1}, result), "d,a");
}

static void names_with_similar_loads_do_not_alternate(void **state)
{
    (void)state;
    char places[2][PROCESS_NAME_SIZE] = {0}, first[8], later[8];
    struct random random = random_seeded(2);
    for (int round = 0; round < 1000; round++) {
        int percents[4];
        for (int i = 0; i < 4; i++)
            percents[i] = (int)random_between(&random, 40, 55);
        assert_string_equal(rank(places, percents, round ? later : first), first);
    }
}

static char folder[] = "/tmp/vmperf-cgroups-XXXXXX";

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
    fputs(text, file);
    fclose(file);
}

#define ID(start) start "0123456789abcdef0123456789abcdef0123456789abcdef0123456789ab"
#define POD_SLICE "two/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod"
#define WEB_POD POD_SLICE "0a1b2c3d_0000_4000_8000_00000000000a.slice"

/* Docker and the kubelet each have one under either cgroup driver. */
static void make_containers(void)
{
    containers_set_root(folder);
    put("two/system.slice/docker-" ID("d0c1") ".scope/cgroup.procs", "50\n");
    put("var/lib/docker/containers/" ID("d0c1") "/config.v2.json", "{\"ID\":\"x\",\"Name\":\"/shop\"}");
    put("two/docker/" ID("d0c2") "/cgroup.procs", "51\n");
    put("var/lib/docker/containers/" ID("d0c2") "/config.v2.json", "{\"Name\":\"/cache\"}");
    put("two/docker/" ID("d0c3") "/cgroup.procs", "52\n");
    put("var/lib/docker/containers/" ID("d0c3") "/config.v2.json", "{\"Name\":");
    put("two/machine.slice/libpod-" ID("b0d1") ".scope/container/cgroup.procs", "53\n");
    put("two/machine.slice/libpod-conmon-" ID("b0d1") ".scope/cgroup.procs", "54\n");
    put("var/lib/containers/storage/overlay-containers/containers.json",
        "[7, {\"id\":\"other\",\"names\":[\"no\"]}, {\"id\":\"" ID("b0d1") "\",\"names\":[\"db\"]}]");
    put("two/default/" ID("c7d1") "/cgroup.procs", "55\n");
    put("run/containerd/io.containerd.runtime.v2.task/default/" ID("c7d1") "/config.json",
        "{\"annotations\":{\"nerdctl/name\":\"queue\"}}");
    put(WEB_POD "/cri-containerd-" ID("a001") ".scope/cgroup.procs", "60\n");
    put("var/log/pods/shop_web-0_0a1b2c3d-0000-4000-8000-00000000000a/nginx/0.log", "");
    put("var/log/containers/web-0_shop_nginx-" ID("a001") ".log", "");
    put("two/kubepods/besteffort/pod0a1b2c3d-0000-4000-8000-00000000000b/crio-" ID("a002") "/cgroup.procs",
        "61\n");
    put("var/log/pods/test_web-0_0a1b2c3d-0000-4000-8000-00000000000b/side-car/0.log", "");
    put("var/log/containers/web-0_test_side-car-" ID("a002") ".log", "");
    put("proc/60/cgroup", "0::/../" WEB_POD "/cri-containerd-" ID("a001") ".scope\n");
    put("proc/51/cgroup", "3:cpu,cpuacct:/docker/" ID("d0c2") "\n0::/\n");
    put("proc/52/cgroup", "0::/docker/" ID("d0c3") "\n");
    put("proc/10/cgroup", "0::/system.slice/web.service\n");
}

static int make_cgroups(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(folder));
    char mounts[1024];
    TEXT_FORMAT(mounts, "proc /proc proc rw 0 0\ncgroup2 %s/two cgroup2 rw 0 0\n", folder);
    put("v2", mounts);
    TEXT_APPEND(mounts, "cgroup %s/perf cgroup rw,perf_event 0 0\n", folder);
    put("v1", mounts);
    put("two/system.slice/web.service/cgroup.procs", "10\n11\n");
    put("two/system.slice/web.service/helpers/cgroup.procs", "12\n");
    put("two/system.slice/system-getty.slice/getty@tty1.service/cgroup.procs", "20\n");
    put("two/user.slice/user@1000.service/app.slice/mine.service/cgroup.procs", "30\n");
    put("two/box/cgroup.procs", "40\n");
    put("perf/box/cgroup.procs", "41\n");
    make_containers();
    return 0;
}

static int remove_cgroups(void **state)
{
    (void)state;
    return scratch_remove(folder);
}

static int start(struct cgroup *cgroup, const char *machine, enum target_kind kind, const char *argument)
{
    char mounts[PATH_MAX];
    TEXT_FORMAT(mounts, "%s/%s", folder, machine);
    struct watch watch = {0};
    int result = watch_add_selector(&watch, kind, argument, NULL);
    *cgroup = (struct cgroup){0};
    if (result == 0)
        cgroup_init(cgroup, watch.selectors.items, mounts);
    watch_deinit(&watch);
    return result;
}

/* `expected` is whether perf can count it, and its pids. */
static void expect(const char *machine, enum target_kind kind, const char *argument, const char *expected)
{
    struct cgroup cgroup;
    char found[64] = "refused";
    int_vec pids = {0};
    if (start(&cgroup, machine, kind, argument) == 0) {
        TEXT_COPY(found, !cgroup_locate(&cgroup, -1)        ? "absent"
                         : cgroup.hierarchy->has_perf_event ? "events"
                                                            : "tasks");
        cgroup_list(&cgroup, &pids);
    }
    VEC_EACH(pid, &pids)
        TEXT_APPEND(found, " %d", *pid);
    assert_string_equal(found, expected);
    VEC_FREE(&pids);
    cgroup_deinit(&cgroup);
}

static void units_and_paths_are_found_in_the_right_hierarchy(void **state)
{
    (void)state;
    char whole[PATH_MAX];
    TEXT_FORMAT(whole, "%s/two/box", folder);
    expect("v2", TARGET_UNIT, "web", "events 10 11 12");
    expect("v2", TARGET_UNIT, "getty@tty1.service", "events 20");
    expect("v2", TARGET_UNIT, "mine", "absent");
    expect("v2", TARGET_UNIT, "getty", "events 20");
    expect("v2", TARGET_UNIT, "getty@.service", "events 20");
    expect("v2", TARGET_UNIT, "getty@tty2", "absent");
    expect("v2", TARGET_UNIT, "w*", "events 10 11 12");
    expect("v2", TARGET_CGROUP, "/*.slice/*/helpers", "events 12");
    expect("v2", TARGET_CGROUP, "box/", "events 40");
    expect("v2", TARGET_CGROUP, whole, "events 40");
    expect("v1", TARGET_CGROUP, "/box", "events 41");
    expect("v1", TARGET_CGROUP, whole, "tasks 40");
    expect("v1", TARGET_UNIT, "web", "tasks 10 11 12");
    expect("v2", TARGET_CGROUP, "box/../..", "refused");
    expect("v2", TARGET_CGROUP, "..", "refused");
    expect("v2", TARGET_CGROUP, "box/.../a..", "absent");
    expect("v2", TARGET_UNIT, "../web", "refused");
}

/* A lookup may be left to finish in the background on a busy machine, and the next call has its answer. */
static void await_names(void)
{
    static const char *const ids[] = {ID("d0c1"),
                                      ID("d0c2"),
                                      ID("b0d1"),
                                      ID("c7d1"),
                                      ID("a001"),
                                      ID("a002"),
                                      "0a1b2c3d-0000-4000-8000-00000000000a",
                                      "0a1b2c3d-0000-4000-8000-00000000000b"};
    for (size_t i = 0; i < ARRAY_COUNT(ids); i++) {
        struct container_id id = {.is_pod = strchr(ids[i], '-')};
        char name[CONTAINER_NAME_SIZE];
        TEXT_COPY(id.text, ids[i]);
        for (int tries = 0; !containers_find_name(&id, name); tries++) {
            assert_true(tries < 1000);
            usleep(10000);
        }
    }
}

static void containers_and_pods_are_found_by_name_or_id(void **state)
{
    (void)state;
    await_names();
    expect("v2", TARGET_CONTAINER, "shop", "events 50");
    expect("v2", TARGET_CONTAINER, "ca*", "events 51");
    expect("v2", TARGET_CONTAINER, "d0c3", "events 52");
    expect("v2", TARGET_CONTAINER, "d0c", "absent");
    expect("v2", TARGET_CONTAINER, "db", "events 53");
    expect("v2", TARGET_CONTAINER, "queue", "events 55");
    expect("v2", TARGET_CONTAINER, "nginx", "events 60");
    expect("v2", TARGET_CONTAINER, "side-car", "events 61");
    expect("v2", TARGET_CONTAINER, "web-0", "absent");
    expect("v2", TARGET_POD, "shop/web-0", "events 60");
    expect("v2", TARGET_POD, "test/web-*", "events 61");
    expect("v2", TARGET_POD, "shop", "absent");
    expect("v2", TARGET_POD, "a/b/c", "refused");
    expect("v2", TARGET_CGROUP, "*a0010123*", "events 60");
    struct cgroup cgroup;
    assert_int_equal(start(&cgroup, "v2", TARGET_POD, "web-0"), 0);
    assert_true(cgroup_locate(&cgroup, -1));
    assert_int_equal(cgroup.matches.count, 2);
    cgroup_deinit(&cgroup);
}

static void processes_and_cgroups_are_called_by_their_container(void **state)
{
    (void)state;
    await_names();
    char label[PROCESS_NAME_SIZE] = "own name";
    assert_int_equal(containers_label_process(10, label, sizeof label), CONTAINER_NONE);
    assert_int_equal(containers_label_process(52, label, sizeof label), CONTAINER_UNNAMED);
    assert_string_equal(label, "own name");
    assert_int_equal(containers_label_process(51, label, sizeof label), CONTAINER_NAMED);
    assert_string_equal(label, "container cache");
    containers_label_process(60, label, sizeof label);
    assert_string_equal(label, "pod shop/web-0");
    containers_label_process(60, label, 12);
    assert_string_equal(label, "pod shop...");
    struct list_row row;
    containers_name_cgroup(&row, WEB_POD "/cri-containerd-" ID("a001") ".scope");
    assert_string_equal(row.name, "container nginx of pod shop/web-0");
    containers_name_cgroup(&row,
                           POD_SLICE "0a1b2c3d_0000_4000_8000_00000000000c.slice/crio-" ID("ffff") ".scope");
    assert_string_equal(row.name, ".../crio-" ID("ffff") ".scope");
}

static void a_cgroup_that_is_made_again_is_another(void **state)
{
    (void)state;
    struct cgroup cgroup;
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/two/again", folder);
    assert_int_equal(start(&cgroup, "v2", TARGET_CGROUP, "again"), 0);
    assert_false(cgroup_locate(&cgroup, -1));
    int held[2];
    for (int round = 0; round < 2; round++) {
        assert_int_equal(mkdir(path, 0700), 0);
        /* Unlike this file system, cgroupfs never gives an inode's number out again. */
        held[round] = open(path, O_PATH | O_CLOEXEC);
        assert_true(cgroup_locate(&cgroup, -1));
        assert_false(cgroup_locate(&cgroup, -1));
        assert_int_equal(scratch_remove(path), 0);
    }
    assert_true(cgroup_locate(&cgroup, -1));
    assert_int_equal(cgroup.matches.count, 0);
    close(held[0]);
    close(held[1]);
    cgroup_deinit(&cgroup);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_patterns_match),
        cmocka_unit_test(costly_and_broken_patterns_are_refused),
        cmocka_unit_test(any_pattern_compiles_or_has_a_cause),
        cmocka_unit_test(a_slot_goes_only_to_a_clearly_busier_name),
        cmocka_unit_test(names_with_similar_loads_do_not_alternate),
        cmocka_unit_test(units_and_paths_are_found_in_the_right_hierarchy),
        cmocka_unit_test(containers_and_pods_are_found_by_name_or_id),
        cmocka_unit_test(processes_and_cgroups_are_called_by_their_container),
        cmocka_unit_test(a_cgroup_that_is_made_again_is_another),
    };
    return cmocka_run_group_tests(tests, make_cgroups, remove_cgroups);
}
