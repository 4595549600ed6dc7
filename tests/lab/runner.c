/*
 * lab-runner: process 1 of every lab machine. It runs shell commands for the harness, which is at the
 * other end of its virtio serial port (channel.py). It has no timer, so an idle machine stays idle.
 */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum {
    MAX_JOBS = 512,
    MAX_PAYLOAD = 32768,
    STREAMS = 3
};

enum frame_type {
    FRAME_START,   /* value: uid; payload: the command */
    FRAME_INPUT,   /* payload: bytes for stdin; none closes it */
    FRAME_SIGNAL,  /* value: the signal, negated to reach the whole process group */
    FRAME_READY,   /* sent once, first */
    FRAME_STARTED, /* value: pid, or a negated errno */
    FRAME_OUTPUT,  /* value: 1 or 2; payload: bytes of that stream */
    FRAME_EXITED,  /* value: exit status, or a negated signal */
};

struct header {
    uint32_t type;
    uint32_t job;
    int32_t value;
    uint32_t size;
};

struct frame {
    struct header header;
    char payload[MAX_PAYLOAD + 1];
};

/* A job outlives its shell for as long as something that the shell started holds its output open. */
struct job {
    uint32_t id;
    pid_t pid;
    bool running;
    int streams[STREAMS]; /* our ends of its stdin, stdout and stderr; -1 once closed */
    char *input;          /* queued, so that a job that does not read holds up no other */
    size_t input_size;
    size_t input_written;
    bool input_ended;
};

struct runner {
    int port;
    int child_signals;
    size_t job_count;
    struct job jobs[MAX_JOBS];
};

/* A lost write needs no handling: the harness has gone, and the next read ends the runner. */
static void send_bytes(int port, const void *bytes, size_t size)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t written = write(port, (const char *)bytes + sent, size - sent);
        if (written < 0)
            return;
        sent += (size_t)written;
    }
}

static void send_event(int port, enum frame_type type, uint32_t job, int value)
{
    struct header header = {.type = type, .job = job, .value = value};

    send_bytes(port, &header, sizeof header);
}

static bool receive_bytes(int port, void *bytes, size_t size)
{
    for (size_t received = 0; received < size;) {
        ssize_t got = read(port, (char *)bytes + received, size - received);
        if (got <= 0)
            return false;
        received += (size_t)got;
    }
    return true;
}

static void close_stream(struct job *job, int stream)
{
    if (job->streams[stream] >= 0)
        close(job->streams[stream]);
    job->streams[stream] = -1;
}

static _Noreturn void become_shell(const int streams[STREAMS], uid_t uid, const char *command)
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    for (int stream = 0; stream < STREAMS; stream++)
        dup2(streams[stream], stream);
    if (setgroups(0, NULL) == 0 && setgid(uid) == 0 && setuid(uid) == 0)
        execl("/bin/sh", "sh", "-c", command, NULL);
    perror("lab-runner: cannot start a shell");
    _exit(127);
}

/* Returns the shell's pid, or a negated errno. */
static int start_job(struct runner *runner, const struct frame *frame)
{
    if (runner->job_count == MAX_JOBS)
        return -EAGAIN;
    struct job *job = &runner->jobs[runner->job_count++];
    *job = (struct job){.id = frame->header.job, .streams = {-1, -1, -1}};

    int theirs[STREAMS];
    int opened = 0;
    for (int ends[2]; opened < STREAMS && pipe2(ends, O_CLOEXEC) == 0; opened++) {
        theirs[opened] = ends[opened != STDIN_FILENO];
        job->streams[opened] = ends[opened == STDIN_FILENO];
        fcntl(job->streams[opened], F_SETFL, O_NONBLOCK);
    }
    job->pid = opened == STREAMS ? fork() : -1;
    if (job->pid == 0)
        become_shell(theirs, (uid_t)frame->header.value, frame->payload);
    job->running = job->pid > 0;
    int result = job->running ? job->pid : -errno;
    while (opened > 0)
        close(theirs[--opened]);
    return result;
}

static void write_input(struct job *job)
{
    while (job->input_written < job->input_size) {
        ssize_t written =
            write(job->streams[0], job->input + job->input_written, job->input_size - job->input_written);
        if (written < 0 && errno == EAGAIN)
            return;
        if (written < 0)
            break;
        job->input_written += (size_t)written;
    }
    job->input_size = job->input_written = 0;
    if (job->input_ended)
        close_stream(job, 0);
}

static bool queue_input(struct job *job, const struct frame *frame)
{
    char *input = realloc(job->input, job->input_size + frame->header.size + 1);
    if (!input)
        return false;
    memcpy(input + job->input_size, frame->payload, frame->header.size);
    job->input = input;
    job->input_size += frame->header.size;
    job->input_ended |= frame->header.size == 0;
    write_input(job);
    return true;
}

