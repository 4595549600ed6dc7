#include "base/clock.h"
#include "base/text.h"
#include "cmd/serve/config.h"
#include "support/unit.h"

static int parse(struct config *config, const char *text, struct error *error)
{
    event_spec_vec events = {0};
    event_specs_parse(&events, "usual", NULL);
    int result = config_parse(config, "f.ini", text, strlen(text), &events, error);
    VEC_FREE(&events);
    return result;
}

/* `expected` is what the VM named `vm` counts: "NAME=KIND:ARGUMENT|...|EVENT|...". */
static void assert_counts(const char *text, const char *vm, const char *expected)
{
    struct config config = {0};
    struct error error;
    if (parse(&config, text, &error) < 0)
        fail_msg("%s, in:\n%s", error.text, text);
    struct vm_identity identity = {.id = "x"};
    TEXT_COPY(identity.name, vm);
    const struct watch *watch = config_watch_for(&config, &identity);
    char found[4096] = "";
    if (watch) {
        VEC_EACH(selector, &watch->selectors)
            TEXT_APPEND(found, "%s=%s:%s|", selector->name, target_kind_name(selector->kind),
                        selector->argument);
        VEC_EACH(event, &watch->events)
            TEXT_APPEND(found, "%s|", event->name);
    }
    config_deinit(&config);
    assert_string_equal(found, expected);
}

static void the_first_section_that_matches_applies(void **state)
{
    (void)state;
    const char *text =
        "[vm web9]\n[vm web[0-9]]\nname = a\nunit = b\nas = c\nevents = cs\n[vm w*]\nall = yes\n";
    assert_counts(text, "web1", "a=name:a|c=unit:b|cs|");
    assert_counts(text, "web9", "usual|");
    assert_counts(text, "web10", "all=all:|usual|");
    assert_counts(text, "db", "");
    assert_counts("[vm a]\nall = 1\nevents = its:own, its/own/, ITS_OWN", "a",
                  "all=all:|its:own|its/own/|ITS_OWN|");
}

static void files_as_people_type_them_mean_the_same(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "[vm web]\nname = a\nname = b\nevents = r1,r2\n",
        "\xef\xbb\xbf[vm web]\r\nname = a\r\nname = b\r\nevents = r1,r2",
        "[vm web]\rname=a,b\revents=r1\revents=r2\r",
        "[VM web]\nNAME = a, b,\nEvents: r1 , r2,\n",
        "  [ vm \t web ]  \n\n\t name\t=\ta  \n    name = b\n  events = r1, r2 \n",
        "[vm \"web\"]\nname = \"a\", 'b'\nevents = \"r1, r2\"\n",
        "[vm web]\nname =\xc2\xa0"
        "a\xc2\xa0\nname = b\nevents = \"r1\", \"r2\"\n",
        "# [vm *]\n; all = yes\n[vm web] # [1]\nname = a ; it's one, two\nname = \"b\"# b\nevents = r1,r2\t# "
        "z\n",
    };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        assert_counts(texts[i], "web", "a=name:a|b=name:b|r1|r2|");
}

static void quotes_keep_what_would_be_syntax(void **state)
{
    (void)state;
    assert_counts("[vm 'db, main']\nname = a, \"b #c\"\nmatch = \"x ;y\"\nmatch = a{1,2} b=c;d\n", "db, main",
                  "a=name:a|b #c=name:b #c|x ;y=match:x ;y|a{1,2} b=c;d=match:a{1,2} b=c;d|usual|");
}

static void long_lines_are_read_whole(void **state)
{
    (void)state;
    char name[101] = "", pattern[251] = "", text[8192], expected[1024];
    memset(name, 'v', sizeof name - 1);
    memset(pattern, 'p', sizeof pattern - 1);
    TEXT_FORMAT(text, "# %s all = yes\n[vm %s]\nmatch =%500s%s # %s\nas = m\n", pattern, name, "", pattern,
                pattern);
    TEXT_FORMAT(expected, "m=match:%s|usual|", pattern);
    assert_counts(text, name, expected);
}

