/* The requests about what the user named on the command line: the settings file, the output file and COMMAND.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "base/proc.h"
#include "privileged/handlers.h"

int handle_open_config(struct broker_call *call, struct error *error)
{
    const char *path = call->state->plan->config_path;
    /* Not blocking, or a FIFO with no writer would stop everything. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? error_errno(error, errno, "%s", path) : reply_with_fd(call, fd);
}

int handle_output_step(struct broker_call *call, struct error *error)
{
    if (call->request.index >= OUTPUT_STEP_COUNT)
        return refuse_unplanned(error);
    return output_file_step(call->state->plan->output, call->request.index, error);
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
