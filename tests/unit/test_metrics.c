#include "support/random.h"
#include "support/snapshots.h"
#include "support/unit.h"
#include "views/prometheus/endpoint.h"
#include "views/prometheus/exposition.h"

#define WEB "{vm=\"web\",vm_id=\"1\""
#define CYCLES "vmperf_target_events_total" WEB ",target=\"app\",event=\"cycles\"}"

struct fixture {
    struct watch watch;
    struct metrics metrics;
    struct health health;
    struct snapshot next;
    byte_vec page;
};

static const struct watch *watch_for(void *context, const struct vm_identity *vm)
{
    (void)vm;
    return &((struct fixture *)context)->watch;
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = NEW(struct fixture);
    fixture->metrics = (struct metrics){.watch_for = watch_for, .context = fixture};
    return watch_add_selector(&fixture->watch, TARGET_NAME, "app", NULL) |
           event_specs_parse(&fixture->watch.events, "cycles", NULL);
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    watch_deinit(&fixture->watch);
    metrics_deinit(&fixture->metrics);
    VEC_FREE(&fixture->page);
    free(fixture);
    return 0;
}

/* Hands over the interval that was built in `next`. */
static void tick(struct fixture *fixture)
{
    struct sample sample = {0};
    VEC_EACH(vm, &fixture->next.vms)
        VEC_PUSH(&sample.vms, ((struct vm_sample){.vm = vm->vm, .agent = vm->agent, .vpmu = vm->vpmu}));
    metrics_take_sample(&fixture->metrics, &sample);
    metrics_take_interval(&fixture->metrics, &fixture->next);
    VEC_FREE(&sample.vms);
    snapshot_deinit(&fixture->next);
}

static void tick_cycles(struct fixture *fixture, enum event_status status, uint64_t value)
{
    struct vm_snapshot *vm = snapshot_add_vm(&fixture->next, "web", "1");
    snapshot_add_event(snapshot_add_target(vm, "app", 250), "cycles", status, value);
    tick(fixture);
}

static void tick_unread(struct fixture *fixture, enum agent_status status)
{
    struct vm_snapshot *vm = snapshot_add_vm(&fixture->next, "web", "1");
    vm->agent = status;
    snapshot_add_target(vm, "app", 0)->span_ns = UNMEASURED;
    tick(fixture);
}

/* With `churn`, other VMs are there after each piece. */
static const char *scrape_in_pieces(struct fixture *fixture, struct random *churn)
{
    struct exposition exposition = {.metrics = &fixture->metrics, .health = &fixture->health};
    char piece[97];
    fixture->page.count = 0;
    for (size_t size; (size = exposition_read(&exposition, piece, sizeof piece));) {
        byte_vec_append(&fixture->page, piece, size);
        for (char id[] = "a"; churn && id[0] <= 'h'; id[0]++)
            if (random_chance(churn, 0.7))
                snapshot_add_vm(&fixture->next, "twin", id);
        if (churn)
            tick(fixture);
    }
    exposition_deinit(&exposition);
    VEC_PUSH(&fixture->page, 0);
    return (const char *)fixture->page.items;
}

static size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

#define lines_with(fixture, part) occurrences(scrape_in_pieces(fixture, NULL), part)
#define assert_line(fixture, line) assert_int_equal(lines_with(fixture, "\n" line "\n"), 1)

static void totals_add_up_believable_intervals(void **state)
{
    struct fixture *fixture = *state;
    tick_cycles(fixture, EVENT_COUNTED, 100);
    tick_cycles(fixture, EVENT_SUSPECT, 5000);
    assert_line(fixture, CYCLES " 100");
    assert_line(fixture,
                "vmperf_target_event_status" WEB ",target=\"app\",event=\"cycles\",status=\"suspect\"} 1");
    assert_int_equal(lines_with(fixture, "\nvmperf_target_event_status"), EVENT_STATUS_COUNT);
    tick_cycles(fixture, EVENT_NOT_COUNTED, 0);
    tick_cycles(fixture, EVENT_SCALED, 20);
    tick_cycles(fixture, EVENT_SCALED, 3);
    assert_line(fixture, CYCLES " 123");
    assert_line(fixture,
                "vmperf_target_event_coverage_ratio" WEB ",target=\"app\",event=\"cycles\"} 0.500000000");
    assert_line(fixture, "vmperf_target_cpu_seconds_total" WEB ",target=\"app\"} 1.250000000");
    assert_line(fixture, "vmperf_target_incomplete_intervals_total" WEB ",target=\"app\"} 2");
}

static void what_was_not_measured_has_no_series(void **state)
{
    struct fixture *fixture = *state;
    tick_cycles(fixture, EVENT_NOT_COUNTED, 0);
    tick_cycles(fixture, EVENT_SUSPECT, 7);
    assert_int_equal(lines_with(fixture, CYCLES), 0);
    assert_int_equal(lines_with(fixture, "\nvmperf_vcpu_"), 0);
    assert_int_equal(lines_with(fixture, "\nvmperf_vm_exit"), 0);
    tick_cycles(fixture, EVENT_COUNTED, 0);
    assert_line(fixture, CYCLES " 0");
    tick_cycles(fixture, EVENT_NOT_SUPPORTED, 0);
    assert_int_equal(lines_with(fixture, CYCLES), 0);
}

