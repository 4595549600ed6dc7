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
        cmocka_unit_test(a_cgroup_that_is_made_again_is_another),
    };
    return cmocka_run_group_tests(tests, make_cgroups, remove_cgroups);
}
