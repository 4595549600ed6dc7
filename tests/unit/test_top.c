#include <locale.h>

#include "support/random.h"
#include "support/snapshots.h"
#include "support/unit.h"
#include "views/top/draw.h"

struct fixture {
    struct view view;
    struct snapshot host;
    char text[1 << 16];
};

static int set_up(void **state)
{
    struct fixture *fixture = *state = NEW(struct fixture);
    view_init(&fixture->view, NS_PER_SECOND);
    snapshot_add_vm(&fixture->host, "remote", "0")->agent = AGENT_INCOMPATIBLE;

    struct vm_snapshot *db = snapshot_add_vm(&fixture->host, "db", "1");
    snapshot_add_host(db, 100, 250, 400);
    db->vpmu.status = VPMU_MISCOUNTING;
    struct target_snapshot *postgres = snapshot_add_target(db, "postgres", 200);
    snapshot_add_event(postgres, "cycles", EVENT_COUNTED, 1000);
    snapshot_add_event(postgres, "instructions", EVENT_SUSPECT, 0);

    struct vm_snapshot *web = snapshot_add_vm(&fixture->host, "web", "2");
    snapshot_add_host(web, 200, 980, 10);
    snapshot_add_exits(web, "cpuid", 30000);
    snapshot_add_exits(web, "hlt", 10000);
    VEC_PUSH(&web->host.by_vcpu, ((struct vcpu_times){0, 980 * NS_PER_MS, UNMEASURED}));
    struct target_snapshot *nginx = snapshot_add_target(web, "nginx", 500);
    snapshot_add_event(nginx, "cycles", EVENT_SCALED, 1000);
    snapshot_add_event(nginx, "instructions", EVENT_COUNTED, 1500);
    snapshot_add_event(nginx, "cache-misses", EVENT_NOT_SUPPORTED, 0);
    snapshot_add_target(web, "数据库数据库数据库数据库数据库数据库数据库", 100)->incomplete =
        INCOMPLETE_LIMIT;

    view_take_interval(&fixture->view, &fixture->host);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    view_deinit(&fixture->view);
    snapshot_deinit(&fixture->host);
    free(fixture);
    return 0;
}

/* The screen as text, with one blank for each run of them. */
static const char *screen_of_size(struct fixture *fixture, int width, int height)
{
    struct canvas canvas = {0};
    canvas_reset(&canvas, width, height);
    draw_screen(&fixture->view, &canvas);
    char *next = fixture->text;
    for (int row = 0; row < height; row++) {
        *next++ = '\n';
        for (int column = 0; column < width; column++) {
            wchar_t character = canvas.cells.items[row * width + column].character;
            if (character && (character != L' ' || next[-1] != ' '))
                next += wctomb(next, character);
        }
    }
    *next = '\0';
    canvas_deinit(&canvas);
    return fixture->text;
}

static void assert_shows(struct fixture *fixture, const char *part)
{
    if (!strstr(screen_of_size(fixture, 80, 24), part))
        fail_msg("no \"%s\" in:%s", part, fixture->text);
}

static void assert_order(struct fixture *fixture, const char *expected)
{
    view_row_vec rows = {0};
    view_vm_rows(&fixture->view, &rows);
    char names[64] = "";
    VEC_EACH(row, &rows)
        TEXT_APPEND(names, "%s ", row->name);
    VEC_FREE(&rows);
    assert_string_equal(names, expected);
}

static void press(struct fixture *fixture, const char *keys)
{
    for (; *keys; keys++)
        view_take_key(&fixture->view, (unsigned char)*keys);
}

static void the_list_fits_80_columns(void **state)
{
    assert_shows(*state, "\nVM CPU STEAL EXITS/s TOP REASON vPMU AGENT");
    assert_shows(*state, "\nweb 0.98 1.0% 40.0k cpuid unknown connected");
    assert_shows(*state, "\ndb 0.25 40.0% - - miscounting connected");
    assert_shows(*state, "\nremote - - - - unknown incompatible");
}

static void what_was_not_measured_sorts_last_in_both_directions(void **state)
{
    assert_order(*state, "web db remote ");
    press(*state, "r");
    assert_order(*state, "db web remote ");
    press(*state, "sss");
    assert_order(*state, "db remote web ");
}