static void a_lost_agent_leaves_a_gap_and_then_the_total_goes_on(void **state)
{
    struct fixture *fixture = *state;
    tick_cycles(fixture, EVENT_COUNTED, 100);
    tick_unread(fixture, AGENT_LOST);
    assert_int_equal(lines_with(fixture, "target=\"app\""), 1);
    assert_line(fixture, "vmperf_target_up" WEB ",target=\"app\"} 0");
    assert_line(fixture, "vmperf_agent_up" WEB "} 0");
    tick_cycles(fixture, EVENT_COUNTED, 1);
    assert_line(fixture, CYCLES " 101");
}

static void a_late_agent_keeps_its_series_only_for_a_while(void **state)
{
    struct fixture *fixture = *state;
    tick_cycles(fixture, EVENT_COUNTED, 100);
    for (int i = 0; i < METRICS_LATE_INTERVALS_MAX; i++)
        tick_unread(fixture, AGENT_CONNECTED);
    assert_line(fixture, CYCLES " 100");
    tick_unread(fixture, AGENT_CONNECTED);
    assert_int_equal(lines_with(fixture, CYCLES), 0);
}

static void namesakes_stay_apart_and_a_gone_one_leaves_nothing(void **state)
{
    struct fixture *fixture = *state;
    snapshot_add_host(snapshot_add_vm(&fixture->next, "web", "2"), 20, 7, 0);
    snapshot_add_host(snapshot_add_vm(&fixture->next, "web", "1"), 10, 1000, 0);
    tick(fixture);
    assert_line(fixture, "vmperf_vcpu_run_seconds_total{vm=\"web\",vm_id=\"2\"} 0.007000000");
    snapshot_add_host(snapshot_add_vm(&fixture->next, "web", "1"), 11, 1000, 0);
    tick(fixture);
    assert_line(fixture, "vmperf_vcpu_run_seconds_total" WEB "} 2");
    assert_int_equal(lines_with(fixture, "vm_id=\"2\""), 0);
}

static void series_are_capped_and_exits_still_add_up(void **state)
{
    struct fixture *fixture = *state;
    struct vm_snapshot *vm = snapshot_add_vm(&fixture->next, "web", "1");
    for (int i = 0; i < 1000; i++) {
        char name[16];
        TEXT_FORMAT(name, "n%d", i);
        snapshot_add_exits(vm, name, 1);
        snapshot_add_target(vm, name, 1);
    }
    tick(fixture);
    assert_int_equal(lines_with(fixture, "target=\"n"), 0);
    assert_int_equal(lines_with(fixture, "\nvmperf_vm_exits_total"), METRICS_REASONS_MAX);
    assert_int_equal(lines_with(fixture, "reason=\"n"), 126);
    assert_line(fixture, "vmperf_vm_exits_total" WEB ",reason=\"other\"} 874");
}

static void a_new_watch_keeps_the_totals_of_what_stays(void **state)
{
    struct fixture *fixture = *state;
    tick_cycles(fixture, EVENT_COUNTED, 100);
    watch_add_selector(&fixture->watch, TARGET_ALL, "", NULL);
    metrics_rewatch(&fixture->metrics);
    assert_line(fixture, CYCLES " 100");
    VEC_REMOVE(&fixture->watch.selectors, 0);
    metrics_rewatch(&fixture->metrics);
    assert_int_equal(lines_with(fixture, "target=\"app\""), 0);
}

static void labels_are_quoted(void **state)
{
    struct fixture *fixture = *state;
    snapshot_add_vm(&fixture->next, "a\"} 1\n\\", "1");
    tick(fixture);
    assert_line(fixture, "vmperf_agent_up{vm=\"a\\\"} 1\\n\\\\\",vm_id=\"1\"} 1");
}

static void no_series_comes_twice_while_vms_come_and_go(void **state)
{
    struct random random = random_seeded(1);
    const char *page = scrape_in_pieces(*state, &random);
    size_t lines = 0;
    for (const char *line = page; (line = strstr(line, "\nvmperf_")); line++, lines++) {
        char series[256];
        TEXT_FORMAT(series, "%.*s", (int)strcspn(line, " ") + 1, line);
        assert_null(strstr(line + 1, series));
    }
    assert_true(lines > 50);
}

static void addresses_to_listen_on(void **state)
{
    (void)state;
    struct endpoint address;
    assert_int_equal(endpoint_parse("[::1]:80", &address, NULL), 0);
    assert_string_equal(address.host, "::1");
    assert_int_equal(endpoint_parse(":9817", &address, NULL), 0);
    assert_string_equal(address.host, "");
    assert_string_equal(address.port, "9817");
    static const char *const bad[] = {"9817", "host", "host:", "host:65536", "::1:80", "http://a:1", "[]:1"};
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_int_equal(endpoint_parse(bad[i], &address, NULL), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(totals_add_up_believable_intervals),
        TEST(what_was_not_measured_has_no_series),
        TEST(a_lost_agent_leaves_a_gap_and_then_the_total_goes_on),
        TEST(a_late_agent_keeps_its_series_only_for_a_while),
        TEST(namesakes_stay_apart_and_a_gone_one_leaves_nothing),
        TEST(series_are_capped_and_exits_still_add_up),
        TEST(a_new_watch_keeps_the_totals_of_what_stays),
        TEST(labels_are_quoted),
        TEST(no_series_comes_twice_while_vms_come_and_go),
        TEST(addresses_to_listen_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
