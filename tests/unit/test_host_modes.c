/* A host whose PMU cannot tell guest mode from host mode, from its readings to what is printed. */
#include "analysis/merge/merge.h"
#include "base/clock.h"
#include "base/scope.h"
#include "support/unit.h"
#include "views/text/output.h"

static void add_second(struct merge *merge, uint64_t second)
{
    uint64_t ns = second * NS_PER_SECOND;
    struct host_event_reading event = {
        .name = "cycles",
        .guest.status = EVENT_NOT_SUPPORTED,
        .host.status = EVENT_NOT_SUPPORTED,
        .is_unsplit = true,
        .both = {EVENT_COUNTED, 3 * ns, ns, ns, 3 * ns, 0},
    };
    struct host_reading host = {.vcpu_run_ns = ns, .events = {&event, 1, 1}};
    struct vm_sample vm = {.vm = {.name = "web", .id = "1", .pid = 9}, .host = &host};
    merge_add(merge, &(struct sample){ns + 1, ns, {&vm, 1, 1}});
}

static void only_the_sum_is_shown(void **state)
{
    (void)state;
    static const struct {
        enum output_format format;
        const char *sum, *mode;
    } cases[] = {
        {OUTPUT_TEXT, "6,000,000,000     cycles, both modes", "<not supported>     cycles, host mode"},
        {OUTPUT_JSON, "\"both\": {\"value\": 6000000000,", "\"host\": {\"value\": null,"},
        {OUTPUT_CSV, ",both-modes,,cycles,6000000000,", ",host-mode,,cycles,,count,not-supported"},
    };
    struct merge *merge = merge_create(true);
    for (uint64_t second = 0; second < 3; second++)
        add_second(merge, second);
    struct snapshot totals = {0};
    merge_totals(merge, &totals);
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        AUTO_FREE char *text = NULL;
        size_t size;
        struct output output = {.format = cases[i].format, .file = open_memstream(&text, &size)};
        assert_int_equal(output_write(&output, &totals, NULL), 0);
        fclose(output.file);
        if (!strstr(text, cases[i].sum) || !strstr(text, cases[i].mode))
            fail_msg("%s", text);
    }
    snapshot_deinit(&totals);
    merge_destroy(merge);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_sum_is_shown)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
