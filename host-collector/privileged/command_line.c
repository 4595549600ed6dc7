/* The requests about what the user named: the settings file, the output file, the history and COMMAND. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "privileged/handlers.h"

int handle_read_config(struct broker_call *call, struct error *error)
{
    const struct broker_plan *plan = call->state->plan;
    /* Not blocking, or a FIFO with no writer would hold this lane for good. */
    AUTO_CLOSE int fd = open(plan->config_path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || file_read_fd(fd, plan->config_size_max, &call->reply.data) < 0)
        return error_errno(error, errno, "cannot read %s", plan->config_path);
    return 0;
}

int handle_output_step(struct broker_call *call, struct error *error)
{
    if (call->request.index >= OUTPUT_STEP_COUNT)
        return refuse_unplanned(error);
    return output_file_step(call->state->plan->output, call->request.index, error);
}

int handle_add_history_file(struct broker_call *call, struct error *error)
{
    int fds[HISTORY_FDS];
    if (history_folder_add(call->state->plan->history, call->request.value, fds, error) < 0)
        return -1;
    for (size_t i = 0; i < HISTORY_FDS; i++)
        reply_with_fd(call, fds[i]);
    return 0;
}

int handle_tidy_history(struct broker_call *call, struct error *error)
{
    return history_folder_tidy(call->state->plan->history, call->request.index, error);
}

int handle_stop_command(struct broker_call *call, struct error *error)
{
    pid_t command = call->state->plan->command;
    /* The main process can reap the command, and so free its pid for another process. */
    struct proc_stat stat;
    if (!proc_read_stat(command, &stat) || stat.start_ticks != call->state->command_start_ticks)
        return error_errno(error, ESRCH, "the command has ended");
    return kill(command, SIGTERM) < 0 ? error_errno(error, errno, "cannot signal the command") : 0;
}