static void the_command_line_wins_over_the_serve_section(void **state)
{
    (void)state;
    struct config config = {0};
    assert_int_equal(parse(&config,
                           "[Serve]\nlisten = [::1]:1\ninterval = 2.5 S\nexits = Time\nhost_events = cycles\n"
                           "agent = a=unix:/a\n",
                           NULL),
                     0);
    struct measure_options measure = {.exits = EXITS_OFF, .exits_given = true};
    config_complete_measure(&config, &measure);
    assert_string_equal(config.listen.host, "::1");
    assert_int_equal(measure.interval_ns, 2500 * NS_PER_MS);
    assert_int_equal(measure.exits, EXITS_OFF);
    assert_int_equal(measure.host_events.count, 1);
    assert_string_equal(measure.filter.agents.items[0].address.path, "/a");
    measure_options_deinit(&measure);
    config_deinit(&config);
}

static void anything_else_is_refused_with_its_line_and_cause(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"name = a", "f.ini:1: ", "belongs under a heading"},
        {"\n\n[web]", "f.ini:3: ", "no section [web]"},
        {"[vm]", "f.ini:1: ", "needs a name"},
        {"[vm a", "f.ini:1: ", "must end with"},
        {"[vm a] name = b", "f.ini:1: ", "stand alone"},
        {"[vm a b]", "f.ini:1: ", "one name or glob"},
        {"[vm *]\n[vm a*]", "f.ini:2: ", "never apply"},
        {"[vm a*]\n[vm ab]", "f.ini:2: ", "[vm a*] on line 1"},
        {"[vm a]\r\nnginx\r\nname = b", "f.ini:2: ", "\"nginx\" is not"},
        {"[vm a]\nevnts = a", "f.ini:2: ", "the nearest is \"events\""},
        {"[vm a]\nname = # none", "f.ini:2: ", "has no value"},
        {"[vm a]\nname = a b", "f.ini:2: ", "one name or several"},
        {"[vm a]\nname = \"a, b\"", "f.ini:2: ", "is ambiguous"},
        {"[vm a]\nname = \"a", "f.ini:2: ", "no closing quote"},
        {"[vm a]\nname = “a”", "f.ini:2: ", "typographic"},
        {"[vm a]\nname = a, a", "f.ini:2: ", "two targets"},
        {"[vm a]\nname = a, b\nas = c", "f.ini:3: ", "names one target"},
        {"[vm a]\nname = \x1b[2J", "f.ini:2: ", "control character 0x1b"},
        {"[vm a]\nall = maybe", "f.ini:2: ", "yes or no"},
        {"[vm a]\nall = yes\nall = no", "f.ini:3: ", "twice"},
        {"[vm a]\nevents = cs\n[vm b]", "f.ini:1: ", "no target"},
        {"[vm a]\nall = 1\nevents = a b", "f.ini:3: ", "commas"},
        {"[vm a]\nall = 1\nevents = {a,b", "f.ini:3: ", "closing brace"},
        {"[vm a]\nall = 1\nevents = cycles:G", "f.ini:3: ", "host-events"},
        {"[vm a]\nall = 1\nevents = cs, cycels:u", "f.ini:3: ", "the nearest is \"cycles\""},
        {"[vm a]\nmatch = (", "f.ini:2: ", "regular expression"},
        {"[vm a]\nexits = off", "f.ini:2: ", "under [serve]"},
        {"[serve]\ninterval = 1000", "f.ini:2: ", "no unit"},
        {"[serve]\ninterval = 1ms", "f.ini:2: ", "10"},
        {"[serve]\nhost-events = cycels", "f.ini:2: ", "no such event"},
        {"[serve]\nlisten = 9817", "f.ini:2: ", "write it like"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct config config = {0};
        struct error error = {.text = "no fault"};
        parse(&config, cases[i][0], &error);
        if (!text_after(error.text, cases[i][1]) || !strstr(error.text, cases[i][2]))
            fail_msg("%s, in:\n%s", error.text, cases[i][0]);
        assert_int_equal(config.sections.count, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_section_that_matches_applies),
        cmocka_unit_test(files_as_people_type_them_mean_the_same),
        cmocka_unit_test(quotes_keep_what_would_be_syntax),
        cmocka_unit_test(long_lines_are_read_whole),
        cmocka_unit_test(the_command_line_wins_over_the_serve_section),
        cmocka_unit_test(anything_else_is_refused_with_its_line_and_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
