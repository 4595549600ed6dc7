#include "support/unit.h"

#include <locale.h>
#include <unistd.h>
#include <wchar.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/parse.h"
#include "base/proc.h"
#include "base/text.h"
#include "support/random.h"

static void durations_have_their_units(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t ms;
    } good[] = {{"500ms", 500}, {"10s", 10000}, {"2m", 120000}, {"1h", 3600000},
                {"3", 3000},    {"1.5", 1500},  {".25s", 250},  {"0.5m", 30000}};
    uint64_t ns;
    for (size_t i = 0; i < ARRAY_COUNT(good); i++) {
        assert_int_equal(parse_duration(good[i].text, &ns, NULL), 0);
        assert_int_equal(ns, good[i].ms * NS_PER_MS);
    }
    static const char *const bad[] = {"",    "s",  ".",   "-1",   "1e3",
                                      "1 s", "1d", "1,5", "0x10", "99999999999999999999h"};
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_int_equal(parse_duration(bad[i], &ns, NULL), -1);
}

static void numbers_survive_printing_and_parsing(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    for (int round = 0; round < 5000; round++) {
        uint64_t value = random_next(&random) >> random_below(&random, 64), parsed;
        char text[TEXT_NUMBER_SIZE], digits[TEXT_NUMBER_SIZE] = "";
        size_t length = strlen(text_thousands(value, text));
        for (size_t i = 0; i < length; i++) {
            assert_int_equal(text[i] == ',', (length - i) % 4 == 0);
            if (text[i] != ',')
                TEXT_APPEND(digits, "%c", text[i]);
        }
        assert_true(parse_u64(digits, &parsed));
        assert_int_equal(parsed, value);
    }
    static const char *const bad[] = {"", "-1", "+1", " 1", "1 ", "0x", "1a", "18446744073709551616"};
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_false(parse_u64(bad[i], &(uint64_t){0}));
}

static void times_are_written_as_expected(void **state)
{
    (void)state;
    char text[CLOCK_TEXT_SIZE];
    assert_string_equal(clock_format(UINT64_C(1234567890999999999), text), "2009-02-13T23:31:30.999Z");
    assert_string_equal(text_duration(999, text), "999 ns");
    assert_string_equal(text_duration(3410, text), "3.41 us");
    assert_string_equal(text_duration(999600, text), "1.00 ms");
    assert_string_equal(text_duration(15200000000, text), "15.2 s");
}

/* The C library's decoder is the judge. */
static void cleaned_text_is_utf8_without_controls_however_it_is_cut(void **state)
{
    (void)state;
    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    static const char *const pieces[] = {
        "a",    "\xc3\xa9", "\xe6\x97\xa5", "\xf0\x9f\x99\x82", "\x1b",    "\n",
        "\xff", "\xc2\x9b", "\xed\xa0\x80", "\xc0\xaf",         "\xe6\x97"};
    struct random random = random_seeded(2);
    for (int round = 0; round < 5000; round++) {
        char dirty[64] = "", clean[256], again[256];
        for (uint64_t count = random_below(&random, 12); count > 0; count--)
            TEXT_APPEND(dirty, "%s", pieces[random_below(&random, ARRAY_COUNT(pieces))]);
        text_clean(clean, 1 + random_below(&random, sizeof clean), dirty);
        assert_true(TEXT_CLEAN(again, clean));
        assert_string_equal(again, clean);
        text_copy(again, 1 + random_below(&random, 32), clean);
        wchar_t wide[256];
        size_t length = mbstowcs(wide, again, ARRAY_COUNT(wide));
        assert_true(length < ARRAY_COUNT(wide));
        for (size_t i = 0; i < length; i++)
            assert_true(wide[i] >= 0xa0 || (wide[i] >= 0x20 && wide[i] < 0x7f));
    }
    char text[32];
    TEXT_CLEAN(text, "caf\xc3\xa9\t\xe2\x80\xae");
    assert_string_equal(text, "caf\xc3\xa9\\x09\\xe2\\x80\\xae");
}

