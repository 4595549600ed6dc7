#include "privileged/broker_main.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "parser/parser.h"
#include "privileged/handlers.h"
#include "privileged/least_privilege.h"

#define HANDLER_OF(name, handler, lane, capabilities) handler,
static int (*const handlers[REQUEST_KIND_COUNT])(struct broker_call *,
                                                 struct error *) = {BROKER_REQUESTS(HANDLER_OF)};

struct lane {
    struct broker_state *state;
    enum broker_lane id;
    int channel;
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
static void close_inherited(struct broker_channels channels, const struct broker_plan *plan)
{
    int_vec fds = {0};
    file_list_numbers(&fds, "/proc/self/fd");
    VEC_EACH(fd, &fds) {
        bool is_kept = *fd == STDERR_FILENO || (plan->output && *fd == plan->output->place.folder) ||
                       (plan->history && *fd == plan->history->fd);
        for (size_t lane = 0; lane < LANE_COUNT; lane++)
            is_kept |= *fd == channels.fds[lane];
        if (!is_kept)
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

bool broker_state_find_vm(struct broker_state *state, uint32_t pid, struct vm_process *vm)
{
    pthread_mutex_lock(&state->lock);
    const struct vm_process *found = vm_process_find(&state->vms, pid);
    if (found)
        *vm = *found;
    pthread_mutex_unlock(&state->lock);
    return found != NULL;
}

void broker_state_name_process(struct broker_state *state, struct list_row *row)
{
    struct vm_process vm;
    char comm[32];
    row->kind = broker_state_find_vm(state, (uint32_t)row->id, &vm) ? ROW_VM : ROW_PROCESS;
    if (row->kind == ROW_VM)
        TEXT_COPY(row->name, vm.identity.name);
    else if (file_read_line(comm, sizeof comm, "/proc/%u/comm", (uint32_t)row->id))
        TEXT_CLEAN(row->name, comm);
}

bool broker_state_has_vm(struct broker_state *state, uint32_t pid, uint64_t start_ticks)
{
    pthread_mutex_lock(&state->lock);
    const struct vm_process *found = vm_process_find(&state->vms, pid);
    bool is_same = found && found->start_ticks == start_ticks;
    pthread_mutex_unlock(&state->lock);
    return is_same;
}

/* The last scan may be old, and the pid another process's by now. */
static int find_living_vmm(struct broker_call *call, struct error *error)
{
    const struct broker_request *request = &call->request;
    struct proc_stat stat;
    if (!broker_state_find_vm(call->state, request->pid, &call->vm) ||
        call->vm.start_ticks != request->start_ticks)
        return error_errno(error, ESRCH, "no VM has pid %u", request->pid);
    if (!proc_read_stat((pid_t)request->pid, &stat))
        return error_errno(error, errno_is_transient(errno) ? errno : ESRCH, "/proc/%u/stat", request->pid);
    if (stat.start_ticks != request->start_ticks || stat.state == 'Z')
        return error_errno(error, ESRCH, "the VMM with pid %u has ended", request->pid);
    return 0;
}

static int answer(const struct lane *lane, struct broker_call *call, struct error *error)
{
    uint32_t kind = call->request.kind;
    if (kind >= REQUEST_KIND_COUNT || !lane->state->plan->allows[kind] || lane->id != request_lane(kind))
        return refuse_unplanned(error);
    if (request_names_vmm(kind) && find_living_vmm(call, error) < 0)
        return -1;
    return handlers[kind](call, error);
}

static bool serve_one(const struct lane *lane)
{
    struct broker_message message = {0};
    struct broker_call call = {.state = lane->state};
    bool fds_lost;
    bool is_open = channel_receive(lane->channel, sizeof call.request, &message, &fds_lost) == 0 &&
                   message.data.count == sizeof call.request;
    if (is_open)
        memcpy(&call.request, message.data.items, sizeof call.request);
    broker_message_deinit(&message);
    struct error error = {0};
    return is_open &&
           channel_reply(lane->channel, &call.reply, answer(lane, &call, &error) < 0 ? &error : NULL) == 0;
}

static void *serve(void *argument)
{
    const struct lane *lane = argument;
    while (serve_one(lane))
        continue;
    return NULL;
}

static int start(struct broker_state *state, struct lane lanes[LANE_COUNT], struct error *error)
{
    const struct broker_plan *plan = state->plan;
    struct proc_stat stat;
    if (plan->command > 0 && proc_read_stat(plan->command, &stat))
        state->command_start_ticks = stat.start_ticks;
    state->has_tickless_cpus = proc_has_tickless_cpus();
    state->had_seccomp = prctl(PR_GET_SECCOMP) > 0;
    /* The parser needs the privileges to change its user. Capabilities belong to a thread, so they are given
     * up before there is a second one. */
    if ((plan->allows[REQUEST_SCAN] && parser_start(error) < 0) || least_privilege_apply(plan, error) < 0)
        return -1;
    if (plan->allows[REQUEST_SCAN])
        state->discovery = discovery_create();
    for (size_t i = LANE_READINGS + 1; i < LANE_COUNT; i++) {
        pthread_t thread;
        int code = pthread_create(&thread, NULL, serve, &lanes[i]);
        if (code)
            return error_errno(error, code, "cannot start a thread");
    }
    return 0;
}

int broker_main(const struct broker_plan *plan, struct broker_channels channels)
{
    /* Static, because no thread is joined: one may be stuck in a file system. */
    static struct broker_state state = {.lock = PTHREAD_MUTEX_INITIALIZER};
    static struct lane lanes[LANE_COUNT];
    state.plan = plan;
    for (enum broker_lane id = 0; id < LANE_COUNT; id++)
        lanes[id] = (struct lane){&state, id, channels.fds[id]};
    ignore_signals();
    close_inherited(channels, plan);
    struct error error = {0};
    bool has_started = start(&state, lanes, &error) == 0;
    int channel = channels.fds[LANE_READINGS];
    if (channel_reply(channel, &(struct broker_message){0}, has_started ? NULL : &error) == 0 && has_started)
        serve(&lanes[LANE_READINGS]);
    if (plan->output)
        output_file_step(plan->output, OUTPUT_DISCARD, NULL);
    parser_stop();
    /* A stuck thread keeps the process's descriptors open, and a reader of stderr would wait for it. */
    close(STDERR_FILENO);
    shutdown(channel, SHUT_RDWR);
    return !has_started;
}
