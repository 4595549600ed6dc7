#include "attach/dialogue.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "attach/interrupt.h"
#include "base/command.h"
#include "base/log.h"
#include "base/text.h"

void dialogue_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

int dialogue_fail(const struct virsh *virsh, const struct error *error)
{
    log_message("%s: %s", virsh->vm.identity.name, error->text);
    for (const char *line = virsh->fix; *line;) {
        int length = (int)strcspn(line, "\n");
        fprintf(stderr, "%s%.*s\n", line == virsh->fix ? "  fix: " : "  ", length, line);
        line += length + (line[length] == '\n');
    }
    return STATUS_FAILED;
}

int dialogue_check_access(struct virsh *virsh, struct error *error)
{
    if (!virsh->vm.identity.exe[0]) {
        virsh_set_fix(virsh, "run it with sudo.");
        return error_set(error, "changing another user's VM takes root");
    }
    if (virsh->vm.manager == VM_MANAGER_LIBVIRT && virsh->vm.identity.state == VM_STATE_PAUSED) {
        virsh_set_fix(virsh, "let it run:\n  virsh resume %s", virsh->domain_word);
        return error_set(error, "the VM is paused");
    }
    return 0;
}

static bool user_agrees(void)
{
    char answer[16] = "";
    fputs("Go on? [y/N] ", stdout);
    fflush(stdout);
    if (!fgets(answer, sizeof answer, stdin) || !isatty(STDIN_FILENO))
        putchar('\n');
    answer[strcspn(answer, " \r\n")] = '\0';
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0;
}

bool dialogue_confirm(const struct attach_options *options, int *status)
{
    *status = STATUS_OK;
    if (options->is_dry_run) {
        dialogue_say("This is a dry run: nothing was changed.");
        return false;
    }
    if (!options->is_confirmed && !user_agrees()) {
        fflush(stdout);
        log_message("nothing was changed; answer y, or pass --yes");
        *status = STATUS_FAILED;
        return false;
    }
    interrupt_arm();
    return true;
}