static void a_text_is_shortened_between_characters(void **state)
{
    (void)state;
    const int fitting[] = {0, 1, 1, 1, 4, 5, 5};
    for (size_t most = 0; most < ARRAY_COUNT(fitting); most++)
        assert_int_equal(text_fit("a\xe2\x80\x9cz", most), fitting[most]);
}

static void an_error_that_quotes_part_of_a_text_stays_utf8(void **state)
{
    (void)state;
    struct error error;
    error_set(&error, "\"%.4s\"", "\xc3\xa9\xe2\x80\x9c");
    error_prefix(&error, "%.1s", "\xc3\xa9");
    assert_string_equal(error.text, "?: \"\xc3\xa9??\"");
}

static void the_map_agrees_with_an_array(void **state)
{
    (void)state;
    enum {
        KEYS = 300
    };
    static char values[2];
    void *expected[KEYS] = {0};
    struct map map = {0};
    struct random random = random_seeded(3);
    for (int round = 0; round < 50000; round++) {
        uint64_t key = random_below(&random, KEYS);
        void *value = random_chance(&random, 0.5) ? &values[round % 2] : NULL;
        assert_ptr_equal(value ? map_put(&map, key << 20, value) : map_remove(&map, key << 20),
                         expected[key]);
        expected[key] = value;
    }
    size_t count = 0, cursor = 0;
    for (uint64_t key = 0; key < KEYS; key++) {
        assert_ptr_equal(map_get(&map, key << 20), expected[key]);
        count += expected[key] != NULL;
    }
    assert_int_equal(map.count, count);
    while (map_next(&map, &cursor))
        count--;
    assert_int_equal(count, 0);
    map_deinit(&map);
}

static void a_process_cannot_forge_its_stat_through_its_name(void **state)
{
    (void)state;
    struct proc_stat stat;
    assert_true(
        proc_parse_stat("7 (a) Z 9 (b) S 1 7 7 0 -1 4194560 1 0 0 0 12 34 0 0 20 0 5 0 678 0", &stat));
    assert_string_equal(stat.comm, "a) Z 9 (b");
    assert_int_equal(stat.state, 'S');
    assert_int_equal(stat.parent, 1);
    assert_int_equal(stat.user_ticks + stat.system_ticks, 46);
    assert_int_equal(stat.threads, 5);
    assert_int_equal(stat.start_ticks, 678);
    assert_false(proc_parse_stat("7 (a) S 1 7", &stat));
    assert_true(proc_read_stat(getpid(), &stat));
    assert_int_equal(stat.parent, getppid());
}

static void cpu_lists_are_expanded(void **state)
{
    (void)state;
    int_vec cpus = {0};
    assert_true(proc_parse_cpu_list("0-2,8,10-11\n", &cpus));
    const int expected[] = {0, 1, 2, 8, 10, 11};
    assert_int_equal(cpus.count, ARRAY_COUNT(expected));
    assert_memory_equal(cpus.items, expected, sizeof expected);
    assert_false(proc_parse_cpu_list("3-1", &cpus));
    assert_false(proc_parse_cpu_list("0-99999999999", &cpus));
    VEC_FREE(&cpus);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_have_their_units),
        cmocka_unit_test(numbers_survive_printing_and_parsing),
        cmocka_unit_test(times_are_written_as_expected),
        cmocka_unit_test(cleaned_text_is_utf8_without_controls_however_it_is_cut),
        cmocka_unit_test(a_text_is_shortened_between_characters),
        cmocka_unit_test(an_error_that_quotes_part_of_a_text_stays_utf8),
        cmocka_unit_test(the_map_agrees_with_an_array),
        cmocka_unit_test(a_process_cannot_forge_its_stat_through_its_name),
        cmocka_unit_test(cpu_lists_are_expanded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
