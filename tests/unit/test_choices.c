/* What users type to choose events, addresses and VMs, and whom the agent chooses to answer. */
#include "support/unit.h"

#include <errno.h>

#include "analysis/vm_match.h"
#include "base/text.h"
#include "cmd/vm_flags.h"
#include "collect/agents/vm_filter.h"
#include "model/watch.h"
#include "server/access.h"

static void event_lists_split_as_perfs_do(void **state)
{
    (void)state;
    event_spec_vec events = {0};
    assert_int_equal(event_specs_parse(&events, "cycles:k, {a,cpu/x=1,y=2/}:u,r01c4", NULL), 0);
    assert_int_equal(event_specs_parse(&events, "{b,c}", NULL), 0);
    const struct {
        const char *name;
        uint32_t group;
    } expected[] = {{"cycles:k", 0}, {"a:u", 2}, {"cpu/x=1,y=2/u", 2}, {"r01c4", 0}, {"b", 5}, {"c", 5}};
    assert_int_equal(events.count, ARRAY_COUNT(expected));
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        assert_string_equal(events.items[i].name, expected[i].name);
        assert_int_equal(events.items[i].group, expected[i].group);
    }
    static const char *const bad[] = {"", "a,", ",a", "{}", "{a", "a}", "{a,{b}}", "{a}b", "a,a", "a\tb"};
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++) {
        events.count = 0;
        assert_int_equal(event_specs_parse(&events, bad[i], NULL), -1);
    }
    VEC_FREE(&events);
}

static void addresses_get_their_default_port(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"vsock:42", "vsock:42:817"},
        {"vsock:4294967294:5", "vsock:4294967294:5"},
        {"hybrid:/a/v.sock", "hybrid:/a/v.sock:817"},
        {"hybrid:/a:b/v.sock:52", "hybrid:/a:b/v.sock:52"},
        {"unix:a:1", "unix:a:1"},
    };
    struct address address;
    char text[ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        assert_int_equal(address_parse_remote(cases[i][0], &address, NULL), 0);
        assert_string_equal(address_format(&address, text), cases[i][1]);
    }
    static const char *const bad[] = {
        "vsock:0",  "vsock:1",   "vsock:2", "vsock:4294967295", "vsock:4294967298", "vsock:",
        "vsock:3:", "vsock:3:0", "unix:",   "hybrid::5"};
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_int_equal(address_parse_remote(bad[i], &address, NULL), -1);
}

static int search(const char *pattern, size_t *matches, struct error *error)
{
    static const struct vm_identity vms[] = {
        {.name = "web1", .id = "100", .pid = 812},
        {.name = "web2", .id = "abcd-12", .uuid = "abcd-12", .pid = 100},
        {.name = "db[1]", .id = "x", .pid = 9},
    };
    struct vm_search found = {.pattern = pattern};
    for (size_t i = 0; i < ARRAY_COUNT(vms); i++)
        vm_search_offer(&found, &vms[i]);
    *matches = found.matches;
    return vm_search_finish(&found, error);
}

static void a_vm_is_found_in_each_way_unless_that_is_ambiguous(void **state)
{
    (void)state;
    size_t matches;
    struct error error;
    static const char *const single[] = {"web1",         "812",     "id:100", "pid:100",
                                         "uuid:ABCD-12", "abcd-12", "db[1]"};
    for (size_t i = 0; i < ARRAY_COUNT(single); i++) {
        assert_int_equal(search(single[i], &matches, &error), 0);
        assert_int_equal(matches, 1);
    }
    assert_int_equal(search("web*", &matches, &error), 0);
    assert_int_equal(matches, 2);

    assert_int_equal(search("100", &matches, &error), -1);
    assert_int_equal(error.code, 0);
    assert_non_null(strstr(error.text, "ambiguous"));
    assert_int_equal(search("pid:813", &matches, &error), -1);
    assert_int_equal(error.code, ENOENT);
    assert_non_null(strstr(error.text, "\"pid:812\""));
}

static void the_agent_answers_only_the_hosts_privileged_users(void **state)
{
    (void)state;
    static const struct {
        struct peer_identity caller;
        bool any_host_port, admitted;
    } cases[] = {
        {{true, 2, 1023, 0}, false, true}, {{true, 2, 1024, 0}, false, false},
        {{true, 2, 1024, 0}, true, true},  {{true, 1, 5, 0}, true, false},
        {{true, 42, 5, 0}, true, false},   {{.uid = 0}, false, true},
        {{.uid = 1000}, false, true},      {{.uid = 1001}, true, false},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        assert_int_equal(access_check(&cases[i].caller, 1000, cases[i].any_host_port, NULL) == 0,
                         cases[i].admitted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(event_lists_split_as_perfs_do),
        cmocka_unit_test(addresses_get_their_default_port),
        cmocka_unit_test(a_vm_is_found_in_each_way_unless_that_is_ambiguous),
        cmocka_unit_test(the_agent_answers_only_the_hosts_privileged_users),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