/* Returns whether there was anything to forward. */
static bool forward_output(int port, struct job *job, int stream)
{
    struct frame frame;
    ssize_t size = read(job->streams[stream], frame.payload, MAX_PAYLOAD);
    if (size <= 0) {
        if (size == 0)
            close_stream(job, stream);
        return false;
    }
    frame.header = (struct header){FRAME_OUTPUT, job->id, stream, (uint32_t)size};
    send_bytes(port, &frame, sizeof frame.header + (size_t)size);
    return true;
}

static void finish_job(int port, struct job *job, int status)
{
    /* A pipe holds two payloads. The bound is for a descendant that goes on writing. */
    for (int stream = 1; stream < STREAMS; stream++)
        for (int i = 0; i < 4 && forward_output(port, job, stream); i++)
            continue;
    job->running = false;
    send_event(port, FRAME_EXITED, job->id, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
}

static void reap_children(struct runner *runner)
{
    struct signalfd_siginfo signal;
    if (read(runner->child_signals, &signal, sizeof signal) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (size_t i = 0; i < runner->job_count; i++)
            if (runner->jobs[i].running && runner->jobs[i].pid == pid)
                finish_job(runner->port, &runner->jobs[i], status);
}

static void forget_finished_jobs(struct runner *runner)
{
    for (size_t i = runner->job_count; i-- > 0;) {
        struct job *job = &runner->jobs[i];
        if (job->running || job->streams[1] >= 0 || job->streams[2] >= 0)
            continue;
        close_stream(job, 0);
        free(job->input);
        *job = runner->jobs[--runner->job_count];
    }
}

static bool serve_request(struct runner *runner)
{
    struct frame frame;
    const struct header *header = &frame.header;
    if (!receive_bytes(runner->port, &frame.header, sizeof frame.header) || header->size > MAX_PAYLOAD ||
        !receive_bytes(runner->port, frame.payload, header->size))
        return false;
    frame.payload[header->size] = '\0';

    if (header->type == FRAME_START) {
        send_event(runner->port, FRAME_STARTED, header->job, start_job(runner, &frame));
        return true;
    }
    for (size_t i = 0; i < runner->job_count; i++) {
        struct job *job = &runner->jobs[i];
        if (job->id != header->job)
            continue;
        if (header->type == FRAME_INPUT)
            return queue_input(job, &frame);
        kill(header->value < 0 ? -job->pid : job->pid, abs(header->value));
    }
    return true;
}

static bool serve_once(struct runner *runner)
{
    struct pollfd waits[2 + STREAMS * MAX_JOBS];
    size_t count = 0;

    waits[count++] = (struct pollfd){.fd = runner->port, .events = POLLIN};
    waits[count++] = (struct pollfd){.fd = runner->child_signals, .events = POLLIN};
    for (size_t i = 0; i < runner->job_count; i++) {
        const struct job *job = &runner->jobs[i];
        waits[count++] = (struct pollfd){.fd = job->input_size ? job->streams[0] : -1, .events = POLLOUT};
        waits[count++] = (struct pollfd){.fd = job->streams[1], .events = POLLIN};
        waits[count++] = (struct pollfd){.fd = job->streams[2], .events = POLLIN};
    }
    if (poll(waits, count, -1) < 0)
        return errno == EINTR;

    for (size_t i = 2; i < count; i++) {
        struct job *job = &runner->jobs[(i - 2) / STREAMS];
        int stream = (int)((i - 2) % STREAMS);
        if (waits[i].revents && stream == STDIN_FILENO)
            write_input(job);
        else if (waits[i].revents)
            forward_output(runner->port, job, stream);
    }
    if (waits[1].revents)
        reap_children(runner);
    forget_finished_jobs(runner);
    return !waits[0].revents || serve_request(runner);
}

/* An emulator without virtio gives the host a UART instead, which the kernel's command line names. */
static int open_uart(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
    struct termios settings = {.c_cflag = CREAD | CLOCAL};
    cfmakeraw(&settings);
    cfsetspeed(&settings, B115200);
    if (tcsetattr(fd, TCSANOW, &settings) < 0)
        perror(path);
    return fd;
}

/* The port appears, and is then connected, a moment after its driver has loaded. */
static int open_port(void)
{
    const char *uart = getenv("lab_port");
    if (uart)
        return open_uart(uart);
    struct pollfd port = {.fd = -1, .events = POLLOUT};

    while (port.fd < 0) {
        usleep(10000);
        glob_t ports;
        if (glob("/dev/vport*p1", 0, NULL, &ports) == 0)
            port.fd = open(ports.gl_pathv[0], O_RDWR | O_CLOEXEC);
        globfree(&ports);
    }
    while (poll(&port, 1, -1) < 0 || port.revents & POLLHUP)
        usleep(10000);
    return port.fd;
}

int main(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    struct runner runner = {.port = open_port(), .child_signals = signalfd(-1, &blocked, SFD_CLOEXEC)};
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);

    send_event(runner.port, FRAME_READY, 0, 0);
    while (serve_once(&runner))
        continue;
    perror("lab-runner: lost the harness");
    return 1;
}
