#include <string.h>

#include "analysis/doctor/judges.h"

const struct check_type check_table[CHECK_COUNT] = {
#define CHECK(id, code, layer, cost, ...) {code, layer, cost, {__VA_ARGS__}},
#include "analysis/doctor/checks.def"
};

void check_say(struct check_result *result, enum check_outcome outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    result->outcome = outcome;
    text_vformat(result->text, sizeof result->text, format, arguments);
    va_end(arguments);
}

static bool require(const void *part, struct check_result *result, const char *reason)
{
    if (!part)
        check_say(result, CHECK_UNCHECKED, "%s", reason);
    return part != NULL;
}

bool check_has_guest(const struct inspection *seen, struct check_result *result)
{
    return require(seen->guest, result, "it needs an answer from an agent of this version");
}

bool check_has_host(const struct inspection *seen, struct check_result *result)
{
    return require(seen->host, result, "it can be seen only from the VM's host");
}

bool check_has_placement(const struct inspection *seen, struct check_result *result)
{
    return check_has_host(seen, result) &&
           require(seen->placement, result, "the VMM's process could not be read");
}

bool check_has_config(const struct inspection *seen, struct check_result *result)
{
    return check_has_host(seen, result) &&
           require(seen->config, result, "only QEMU's command line and libvirt's XML are read");
}

void checks_run(const struct inspection *inspection, struct check_result results[CHECK_COUNT])
{
    static void (*const functions[CHECK_COUNT])(const struct inspection *, struct check_result *) = {
#define CHECK(id, ...) judge_##id,
#include "analysis/doctor/checks.def"
    };
    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        results[id].outcome = CHECK_PASSED;
        results[id].text[0] = '\0';
        functions[id](inspection, &results[id]);
    }
}

void checks_mark(const struct check_result results[CHECK_COUNT], struct vm_identity *vm)
{
    vm->warnings = vm->notes = 0;
    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        vm->warnings |= (uint64_t)(results[id].outcome == CHECK_WARNING) << id;
        vm->notes |= (uint64_t)(results[id].outcome == CHECK_NOTE) << id;
    }
}

/* The VMM's owner chooses the name, and the fix may be pasted into a root shell. */
static const char *name_for_commands(const struct vm_identity *vm, char alias[VM_NAME_SIZE])
{
    size_t cursor = 0;
    const char *name =
        vm->platform == VM_PLATFORM_PROXMOX && vm_next_alias(vm, &cursor, alias) ? alias : vm->name;
    if (text_is_shell_word(name))
        return name;
    return vm->platform == VM_PLATFORM_LIBVIRT && text_is_shell_word(vm->uuid) ? vm->uuid : "NAME";
}

const char *check_fix(enum check_id id, const struct vm_identity *vm, char text[CHECK_TEXT_SIZE])
{
    const char *const *fixes = check_table[id].fixes;
    const char *rest = fixes[vm->platform] ? fixes[vm->platform] : fixes[VM_PLATFORM_OTHER];
    char alias[VM_NAME_SIZE];
    text[0] = '\0';
    for (const char *place; (place = strstr(rest, "NAME")); rest = place + strlen("NAME"))
        text_append(text, CHECK_TEXT_SIZE, "%.*s%s", (int)(place - rest), rest, name_for_commands(vm, alias));
    text_append(text, CHECK_TEXT_SIZE, "%s", rest);
    return text;
}
