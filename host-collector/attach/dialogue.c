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

int dialogue_fail(const struct libvirt *libvirt, const struct error *error)
{
    log_message("%s: %s", libvirt->vm.identity.name, error->text);
    for (const char *line = libvirt->fix; *line;) {
        int length = (int)strcspn(line, "\n");
        fprintf(stderr, "%s%.*s\n", line == libvirt->fix ? "  fix: " : "  ", length, line);
        line += length + (line[length] == '\n');
    }
    return STATUS_FAILED;
}

int dialogue_check_access(struct libvirt *libvirt, struct error *error)
{
    if (!libvirt->vm.identity.exe[0]) {
        libvirt_set_fix(libvirt, "run it with sudo.");
        return error_set(error, "changing another user's VM takes root");
    }
    if (libvirt->vm.manager == VM_MANAGER_LIBVIRT && libvirt->vm.identity.state == VM_STATE_PAUSED) {
        libvirt_set_fix(libvirt, "let it run:\n  virsh resume %s", libvirt->domain_word);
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
        dialogue_say("This is a dry run: nothing was changed. The guest was not asked, so a real run may "
                     "need fewer steps.");
        return false;
    }
    if (!options->is_confirmed && !user_agrees()) {
        fflush(stdout);
        log_message("no step was taken; answer y, or pass --yes");
        *status = STATUS_FAILED;
        return false;
    }
    interrupt_arm();
    return true;
}