static void filters_take_names_pids_and_states(void **state)
{
    press(*state, "/Eé\x7f");
    assert_order(*state, "web remote ");
    press(*state, "\x1b/100\n");
    assert_order(*state, "db ");
    press(*state, "\x1b/incompatible\n");
    assert_order(*state, "remote ");
    press(*state, "\x1b/q");
    assert_shows(*state, "No VM passes the filter.");
}

static void an_open_vm_marks_estimates_and_gaps(void **state)
{
    struct fixture *fixture = *state;
    press(fixture, "\n");
    VEC_PUSH(&fixture->host.vms.items[2].findings, ((struct finding){"exit-storm", "Many exits."}));
    assert_true(view_wants_totals(&fixture->view));
    view_take_totals(&fixture->view, &fixture->host);
    assert_false(view_wants_totals(&fixture->view));
    assert_shows(fixture, "\n* Many exits.");
    assert_shows(fixture, "\nnginx 1 0.50 ~1.50 - - ");
    assert_shows(fixture, "cache-misses not-supported");
    assert_shows(fixture, "\n数据库数据…库数据库! 1 0.10 - - - ");
    assert_shows(fixture, "may be low: a cap on threads");
    assert_shows(fixture, "\n0 0.98 - - ");
    assert_shows(fixture, "\nhlt (idle) 10.0k 25.0% - - - ");
    press(fixture, "\x1bj\n");
    assert_shows(fixture, "\npostgres 1 0.20 - - - ");
    assert_shows(fixture, "instructions suspect");
    assert_null(strstr(fixture->text, "Many exits."));
}

static void a_pause_holds_the_screen_and_leaves_a_gap(void **state)
{
    struct fixture *fixture = *state;
    fixture->host.vms.items[2].host.vcpu_run_ns = 0;
    press(fixture, "\np");
    view_take_interval(&fixture->view, &fixture->host);
    assert_shows(fixture, "\nCPU 0.98 █ ");
    press(fixture, "p");
    view_take_interval(&fixture->view, &fixture->host);
    assert_shows(fixture, "\nCPU 0.00 █ ▁ ");
    vm_snapshot_deinit(&fixture->host.vms.items[--fixture->host.vms.count]);
    view_take_interval(&fixture->view, &fixture->host);
    assert_shows(fixture, "This VM has gone.");
}

static void the_cursor_stays_in_sight_on_a_full_host(void **state)
{
    struct fixture *fixture = *state;
    for (uint32_t i = 0; i < 200; i++) {
        char id[16];
        TEXT_FORMAT(id, "t%u", i);
        snapshot_add_host(snapshot_add_vm(&fixture->host, "twin", id), 1000 + i, 200 - i, 0);
    }
    view_take_interval(&fixture->view, &fixture->host);
    assert_shows(fixture, "182 below");
    press(fixture, "Gk");
    assert_shows(fixture, "\ntwin:1199 0.00");
    press(fixture, "\n");
    assert_shows(fixture, "\ntwin pid 1199");
}

static void any_keys_at_any_size_leave_the_way_out(void **state)
{
    static const char keys[] = "jkgGsr/pm?\n\x1b\x7fwx";
    struct fixture *fixture = *state;
    struct random random = random_seeded(7);
    for (int i = 0; i < 1000; i++) {
        view_take_key(&fixture->view, random_chance(&random, 0.2)
                                          ? (int)random_between(&random, 128, VIEW_KEY_END)
                                          : keys[random_below(&random, sizeof keys - 1)]);
        screen_of_size(fixture, (int)random_below(&random, 250), (int)random_below(&random, 40));
        assert_shows(fixture, fixture->view.typing ? "Esc clear" : "q quit");
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_list_fits_80_columns),
        TEST(what_was_not_measured_sorts_last_in_both_directions),
        TEST(filters_take_names_pids_and_states),
        TEST(an_open_vm_marks_estimates_and_gaps),
        TEST(a_pause_holds_the_screen_and_leaves_a_gap),
        TEST(the_cursor_stays_in_sight_on_a_full_host),
        TEST(any_keys_at_any_size_leave_the_way_out),
    };
    setlocale(LC_CTYPE, "C.UTF-8");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
