#include "privileged/broker_main.h"

#include <fcntl.h>
#include <signal.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "privileged/dial.h"
#include "privileged/discover/discovery.h"
#include "privileges/capability.h"
#include "privsep/channel.h"
#include "privsep/privileges.h"

struct privileged {
    const struct broker_plan *plan;
    struct discovery *discovery; /* NULL unless the plan asks for it */
    struct dialler dialler;
    uint64_t command_start_ticks;
    bool may_look_everywhere; /* then what stays hidden is a security module's doing, and no right is missing
                               */
};

/* A terminal and systemd signal both processes, and the caller still needs this one for its totals. */
static void ignore_signals(void)
{
    static const int ignored[] = {SIGINT,  SIGQUIT, SIGHUP,  SIGTERM, SIGTSTP,
                                  SIGTTIN, SIGTTOU, SIGPIPE, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < ARRAY_COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* A pipe or socket that stayed open here would hide the caller's closing of it from the other end. */
static void close_inherited(int channel)
{
    int_vec fds = {0};
    file_list_numbers(&fds, "/proc/self/fd");
    VEC_EACH(fd, &fds) {
        if (*fd != channel && *fd != STDERR_FILENO)
            close(*fd);
    }
    VEC_FREE(&fds);
    int null;
    do
        null = open("/dev/null", O_RDWR | O_CLOEXEC);
    while (null >= 0 && null <= STDERR_FILENO);
    if (null >= 0)
        close(null);
}

static int scan(struct privileged *self, uint64_t known, struct broker_message *reply, struct error *error)
{
    struct channel_scan head = {0};
    if (self->discovery) {
        if (discovery_scan(self->discovery, error) < 0)
            return -1;
        head =
            (struct channel_scan){discovery_generation(self->discovery), discovery_hidden(self->discovery)};
    }
    if (self->may_look_everywhere)
        head.hidden = 0;
    byte_vec_append(&reply->data, &head, sizeof head);
    if (self->discovery && head.generation != known) {
        VEC_EACH(vm, discovery_vms(self->discovery))
            byte_vec_append(&reply->data, vm, sizeof *vm);
    }
    return 0;
}

static int give_fd(struct broker_message *reply, int fd)
{
    if (fd < 0)
        return -1;
    VEC_PUSH(&reply->fds, fd);
    return 0;
}

static int do_file(const struct broker_file *file, struct broker_message *reply, struct error *error)
{
    if (file->action == BROKER_FILE_RENAME && rename(file->path, file->destination) < 0)
        return error_errno(error, errno, "cannot rename %s to %s", file->path, file->destination);
    if (file->action == BROKER_FILE_REMOVE && unlink(file->path) < 0 && errno != ENOENT)
        return error_errno(error, errno, "cannot remove %s", file->path);
    /* Not blocking, or a FIFO with no writer would stop everything. */
    if (file->action == BROKER_FILE_READ &&
        give_fd(reply, open(file->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0)
        return error_errno(error, errno, "%s", file->path);
    return 0;
}

static int signal_command(const struct privileged *self, uint64_t number, struct error *error)
{
    pid_t command = self->plan->command;
    if (command <= 0 || (number != SIGINT && number != SIGTERM))
        return error_errno(error, EPERM, "that signal was not planned");
    /* The caller can reap the command, and so free its pid for another process. */
    struct proc_stat stat;
    if (!proc_read_stat(command, &stat) || stat.start_ticks != self->command_start_ticks)
        return error_errno(error, ESRCH, "the command has ended");
    return kill(command, (int)number) < 0 ? error_errno(error, errno, "cannot signal the command") : 0;
}

static int answer(struct privileged *self, struct channel_label label, const struct broker_message *request,
                  struct broker_message *reply, struct error *error)
{
    static const found_vm_vec none_found;
    static const vm_process_vec no_vms;
    const struct broker_plan *plan = self->plan;
    const found_vm_vec *found = self->discovery ? discovery_found(self->discovery) : &none_found;
    uint64_t argument = label.argument;

    if (label.kind == CHANNEL_SCAN)
        return scan(self, argument, reply, error);
    if (label.kind == CHANNEL_DIAL_VM)
        return give_fd(reply, dial_vm(&self->dialler, found, (uint32_t)argument, error));
    if (label.kind == CHANNEL_DIAL_ADDRESS && argument < plan->addresses.count)
        return give_fd(reply, dial_address(&self->dialler, found, &plan->addresses.items[argument], error));
    if (label.kind == CHANNEL_FILE && argument < plan->files.count)
        return do_file(&plan->files.items[argument], reply, error);
    if (label.kind == CHANNEL_SIGNAL)
        return signal_command(self, argument, error);
    if (label.kind == CHANNEL_SERVICE && argument < plan->services.count) {
        const struct broker_service *service = plan->services.items[argument];
        const vm_process_vec *vms = self->discovery ? discovery_vms(self->discovery) : &no_vms;
        return service->handle(service->state, vms, request, reply, error);
    }
    return error_errno(error, EPERM, "that request was not planned");
}

/* Sends the reply, or the error if `result` is negative, and releases the reply. */
static int send_outcome(int channel, int result, struct broker_message *reply, const struct error *error)
{
    if (result < 0) {
        broker_message_deinit(reply);
        byte_vec_append(&reply->data, error, sizeof *error);
    }
    int sent =
        channel_send(channel, (struct channel_label){result < 0 ? CHANNEL_FAILED : CHANNEL_DONE, 0}, reply);
    broker_message_deinit(reply);
    return sent;
}

static bool serve_one(struct privileged *self, int channel)
{
    struct broker_message request = {0}, reply = {0};
    struct channel_label label;
    struct error error = {0};
    bool fds_lost;
    bool open = channel_receive(channel, CHANNEL_REQUEST_MAX, &label, &request, &fds_lost) == 0;
    if (open)
        open = send_outcome(channel, answer(self, label, &request, &reply, &error), &reply, &error) == 0;
    broker_message_deinit(&request);
    return open;
}

int privileged_run(const struct broker_plan *plan, int channel)
{
    ignore_signals();
    close_inherited(channel);
    struct privileged self = {.plan = plan};
    struct proc_stat stat;
    if (plan->command > 0 && proc_read_stat(plan->command, &stat))
        self.command_start_ticks = stat.start_ticks;

    struct broker_message ready = {0};
    struct error error = {0};
    int result = capabilities_keep(rights_needed(plan), &error);
    if (send_outcome(channel, result, &ready, &error) < 0 || result < 0)
        return 1;

    uint64_t held = capabilities_held();
    self.may_look_everywhere = (held & CAPABILITY(CAP_SYS_PTRACE)) &&
                               (held & (CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_DAC_OVERRIDE)));
    if (plan->discover)
        self.discovery = discovery_create();
    while (serve_one(&self, channel))
        continue;
    discovery_destroy(self.discovery);
    return 0;
}
