/*
 * hybrid-vm ROOT SOCKET [ANYTHING...]
 *
 * A stand-in for Firecracker or Cloud Hypervisor: it holds a KVM VM, moves into ROOT, listens on SOCKET there
 * and prints "ready". After their documented handshake, a caller gets `vmperf-agent serve --fd`.
 *
 * With API_SOCKET in the environment it listens there too. It prints the first line of each request, answers
 * with the contents of the file API_ANSWER, and keeps the connection open. SIGUSR2 then starts a thread, as a
 * new device does.
 *
 * With "-" for SOCKET it listens nowhere, prints "ready" first, and makes its VM at a SIGUSR1 and each vCPU
 * at another, as a VMM does that is driven through an API.
 */
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int fail(const char *what)
{
    perror(what);
    return 1;
}

static int create_vm(void)
{
    int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    return kvm < 0 ? -1 : ioctl(kvm, KVM_CREATE_VM, 0);
}

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

static int create_in_steps(void)
{
    sigset_t step;
    int received;
    sigemptyset(&step);
    sigaddset(&step, SIGUSR1);
    sigprocmask(SIG_BLOCK, &step, NULL);
    say("ready");
    sigwait(&step, &received);
    int vm = create_vm();
    for (unsigned long id = 0; sigwait(&step, &received) == 0; id++) {
        if (ioctl(vm, KVM_CREATE_VCPU, id) < 0)
            break;
    }
    return fail("hybrid-vm: cannot create a vCPU");
}

static int serve(int connection, int old_root)
{
    static const char expected[] = "CONNECT 817\n", answer[] = "OK 1073741824\n";
    char line[sizeof expected] = "", number[16];
    if (recv(connection, line, strlen(expected), MSG_WAITALL) < 0 || strcmp(line, expected) != 0 ||
        write(connection, answer, strlen(answer)) < 0 || fchdir(old_root) < 0 || chroot(".") < 0)
        return fail("hybrid-vm: handshake");
    snprintf(number, sizeof number, "%d", connection);
    execlp("vmperf-agent", "vmperf-agent", "serve", "--fd", number, (char *)NULL);
    return fail("hybrid-vm: vmperf-agent");
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, 8) < 0)
        exit(fail(path));
    return listener;
}

static void *serve_api(void *listener)
{
    for (int connection; (connection = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        char bytes[4096] = "";
        recv(connection, bytes, sizeof bytes - 1, 0);
        bytes[strcspn(bytes, "\r\n")] = '\0';
        say(bytes);
        const char *path = getenv("API_ANSWER");
        int answer = open(path ? path : "/dev/null", O_RDONLY | O_CLOEXEC);
        for (ssize_t size; (size = read(answer, bytes, sizeof bytes)) > 0 &&
                           send(connection, bytes, (size_t)size, MSG_NOSIGNAL) > 0;)
            continue;
        close(answer);
    }
    return NULL;
}

static void *add_threads(void *signals)
{
    int received;
    pthread_t thread;
    sigwait(signals, &received);
    pthread_create(&thread, NULL, add_threads, signals);
    for (;;)
        pause();
    return NULL;
}

static void start_api(const char *path)
{
    static int listener;
    static sigset_t signals;
    pthread_t thread;
    listener = listen_at(path);
    sigaddset(&signals, SIGUSR2);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    pthread_create(&thread, NULL, serve_api, &listener);
    pthread_create(&thread, NULL, add_threads, &signals);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    if (strcmp(argv[2], "-") == 0)
        return create_in_steps();

    int old_root = open("/", O_PATH | O_CLOEXEC), vm = create_vm();
    if (vm < 0 || ioctl(vm, KVM_CREATE_VCPU, 0) < 0 || (strcmp(argv[1], "/") != 0 && chroot(argv[1]) < 0) ||
        chdir("/") < 0)
        return fail("hybrid-vm");
    int listener = listen_at(argv[2]);
    const char *api = getenv("API_SOCKET");
    if (api)
        start_api(api);
    signal(SIGCHLD, SIG_IGN);
    say("ready");
    for (int connection; (connection = accept(listener, NULL, NULL)) >= 0; close(connection)) {
        if (fork() == 0)
            return serve(connection, old_root);
    }
    return fail("hybrid-vm: accept");
}
