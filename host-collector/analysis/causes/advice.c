/* Builds the commands that are suggested. A name is the guest's or the VMM's to choose, and the command may
 * be pasted into a root shell. */
#include "analysis/causes/explain.h"
#include "base/text.h"

/* Returns whether it fitted. */
static bool append_word(char *text, size_t size, const char *word)
{
    bool is_plain =
        !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:@,+=-")];
    text_append(text, size, is_plain ? " " : " '");
    for (const char *rest = word; *rest; rest += *rest == '\'') {
        int length = (int)strcspn(rest, "'");
        text_append(text, size, "%.*s%s", length, rest, rest[length] ? "'\\''" : "");
        rest += length;
    }
    return text_append(text, size, "%s", is_plain ? "" : "'") && strlen(text) + 1 < size;
}

/* A glob that matches just that name. */
static void escape_glob(const char *name, char *glob, size_t size)
{
    glob[0] = '\0';
    for (; *name && strlen(glob) + 3 < size; name++) {
        char *end = glob + strlen(glob);
        if (strchr("*?[\\", *name))
            *end++ = '\\';
        end[0] = *name;
        end[1] = '\0';
    }
}

/* Returns false if it is not known what selects the target. */
static bool append_selector(char *text, size_t size, const struct target_snapshot *target)
{
    static const char *const flags[TARGET_KIND_COUNT] = {
        [TARGET_NAME] = "-n",         [TARGET_PID] = "-p",
        [TARGET_MATCH] = "--match",   [TARGET_UNIT] = "--unit",
        [TARGET_CGROUP] = "--cgroup", [TARGET_TOP] = "-n",
        [TARGET_COMMAND] = "-n",      [TARGET_THREAD] = "-t",
        [TARGET_ALL] = "-a",          [TARGET_CONTAINER] = "--container",
        [TARGET_POD] = "--pod"};
    const char *argument = target->argument[0] ? target->argument : target->name;
    char glob[2 * TARGET_NAME_SIZE];
    enum target_kind kind = target->kind;
    if (kind == TARGET_TOP && (text_after(argument, CONTAINER_LABEL) || text_after(argument, POD_LABEL))) {
        kind = text_after(argument, POD_LABEL) ? TARGET_POD : TARGET_CONTAINER;
        argument = strchr(argument, ' ') + 1;
    }
    /* A value that starts with a dash must be joined to its flag. */
    bool is_joined = argument[0] == '-';
    const char *flag = is_joined && text_equal(flags[kind], "-n") ? "--name" : flags[kind];
    if (target->kind == TARGET_TOP || target->kind == TARGET_COMMAND) {
        escape_glob(argument, glob, sizeof glob);
        if (text_ends_with(glob, "..."))
            text_copy(glob + strlen(glob) - strlen("..."), sizeof "*", "*");
        argument = glob;
    }
    if (target->kind == TARGET_ALL)
        return text_append(text, size, " %s", flag);
    if (text_equal(target->argument, "-"))
        return false;
    char joined[sizeof glob + 16];
    TEXT_FORMAT(joined, "%s=%s", flag, argument);
    return is_joined ? append_word(text, size, joined)
                     : text_append(text, size, " %s", flag) && append_word(text, size, argument);
}

void cause_suggest(struct cause *cause, struct subject subject, const char *command, const char *flags)
{
    cause->command = command;
    if ((subject.target && !append_selector(cause->arguments, sizeof cause->arguments, subject.target)) ||
        !TEXT_APPEND(cause->arguments, "%s", flags))
        TEXT_COPY(cause->arguments, flags);
}

/* Returns false for a guest of a recording whose agent's address is not known. */
static bool append_vm(char *text, size_t size, const struct vm_identity *vm, const char *agent,
                      bool with_flag)
{
    char id[VM_ID_SIZE + 8];
    TEXT_FORMAT(id, "id:%s", vm->id);
    if (!agent && !vm->pid && strchr(vm->name, ':'))
        agent = vm->name;
    if (vm->pid)
        text_append(text, size, "%s", with_flag ? " --vm" : "");
    if (vm->pid)
        append_word(text, size, text_is_shell_word(vm->name) ? vm->name : id);
    if (agent && with_flag)
        return text_append(text, size, " --agent") && append_word(text, size, agent);
    return vm->pid || (text_equal(vm->id, "local") && text_append(text, size, " --local"));
}

const char *cause_advice(const struct cause *cause, const struct vm_identity *vm, const char *agent,
                         char text[CAUSE_ADVICE_SIZE])
{
    text_copy(text, CAUSE_ADVICE_SIZE, cause->advice);
    if (!cause->command)
        return text;
    char command[CAUSE_ADVICE_SIZE];
    TEXT_FORMAT(command, "vmperf %s", cause->command);
    if (append_vm(command, sizeof command, vm, agent, !text_equal(cause->command, "attach")))
        TEXT_APPEND(command, "%s", cause->arguments);
    else
        TEXT_FORMAT(command, "the %s command of vmperf, with this guest's --agent", cause->command);
    text_append(text, CAUSE_ADVICE_SIZE, "%s%s", text[0] ? ": " : "", command);
    return text;
}
