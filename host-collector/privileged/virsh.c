/*
 * Runs libvirt's client for `attach` and `detach`. The main process chooses among a few fixed commands, and
 * reads their output itself. The first request fixes the domain, before anything has been read from a guest.
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "libvirt/domain_xml.h"
#include "privileged/handlers.h"

#define LOCK_FILE "/run/vmperf-attach.lock"

/* Two runs for one VM would undo each other's steps. The lock is on one byte for each VMM, and lasts as the
 * broker does. */
static int choose_domain(struct virsh_state *virsh, const struct vm_process *vm, struct error *error)
{
    if (vm->manager != VM_MANAGER_LIBVIRT || (virsh->uuid[0] && !text_equal(virsh->uuid, vm->identity.uuid)))
        return refuse_unplanned(error);
    if (virsh->uuid[0])
        return 0;
    AUTO_CLOSE int fd = open(LOCK_FILE, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = vm->identity.pid, .l_len = 1};
    if (fd < 0)
        return error_errno(error, errno, LOCK_FILE);
    if (fcntl(fd, F_SETLK, &lock) < 0)
        return error_set(error, "another vmperf attach or detach is working on this VM");
    scope_take_fd(&fd);
    TEXT_COPY(virsh->uuid, vm->identity.uuid);
    return 0;
}

static void append(byte_vec *line, const char *text)
{
    byte_vec_append(line, text, strlen(text));
}

/* Nothing but the closing quote is special to virsh inside single quotes. */
static bool add_guest_commands(const struct broker_call *call, byte_vec *line)
{
    /* A copy, because the main process can write to the original at any time. */
    AUTO_FREE struct guest_commands *commands =
        memory_copy(call->state->plan->guest_commands, sizeof *commands);
    commands->text[sizeof commands->text - 1] = '\0';
    for (const char *next = commands->text; *next; next++) {
        if (*next != '\n' && (*next < ' ' || *next > '~' || *next == '\''))
            return false;
    }
    char start[128], *rest;
    TEXT_FORMAT(start, "qemu-agent-command %s --timeout %u '", call->vm.identity.uuid,
                (unsigned)MIN(call->request.value, 86400));
    size_t count = 0;
    for (const char *command = strtok_r(commands->text, "\n", &rest); command;
         command = strtok_r(NULL, "\n", &rest)) {
        if (command[0] != '{' || ++count > GUEST_COMMANDS_MAX)
            return false;
        append(line, start);
        append(line, command);
        append(line, "';");
    }
    return count > 0;
}

/* The domain is named by its UUID, which discovery has checked to be one. */
static bool make_command_line(const struct broker_call *call, byte_vec *line)
{
    static const char *const commands[][2] = {
        [VIRSH_DUMP_LIVE] = {"dumpxml ", ""},
        [VIRSH_DUMP_DEFINITION] = {"dumpxml ", " --inactive"},
        [VIRSH_LIST_DEFINED] = {"list --persistent --uuid", NULL},
        [VIRSH_ADD_VSOCK_LIVE] = {"attach-device ", " /dev/stdin --live"},
        [VIRSH_ADD_VSOCK_TO_DEFINITION] = {"attach-device ", " /dev/stdin --config"},
        [VIRSH_REMOVE_VSOCK_LIVE] = {"detach-device-alias ", " " DOMAIN_OWN_VSOCK_ALIAS " --live"},
        [VIRSH_REMOVE_VSOCK_FROM_DEFINITION] = {"detach-device-alias ",
                                                " " DOMAIN_OWN_VSOCK_ALIAS " --config"},
    };
    uint32_t action = call->request.index;
    if (action >= ARRAY_COUNT(commands))
        return action == VIRSH_GUEST_COMMANDS && add_guest_commands(call, line);
    append(line, commands[action][0]);
    if (commands[action][1]) {
        append(line, call->vm.identity.uuid);
        append(line, commands[action][1]);
    }
    return true;
}

static int open_device_xml(void)
{
    static const char xml[] =
        "<vsock model='virtio'><cid auto='yes'/><alias name='" DOMAIN_OWN_VSOCK_ALIAS "'/></vsock>\n";
    AUTO_CLOSE int fd = memfd_create("vsock.xml", MFD_CLOEXEC);
    return fd < 0 || pwrite(fd, xml, strlen(xml), 0) < 0 ? -1 : scope_take_fd(&fd);
}

/* In a session of its own, so that Ctrl-C does not end it in the middle of a change. Returns an errno value.
 */
static int spawn(const char *line, const int streams[3], pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

    char *const arguments[] = {"virsh", "--quiet", "--connect", "qemu:///system", (char *)line, NULL};
    char *const environment[] = {"LC_ALL=C", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL};
    int code = posix_spawnp(pid, "virsh", &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static int start(struct broker_call *call, const char *line, struct error *error)
{
    int streams[3] = {open_device_xml(), -1, -1};
    int code = streams[0] < 0 ? errno : 0;
    for (int i = 1; i < 3 && !code; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0) {
            code = errno;
            break;
        }
        VEC_PUSH(&call->reply.fds, ends[0]);
        streams[i] = ends[1];
    }
    code = code ? code : spawn(line, streams, &call->state->virsh.pid);
    for (int i = 0; i < 3; i++)
        scope_close(&streams[i]);
    return code ? error_errno(error, code, "cannot run virsh") : 0;
}

int handle_start_virsh(struct broker_call *call, struct error *error)
{
    struct virsh_state *virsh = &call->state->virsh;
    if (choose_domain(virsh, &call->vm, error) < 0)
        return -1;
    byte_vec line = {0};
    bool is_allowed = !virsh->pid && make_command_line(call, &line);
    VEC_PUSH(&line, '\0');
    int result = is_allowed ? start(call, (const char *)line.items, error) : refuse_unplanned(error);
    VEC_FREE(&line);
    return result;
}

int handle_finish_virsh(struct broker_call *call, struct error *error)
{
    pid_t pid = call->state->virsh.pid;
    if (!pid)
        return refuse_unplanned(error);
    call->state->virsh.pid = 0;
    if (call->request.index)
        kill(-pid, SIGKILL);
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_errno(error, errno, "cannot wait for virsh");
    VEC_PUSH(&call->reply.data, status == 0);
    return 0;
}
