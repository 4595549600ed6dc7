#include "attach/guest_reply.h"

#include <netinet/in.h>
#include <resolv.h>
#include <string.h>

#include "base/text.h"

json_t *guest_reply_result(const void *bytes, size_t size)
{
    json_t *reply = json_loadb(bytes, size, 0, NULL), *result = json_incref(json_object_get(reply, "return"));
    json_decref(reply);
    return result;
}

static bool is_enabled(const json_t *commands, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(commands); i++) {
        const json_t *command = json_array_get(commands, i);
        const char *name = json_string_value(json_object_get(command, "name"));
        if (name && text_equal(name, wanted))
            return json_is_true(json_object_get(command, "enabled"));
    }
    return false;
}

const char *guest_reply_missing_command(const json_t *info, bool needs_files)
{
    static const char *const needed[] = {"guest-exec", "guest-exec-status", "guest-file-open",
                                         "guest-file-write", "guest-file-close"};
    for (size_t i = 0; i < (needs_files ? ARRAY_COUNT(needed) : 2); i++) {
        if (!is_enabled(json_object_get(info, "supported_commands"), needed[i]))
            return needed[i];
    }
    return NULL;
}

/* Decodes as much of a stream as fits. */
static bool decode_stream(const json_t *status, const char *key, char text[GUEST_TEXT_SIZE])
{
    const char *encoded = json_string_value(json_object_get(status, key));
    char start[(GUEST_TEXT_SIZE - 2) / 3 * 4 + 1];
    TEXT_COPY(start, encoded ? encoded : "");
    int size = b64_pton(start, (unsigned char *)text, GUEST_TEXT_SIZE - 1);
    text[MAX(size, 0)] = '\0';
    return size >= 0;
}

int guest_reply_process(const json_t *status, struct guest_process *process, struct error *error)
{
    const json_t *exited = json_object_get(status, "exited"), *code = json_object_get(status, "exitcode");
    *process =
        (struct guest_process){.has_exited = json_is_true(exited),
                               .has_succeeded = json_is_integer(code) && json_integer_value(code) == 0};
    char complaint[GUEST_TEXT_SIZE];
    if (!json_is_boolean(exited) || !decode_stream(status, "out-data", process->output) ||
        !decode_stream(status, "err-data", complaint))
        return error_set(error, "qemu-guest-agent's answer to guest-exec-status is malformed");
    for (char *newline = complaint; (newline = strchr(newline, '\n'));)
        *newline = newline[1] ? ' ' : '\0';
    TEXT_CLEAN(process->complaint, complaint);
    return 0;
}

/* The output has a word, and perhaps a space and a value, on each line. `value` may be NULL. */
static bool find_line(const char *output, const char *word, char value[32])
{
    for (const char *line = output; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        const char *rest = text_after(line, word);
        if (!rest || !strchr(" \n", *rest))
            continue;
        char raw[32];
        rest += *rest == ' ';
        TEXT_FORMAT(raw, "%.*s", (int)strcspn(rest, "\n"), rest);
        if (value)
            text_clean(value, sizeof raw, raw);
        return true;
    }
    return false;
}

int guest_reply_state(const char *output, struct guest_state *state, struct error *error)
{
    *state = (struct guest_state){
        .is_root = find_line(output, "root", NULL),
        .is_confined = find_line(output, "confined", NULL),
        .has_transient_files = find_line(output, "transient-files", NULL),
        .has_persistent_files = find_line(output, "persistent-files", NULL),
        .is_persistent = find_line(output, "enabled", NULL),
        .own_agent_runs = find_line(output, "own-agent", NULL),
        .other_agent_runs = find_line(output, "other-agent", NULL),
    };
    state->has_systemd = find_line(output, "systemd", state->systemd_version);
    find_line(output, "release", state->release);
    find_line(output, "missing", state->missing_tool);
    if (!find_line(output, "system", state->system) || !find_line(output, "machine", state->machine))
        return error_set(error, "the guest's description of itself is malformed");
    return 0;
}
