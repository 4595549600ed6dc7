#include "tasks/process.h"

#include <limits.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "system/containers.h"
#include "tasks/proc_reader.h"

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* "/usr/sbin/nginx" and "nginx: worker process" both give "nginx". */
static void set_argument(struct process_names *names, const char *first)
{
    if (first[0] == '/' || first[0] == '.' || !strchr(first, ' '))
        TEXT_COPY(names->argument, base_name(first));
    else
        TEXT_FORMAT(names->argument, "%.*s", text_fit(first, strcspn(first, " :")), first);
}

static bool is_interpreter(const char *name)
{
    static const char *const interpreters[] = {"sh",     "ash",  "bash",   "dash", "ksh",  "zsh",
                                               "python", "pypy", "perl",   "ruby", "node", "nodejs",
                                               "php",    "lua",  "luajit", "tclsh"};
    char stem[16];
    TEXT_FORMAT(stem, "%.*s", text_fit(name, strcspn(name, "0123456789")), name);
    return text_find(interpreters, ARRAY_COUNT(interpreters), stem) >= 0;
}

/* `arguments` is terminated after `size` bytes. A script's name follows its interpreter and its options. */
static void set_names(struct tracked_process *process, const char *arguments, size_t size)
{
    struct process_names *names = &process->names;
    set_argument(names, arguments);
    bool wants_script = is_interpreter(names->argument);
    const char *next = arguments;
    for (int i = 0; i < 4 && next < arguments + size; i++, next += strlen(next) + 1) {
        if (!names->full[0] && text_after(base_name(next), process->comm))
            TEXT_COPY(names->full, base_name(next));
        if (i > 0 && wants_script && next[0] != '-')
            TEXT_COPY(names->script, base_name(next));
        /* What follows these options is code, or the name of a module. */
        wants_script &= i == 0 || (next[0] == '-' && (next[1] == '-' || !strpbrk(next, "cem")));
    }
    if (!names->full[0] && text_after(names->executable, process->comm))
        TEXT_COPY(names->full, names->executable);
}

/* Returns the size, which is 0 if they have to be read first. */
static size_t take_arguments(struct tracked_process *process, char arguments[PROCESS_COMMAND_LINE_SIZE])
{
    if (!process->arguments && !process->read_tag && !process->gone)
        process->read_tag = proc_reader_request(process->reader, process->pid, (uint32_t)process->pid);
    size_t size = process->arguments ? MIN(process->arguments_size, PROCESS_COMMAND_LINE_SIZE - 1U) : 0;
    if (size)
        memcpy(arguments, process->arguments, size);
    arguments[size] = '\0';
    process->arguments_unread &= size == 0;
    return size;
}

const struct process_names *process_names(struct tracked_process *process)
{
    if (process->names.known || process->kernel_thread || (process->names.executable[0] && process->read_tag))
        return &process->names;
    char link[32], path[PATH_MAX], arguments[PROCESS_COMMAND_LINE_SIZE];
    const struct task_event *event = process->event;
    if (event && event->kind == TASK_EVENT_EXEC && event->text) {
        TEXT_COPY(path, event->executable);
    } else {
        TEXT_FORMAT(link, "/proc/%d/exe", process->pid);
        ssize_t length = readlink(link, path, sizeof path - 1);
        path[MAX(length, 0)] = '\0';
        if (text_ends_with(path, " (deleted)"))
            *strrchr(path, ' ') = '\0';
    }
    size_t size = take_arguments(process, arguments);
    /* Just after an exec there are no arguments yet. */
    process->names = (struct process_names){.known = size > 0};
    TEXT_COPY(process->names.executable, base_name(path));
    set_names(process, arguments, size);
    return &process->names;
}

void process_note_exec(struct tracked_process *process, const struct task_event *event)
{
    process->names = (struct process_names){0};
    process->read_tag = 0;
    process->arguments_unread = true;
    if (event && event->text)
        process_names(process);
    else
        process->container.due_ns = 0; /* this source of events does not report moves either */
}

const char *process_container(struct tracked_process *process)
{
    struct process_container *container = &process->container;
    if (process->kernel_thread || process->leader_exited || container->due_ns == UINT64_MAX ||
        !containers_may_exist() || clock_monotonic_ns() < container->due_ns)
        return container->label;
    container->label[0] = '\0';
    bool is_late = containers_label_process(process->pid, container->label, sizeof container->label) ==
                   CONTAINER_UNNAMED;
    container->due_ns = is_late ? clock_monotonic_ns() + NS_PER_SECOND : UINT64_MAX;
    return container->label;
}

bool process_name_is_cut(struct tracked_process *process)
{
    return strlen(process->comm) == PROCESS_COMM_LENGTH_MAX &&
           !text_after(process_names(process)->full, process->comm);
}

const char *process_name(struct tracked_process *process)
{
    bool is_long = strlen(process->comm) == PROCESS_COMM_LENGTH_MAX;
    return is_long && !process_name_is_cut(process) ? process->names.full : process->comm;
}

bool process_command_line(struct tracked_process *process, char line[PROCESS_COMMAND_LINE_SIZE])
{
    size_t size = process->kernel_thread ? 0 : take_arguments(process, line);
    while (size > 0 && line[size - 1] == '\0')
        size--;
    for (size_t i = 0; i < size; i++)
        if (line[i] == '\0')
            line[i] = ' ';
    return size > 0;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) < 0)
        return UNMEASURED;
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

uint64_t process_cpu_ns(const struct tracked_process *process)
{
    /* The kernel's clock id for a process's CPU clock. clock_getcpuclockid would cost a system call. */
    return read_clock((clockid_t)(~(unsigned)process->pid << 3 | 2));
}

static uint64_t tick_ns(void)
{
    return NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
}

static uint64_t monotonic_of_ticks(uint64_t ticks)
{
    uint64_t monotonic = clock_monotonic_ns();
    uint64_t suspended = quantity_rise(monotonic, read_clock(CLOCK_BOOTTIME));
    return quantity_rise(suspended, ticks * tick_ns());
}

void process_set_start_time(struct tracked_process *process, uint64_t start_ticks)
{
    process->start_ticks = start_ticks;
    process->start_ns = monotonic_of_ticks(start_ticks);
    process->start_uncertainty_ns = tick_ns();
}

bool process_read_stat(struct tracked_process *process, struct proc_stat *stat)
{
    if (!proc_read_stat(process->pid, stat))
        return false;
    if (!process->start_ticks && monotonic_of_ticks(stat->start_ticks) <= process->start_ns + tick_ns())
        process->start_ticks = stat->start_ticks;
    return process->start_ticks == stat->start_ticks;
}
