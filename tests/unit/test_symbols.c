#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "profile/aggregate/dso_open.h"
#include "support/random.h"
#include "support/unit.h"
#include "symbols/child.h"
#include "symbols/demangle.h"
#include "symbols/elf_file.h"
#include "symbols/jit_map.h"
#include "symbols/kallsyms.h"
#include "symbols/sandbox.h"
#include "symbols/symbolizer.h"

static void test_the_latest_of_overlapping_ranges_wins(void **state)
{
    (void)state;
    static const char names[200];
    struct random random = random_seeded(1);
    struct symbol_table table = {.rank_only = true};
    const char *truth[1100] = {0};
    for (uint32_t i = 0; i < sizeof names; i++) {
        struct symbol symbol = {.start = random_below(&random, 1000), .name = &names[i], .rank = i};
        symbol.size = (uint32_t)random_between(&random, 1, i % 10 ? 8 : 100);
        VEC_PUSH(&table.symbols, symbol);
        for (uint32_t at = 0; at < symbol.size; at++)
            truth[symbol.start + at] = symbol.name;
        if (i == 150)
            symbol_table_sort(&table);
    }
    for (size_t address = 0; address < ARRAY_COUNT(truth); address++)
        assert_ptr_equal(symbol_table_find(&table, address), truth[address]);
    symbol_table_deinit(&table);
}

static void test_kallsyms_gives_functions_and_modules(void **state)
{
    (void)state;
    char text[] = "ffffffffc0001000 t ext4_readdir\t[ext4]\n"
                  "ffffffff81000000 T __memcpy\nffffffff81000000 T memcpy\nffffffff81000000 W weak_alias\n"
                  "ffffffff81000040 D some_data\nffffffff81000080 t next\nnonsense\n";
    struct symbol_table table = {0};
    kallsyms_parse(&table, text);
    assert_string_equal(symbol_table_find(&table, 0xffffffff8100007f), "memcpy");
    assert_string_equal(symbol_table_find(&table, 0xffffffff81000080), "next");
    assert_string_equal(symbol_table_find(&table, 0xffffffffc0001010), "ext4_readdir\t[ext4]");
    assert_null(symbol_table_find(&table, 0xffffffffb0000000));
    symbol_table_deinit(&table);

    char hidden[] = "0000000000000000 T memcpy\n";
    kallsyms_parse(&table, hidden);
    assert_int_equal(table.symbols.count, 0);
}

static void write_and_update(struct jit_map *map, int fd, off_t at, const char *text)
{
    assert_int_equal(pwrite(fd, text, strlen(text), at), strlen(text));
    jit_map_update(map, fd);
}

static void test_a_jit_map_is_followed_as_it_grows_and_is_rewritten(void **state)
{
    (void)state;
    AUTO_CLOSE int fd = memfd_create("map", 0);
    struct jit_map map = {0};
    write_and_update(&map, fd, 0, "1000 100 first one\njunk\n0x2000 0x10 hal");
    assert_string_equal(symbol_table_find(&map.table, 0x10ff), "first one");
    assert_null(symbol_table_find(&map.table, 0x2000));
    write_and_update(&map, fd, lseek(fd, 0, SEEK_END), "f\nff0 20 recompiled\n");
    assert_string_equal(symbol_table_find(&map.table, 0x2000), "half");
    assert_string_equal(symbol_table_find(&map.table, 0x1000), "recompiled");
    assert_string_equal(symbol_table_find(&map.table, 0x1010), "first one");
    write_and_update(&map, fd, 0,
                     "3000 8 a whole new file, which is longer than all that was there before\n");
    assert_null(symbol_table_find(&map.table, 0x1010));
    assert_non_null(symbol_table_find(&map.table, 0x3000));
    jit_map_deinit(&map);
}

static void test_names_are_demangled(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"_ZN5shape6Circle4areaEi", "shape::Circle::area"},
        {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
        {"_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"},
        {"memcpy@@GLIBC_2.14", "memcpy"},
        {"_Znot", "_Znot"},
        {"f", "f"},
    };
    char name[SYMBOL_NAME_SIZE];
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        demangle_name(cases[i][0], name, sizeof name);
        assert_string_equal(name, cases[i][1]);
    }
}

static void test_a_long_name_is_demangled(void **state)
{
    (void)state;
    char mangled[4096] = "_ZN5shape4areaE", name[SYMBOL_NAME_SIZE];
    memset(mangled + strlen(mangled), 'i', 3000);
    demangle_name(mangled, name, sizeof name);
    assert_string_equal(name, "shape::area");
}

