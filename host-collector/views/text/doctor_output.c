#include "views/text/doctor_output.h"

#include "base/text.h"
#include "views/text/formats.h"

enum {
    LINE_SIZE = 2 * CHECK_TEXT_SIZE
};

static const char *severity_of(const struct check_result *result)
{
    return result->outcome == CHECK_WARNING ? "warning" : "note";
}

static const char *describe(enum check_id id, const struct check_result *result, char line[LINE_SIZE])
{
    text_format(line, LINE_SIZE, "%s: %s", result->text, check_table[id].cost);
    return line;
}

/* One paragraph for each reason. */
static void write_unchecked(FILE *file, const struct check_result results[CHECK_COUNT])
{
    bool is_written[CHECK_COUNT] = {0};
    for (enum check_id first = 0; first < CHECK_COUNT; first++) {
        char line[LINE_SIZE] = "";
        for (enum check_id id = first; results[first].outcome == CHECK_UNCHECKED && id < CHECK_COUNT; id++) {
            if (is_written[id] || !text_equal(results[id].text, results[first].text))
                continue;
            is_written[id] = true;
            TEXT_APPEND(line, "%s%s", line[0] ? ", " : "", check_table[id].code);
        }
        if (line[0] && TEXT_APPEND(line, ": %s.", results[first].text))
            text_write_wrapped(file, fprintf(file, "  not checked:"), 4, line);
    }
}

void doctor_write_text(FILE *file, const struct vm_identity *vm,
                       const struct check_result results[CHECK_COUNT])
{
    size_t counts[CHECK_WARNING + 1] = {0};
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        counts[results[id].outcome]++;
    fprintf(file, "%s: %zu warning%s, %zu note%s, %zu checks passed.\n", vm->name, counts[CHECK_WARNING],
            counts[CHECK_WARNING] == 1 ? "" : "s", counts[CHECK_NOTE], counts[CHECK_NOTE] == 1 ? "" : "s",
            counts[CHECK_PASSED]);
    for (enum check_outcome outcome = CHECK_WARNING; outcome >= CHECK_NOTE; outcome--) {
        for (enum check_id id = 0; id < CHECK_COUNT; id++) {
            char line[LINE_SIZE];
            if (results[id].outcome != outcome)
                continue;
            describe(id, &results[id], line);
            TEXT_APPEND(line, ".");
            text_write_wrapped(
                file, fprintf(file, "  %s %s:", severity_of(&results[id]), check_table[id].code), 6, line);
            /* It may hold a command, which must stay on one line. */
            fprintf(file, "    fix: %s\n", check_fix(id, vm, line));
        }
    }
    write_unchecked(file, results);
}

void doctor_write_json(FILE *file, const struct vm_identity *vm,
                       const struct check_result results[CHECK_COUNT])
{
    json_t *findings = json_array(), *unchecked = json_array();
    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        const struct check_result *result = &results[id];
        char line[LINE_SIZE], fix[CHECK_TEXT_SIZE];
        if (result->outcome == CHECK_UNCHECKED)
            json_array_append_new(unchecked, json_pack("{ss so}", "code", check_table[id].code, "reason",
                                                       json_of_text(result->text)));
        else if (result->outcome != CHECK_PASSED)
            json_array_append_new(findings,
                                  json_pack("{ss ss ss so so}", "code", check_table[id].code, "severity",
                                            severity_of(result), "layer", check_table[id].layer, "message",
                                            json_of_text(describe(id, result, line)), "fix",
                                            json_of_text(check_fix(id, vm, fix))));
    }
    json_write_line(file, json_pack("{si ss so so so}", "schema", OUTPUT_SCHEMA, "type", "doctor", "vm",
                                    json_of_vm(vm), "findings", findings, "unchecked", unchecked));
}
