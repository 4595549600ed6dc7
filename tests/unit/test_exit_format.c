/* The fixtures have the kernel's syntax, with shortened tables. The numbers are those of the CPUs' manuals.
 */
#include "base/file.h"
#include "collect/exits/exit_format.h"
#include "support/random.h"
#include "support/unit.h"

static void read_fixture(const char *name, byte_vec *bytes)
{
    assert_int_equal(file_read_all(bytes, 1 << 16, FIXTURES "/exits/%s.format", name), 0);
}

static struct exit_format parse_fixture(const char *name)
{
    byte_vec bytes = {0};
    struct exit_format format = {0};
    read_fixture(name, &bytes);
    assert_int_equal(exit_format_parse(&format, bytes.items, bytes.count, NULL), 0);
    VEC_FREE(&bytes);
    return format;
}

static void assert_name(const struct exit_format *format, uint32_t kind, uint32_t code, const char *expected)
{
    char name[EXIT_NAME_SIZE];
    exit_format_name(format, exit_key_of(kind, code), name);
    assert_string_equal(name, expected);
}

static void intel_reasons_have_their_names(void **state)
{
    (void)state;
    struct exit_format format = parse_fixture("x86");
    assert_name(&format, 1, 0, "exception_nmi");
    assert_name(&format, 1, 10, "cpuid");
    assert_name(&format, 1, 12, "hlt");
    assert_name(&format, 1, 48, "ept_violation");
    assert_name(&format, 1, 52, "preemption_timer");
    assert_name(&format, 1, 0x80000000 | 33, "invalid_state");
    assert_name(&format, 1, 0x72, "vmx-0x72");
    exit_format_deinit(&format);
}

static void amd_reasons_have_their_names(void **state)
{
    (void)state;
    struct exit_format format = parse_fixture("x86");
    assert_name(&format, 2, 0, "read_cr0");
    assert_name(&format, 2, 0x4e, "pf excp");
    assert_name(&format, 2, 0x72, "cpuid");
    assert_name(&format, 2, 0x400, "npf");
    assert_name(&format, 2, 0x80000001, "vmgexit_mmio_read");
    assert_name(&format, 2, UINT32_MAX, "invalid_guest_state");
    assert_name(&format, 2, 10, "svm-0xa");
    assert_name(&format, 3, 10, "isa3-0xa");
    exit_format_deinit(&format);
}

static void a_newer_layout_is_followed(void **state)
{
    (void)state;
    struct exit_format format = parse_fixture("x86-newer");
    uint8_t record[80] = {[8] = 0xff, [16] = 77, [24] = 0xff, [32] = 1};
    exit_key key;
    assert_true(exit_format_key(&format, record, sizeof record, &key));
    assert_int_equal(key, exit_key_of(1, 77));
    assert_false(exit_format_key(&format, record, 35, &key));

    assert_name(&format, 1, 77, "tdcall");
    assert_name(&format, 2, 0xa6, "idle-halt");
    assert_name(&format, 2, UINT32_MAX, "invalid_guest_state");
    exit_format_deinit(&format);
}

static void arm64_interrupts_and_traps_have_their_own_names(void **state)
{
    (void)state;
    static const char *const fixtures[] = {"arm64", "arm64-newer"};
    for (size_t i = 0; i < ARRAY_COUNT(fixtures); i++) {
        struct exit_format format = parse_fixture(fixtures[i]);
        assert_name(&format, 0, 0, "irq");
        assert_name(&format, 1, 0, "serror");
        assert_name(&format, 2, 0, "unknown");
        assert_name(&format, 2, 0x01, "wfx");
        assert_name(&format, 2, 0x24, "dabt_low");
        assert_name(&format, 2, 0x1b, "trap-0x1b");
        assert_name(&format, 3, 0, "exception-0x3");
        exit_format_deinit(&format);
    }
}

static void a_format_with_no_reason_is_refused(void **state)
{
    (void)state;
    static const char text[] =
        "\tfield:u32 visa;\toffset:8;\tsize:4;\n\tfield:u32 exit_reason;\toffset:12;\tsize:4;";
    struct exit_format format = {0};
    struct error error;
    assert_int_equal(exit_format_parse(&format, text, sizeof text - 1, &error), -1);
    assert_non_null(strstr(error.text, "kvm:kvm_exit"));
    assert_int_equal(exit_format_parse(&format, NULL, 0, &error), -1);
}

static void a_damaged_format_still_names_every_reason(void **state)
{
    (void)state;
    struct random random = random_seeded(5);
    size_t parsed = 0;
    for (int round = 0; round < 2000; round++) {
        byte_vec bytes = {0};
        read_fixture(round % 2 ? "x86-newer" : "arm64-newer", &bytes);
        for (int i = 0; i < 6; i++)
            bytes.items[random_below(&random, bytes.count)] = "{}(),\"-+;0 \xff"[random_below(&random, 13)];
        size_t size = round % 3 ? bytes.count : random_below(&random, bytes.count);

        struct exit_format format = {0};
        if (exit_format_parse(&format, bytes.items, size, NULL) == 0) {
            char name[EXIT_NAME_SIZE] = "";
            exit_format_name(&format, exit_key_of(random_below(&random, 3), random_below(&random, 64)), name);
            assert_true(name[0]);
            parsed++;
        }
        exit_format_deinit(&format);
        VEC_FREE(&bytes);
    }
    assert_true(parsed > 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(intel_reasons_have_their_names),
        cmocka_unit_test(amd_reasons_have_their_names),
        cmocka_unit_test(a_newer_layout_is_followed),
        cmocka_unit_test(arm64_interrupts_and_traps_have_their_own_names),
        cmocka_unit_test(a_format_with_no_reason_is_refused),
        cmocka_unit_test(a_damaged_format_still_names_every_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