static void test_a_name_that_doubles_thirty_times_is_cut(void **state)
{
    (void)state;
    char mangled[1024] = "_Z1fI1AIiiE", name[SYMBOL_NAME_SIZE];
    for (int i = 1; i <= 30; i++) {
        char previous = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i];
        TEXT_APPEND(mangled, "S0_IS%c_S%c_E", previous, previous);
    }
    TEXT_APPEND(mangled, "Evv");
    demangle_name(mangled, name, sizeof name);
    assert_non_null(text_after(name, "f<A<int, int>"));
    assert_int_equal(strlen(name), sizeof name - 1);
    assert_true(text_ends_with(name, "..."));
}

/* The vDSO is a small, real ELF file that every machine has. */
static byte_vec read_vdso(void)
{
    AUTO_CLOSE int fd = dso_open_vdso();
    byte_vec bytes = {0};
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    assert_int_equal(file_read_fd(fd, 1 << 20, &bytes), 0);
    return bytes;
}

/* The first offset in the file whose name has `wanted`, or 0. */
static uint64_t search_elf(const uint8_t *bytes, size_t size, const char *wanted)
{
    AUTO_FREE uint8_t *exact = memory_copy(bytes, size);
    struct elf_file file;
    uint64_t found = 0;
    bool usable = elf_file_init(&file, exact, size);
    for (uint64_t at = 0; usable && at < size; at += 16) {
        struct elf_location location;
        struct unwind_rule rule;
        elf_file_find(&file, at, &location);
        elf_file_unwind(&file, location.address, &rule);
        assert_true(location.function_offset <= at);
        if (!found && strstr(location.name, wanted))
            found = at;
    }
    elf_file_deinit(&file);
    return found;
}

static void test_damaged_elf_files_are_survived(void **state)
{
    (void)state;
    byte_vec sound = read_vdso();
    assert_true(search_elf(sound.items, sound.count, "clock_getres"));
    struct random random = random_seeded(2);
    for (int round = 0; round < 600; round++) {
        AUTO_FREE uint8_t *damaged = memory_copy(sound.items, sound.count);
        for (int i = 0; i < 1 + round % 40; i++)
            damaged[random_below(&random, sound.count)] = (uint8_t)random_next(&random);
        search_elf(damaged, round % 4 ? sound.count : 1 + random_below(&random, sound.count), "clock");
    }
    VEC_FREE(&sound);
}

static void test_the_sandbox_leaves_no_way_out(void **state)
{
    (void)state;
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        bool held = sandbox_enter(64 << 20, NULL) == 0 && open("/dev/null", O_RDONLY) < 0 &&
                    socket(AF_UNIX, SOCK_STREAM, 0) < 0 && kill(parent, 0) < 0 && access("/", F_OK) < 0;
        _exit(held ? 42 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), 42);
}

static void test_a_child_that_dies_is_replaced(void **state)
{
    (void)state;
    byte_vec bytes = read_vdso();
    uint64_t offset = search_elf(bytes.items, bytes.count, "clock_getres");
    VEC_FREE(&bytes);
    struct symbolizer symbolizer = {.heap_size = 64 << 20};
    for (uint32_t life = 0; life < 2; life++) {
        AUTO_CLOSE int fd = dso_open_vdso();
        struct dso_info facts;
        struct symbol_result answer;
        struct error error;
        assert_int_equal(symbolizer_load(&symbolizer, 1, DSO_ELF, fd, &facts, &error), 0);
        assert_int_equal(symbolizer_find(&symbolizer, 1, &offset, 1, (struct symbol_details){.rule = true},
                                         &answer, &error),
                         0);
        assert_non_null(strstr(answer.name, "clock_getres"));

        /* The file's owner takes its pages from under the child. */
        assert_int_equal(ftruncate(fd, 0), 0);
        assert_int_equal(symbolizer_find(&symbolizer, 1, &offset, 1, (struct symbol_details){.rule = true},
                                         &answer, &error),
                         -1);
        assert_int_equal(error.code, EPIPE);
        assert_int_equal(symbolizer.generation, life + 1);
    }
    symbolizer_deinit(&symbolizer);
}

int main(int argc, char **argv)
{
    if (argc == 3 && text_equal(argv[1], SYMBOL_CHILD_ARGUMENT))
        symbol_child_run(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_latest_of_overlapping_ranges_wins),
        cmocka_unit_test(test_kallsyms_gives_functions_and_modules),
        cmocka_unit_test(test_a_jit_map_is_followed_as_it_grows_and_is_rewritten),
        cmocka_unit_test(test_names_are_demangled),
        cmocka_unit_test(test_a_long_name_is_demangled),
        cmocka_unit_test(test_a_name_that_doubles_thirty_times_is_cut),
        cmocka_unit_test(test_damaged_elf_files_are_survived),
        cmocka_unit_test(test_the_sandbox_leaves_no_way_out),
        cmocka_unit_test(test_a_child_that_dies_is_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
