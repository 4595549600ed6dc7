#include "base/options.h"

#include <stdio.h>
#include <string.h>

#include "base/command.h"
#include "base/text.h"

enum {
    HELP_COLUMN = 28
};

struct option_parser {
    struct options *options;
    char **next; /* the arguments that are left, terminated by NULL */
    struct error error;
};

static void print_spec(const struct option_spec *spec)
{
    char flags[80] = "  ";
    if (spec->letter)
        TEXT_APPEND(flags, "-%c%s", spec->letter, spec->name ? ", " : "");
    if (spec->name)
        TEXT_APPEND(flags, "%s--%s", spec->letter ? "" : "    ", spec->name);
    if (spec->argument)
        TEXT_APPEND(flags, " %s", spec->argument);
    if (strlen(flags) >= HELP_COLUMN) {
        puts(flags);
        flags[0] = '\0';
    }
    for (const char *line = spec->help; *line; flags[0] = '\0') {
        int length = (int)strcspn(line, "\n");
        printf("%-*s%.*s\n", HELP_COLUMN, flags, length, line);
        line += length + (line[length] == '\n');
    }
}

static void print_help(const struct options *options)
{
    printf("usage: %s\n\n%s\n", options->usage, options->about);
    for (size_t i = 0; i < options->group_count; i++) {
        if (options->groups[i].title)
            printf("\n%s:\n", options->groups[i].title);
        for (const struct option_spec *spec = options->groups[i].specs; spec->help; spec++)
            print_spec(spec);
    }
    if (options->examples)
        printf("\nExamples:\n%s\n", options->examples);
}

const char *option_hint_find(const struct option_hint *hints, const char *flag)
{
    for (const struct option_hint *hint = hints; hint && hint->flag; hint++)
        if (text_equal(hint->flag, flag))
            return hint->advice;
    return NULL;
}

static int refuse_flag(struct option_parser *parser, const char *flag, const char *nearest)
{
    const char *advice = option_hint_find(parser->options->hints, flag);
    if (advice)
        return error_set(&parser->error, "there is no option %s here: %s", flag, advice);
    return error_set(&parser->error, "unknown option %s; the nearest is %s", flag, nearest);
}

/* Finds "-x" or "--name". `typed` is the whole argument, which says more about what was meant. */
static const struct option_spec *find_spec(struct option_parser *parser, const char *flag, const char *typed,
                                           const struct option_group **group)
{
    struct text_nearest nearest = {.typed = flag[1] == '-' ? flag : typed};
    text_nearest_offer(&nearest, "--help");
    for (size_t i = 0; i < parser->options->group_count; i++) {
        *group = &parser->options->groups[i];
        for (const struct option_spec *spec = (*group)->specs; spec->help; spec++) {
            char spellings[2][64] = {"", ""};
            if (spec->letter)
                TEXT_FORMAT(spellings[0], "-%c", spec->letter);
            if (spec->name)
                TEXT_FORMAT(spellings[1], "--%s", spec->name);
            for (size_t k = 0; k < 2; k++) {
                if (text_equal(spellings[k], flag))
                    return spec;
                if (spellings[k][0])
                    text_nearest_offer(&nearest, spellings[k]);
            }
        }
    }
    refuse_flag(parser, flag, nearest.best);
    return NULL;
}

/* A flag that takes no value in another tool has a hint, for the case that the next flag was taken as its
 * value. */
static int refuse_dash(struct option_parser *parser, const struct option_spec *spec, const char *flag,
                       const char *value)
{
    const char *advice = option_hint_find(parser->options->hints, flag);
    if (advice)
        return error_set(&parser->error, "%s %s; for a value that starts with a dash, write --%s=%s", flag,
                         advice, spec->name, value);
    return 0;
}

static int apply(struct option_parser *parser, const struct option_group *group,
                 const struct option_spec *spec, const char *flag, const char *value)
{
    if (value && !spec->argument)
        return error_set(&parser->error, "%s takes no value", flag);
    if (!value && spec->argument) {
        if (!*parser->next || text_equal(*parser->next, "--"))
            return error_set(&parser->error, "%s needs a value: %s %s", flag, flag, spec->argument);
        value = *parser->next++;
        if (value[0] == '-' && refuse_dash(parser, spec, flag, value) < 0)
            return -1;
    }
    return group->apply(group->target, spec->id, value, &parser->error);
}

static int parse_long(struct option_parser *parser, const char *argument)
{
    char flag[128];
    int length = (int)strcspn(argument, "=");
    TEXT_FORMAT(flag, "%.*s", length, argument);
    const struct option_group *group;
    const struct option_spec *spec = find_spec(parser, flag, argument, &group);
    return spec ? apply(parser, group, spec, flag, argument[length] ? argument + length + 1 : NULL) : -1;
}

static int parse_letters(struct option_parser *parser, const char *argument)
{
    for (const char *letter = argument + 1; *letter; letter++) {
        const char flag[] = {'-', *letter, '\0'};
        const struct option_group *group;
        const struct option_spec *spec = find_spec(parser, flag, argument, &group);
        if (!spec)
            return -1;
        if (spec->argument)
            return apply(parser, group, spec, flag, letter[1] ? letter + 1 : NULL);
        if (apply(parser, group, spec, flag, NULL) < 0)
            return -1;
    }
    return 0;
}

static int add_operand(struct option_parser *parser, const char *argument)
{
    struct options *options = parser->options;
    if (options->operand_count < options->most_operands) {
        options->operands[options->operand_count++] = argument;
        return 0;
    }
    if (options->takes_command)
        return error_set(&parser->error,
                         !argument[strspn(argument, "0123456789")]
                             ? "unexpected argument \"%s\"; put commas, not spaces, between ids: -p PID,%s"
                             : "unexpected argument \"%s\"; to run it, write \"-- %s\"",
                         argument, argument);
    return error_set(&parser->error, "unexpected argument \"%s\"; usage: %s", argument, options->usage);
}

static int parse_rest(struct option_parser *parser)
{
    if (parser->options->takes_command) {
        if (!*parser->next)
            return error_set(&parser->error, "a command must follow \"--\"");
        parser->options->command = parser->next;
        return 0;
    }
    while (*parser->next)
        if (add_operand(parser, *parser->next++) < 0)
            return -1;
    return 0;
}

static int parse_arguments(struct option_parser *parser)
{
    while (*parser->next) {
        const char *argument = *parser->next++;
        if (text_equal(argument, "--"))
            return parse_rest(parser);
        int result;
        if (argument[0] != '-' || !argument[1])
            result = add_operand(parser, argument);
        else
            result = argument[1] == '-' ? parse_long(parser, argument) : parse_letters(parser, argument);
        if (result < 0)
            return -1;
    }
    return 0;
}

bool options_parse(struct options *options, int argc, char **argv, int *status)
{
    for (int i = 1; i < argc && !text_equal(argv[i], "--"); i++) {
        if (text_equal(argv[i], "--help") || text_equal(argv[i], "-h")) {
            print_help(options);
            *status = STATUS_OK;
            return false;
        }
    }
    struct option_parser parser = {.options = options, .next = argv + 1};
    int result = parse_arguments(&parser);
    if (result == 0 && options->operand_count < options->least_operands)
        result = error_set(&parser.error, "an argument is missing; usage: %s", options->usage);
    if (result < 0)
        *status = command_fail(STATUS_USAGE, &parser.error);
    return result == 0;
}
