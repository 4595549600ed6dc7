/*
 * Services that wait, each in one known way. An ADDRESS is HOST:PORT or the path of a Unix socket. Each mode
 * prints "ready" and runs until it is killed.
 *
 *   serve ADDRESS ACTION [ARGUMENT]   a thread for each connection, which for each request does ACTION:
 *       sleep MS, spin MS, call ADDRESS, pipe MS (asks a child), sink (only reads)
 *   ask ADDRESS THREADS               each makes one request after another
 *   convoy                            four threads share a mutex, under which flush_journal sleeps
 *   pools ADDRESS                     idle: a pool on a condition variable, one that queues for the right to
 *                                     accept, and connections to ADDRESS that have had their answers
 *   ship ADDRESS                      sends a line every 50 ms, and watches for the connection's end
 *   crowd THREADS PAIRS               idle threads, and idle pairs of TCP sockets
 */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static const char request[] = "GET / HTTP/1.0\r\n\r\n",
                  reply[] = "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n";
static const char *address, *action, *argument;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, pool_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static int listener, to_child[2], from_child[2];
static volatile long rounds;

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static int open_socket(const char *text, int (*attach)(int, const struct sockaddr *, socklen_t))
{
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } where = {0};
    char host[64];
    const char *colon = strrchr(text, ':');
    snprintf(host, sizeof host, "%.*s", colon ? (int)(colon - text) : 0, text);
    if (!colon) {
        where.any.sa_family = AF_UNIX;
        snprintf(where.local.sun_path, sizeof where.local.sun_path, "%s", text);
    } else if (inet_pton(AF_INET, host, &where.v4.sin_addr) == 1) {
        where.any.sa_family = AF_INET;
    } else if (inet_pton(AF_INET6, host, &where.v6.sin6_addr) == 1) {
        where.any.sa_family = AF_INET6;
    }
    if (colon)
        where.v4.sin_port = htons((uint16_t)number(colon + 1));
    int fd = socket(where.any.sa_family, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (fd < 0 || attach(fd, &where.any, sizeof where.local) < 0) {
        perror(text);
        exit(1);
    }
    return fd;
}

static int bind_and_listen(int fd, const struct sockaddr *where, socklen_t size)
{
    return bind(fd, where, size) < 0 ? -1 : listen(fd, 512);
}

static int dial(int fd, const struct sockaddr *where, socklen_t size)
{
    return connect(fd, where, size);
}

static void start(void *(*run)(void *), void *context)
{
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &small, run, context) != 0)
        exit(1);
}

static int exchange(int out, int in)
{
    char answer[256];
    return write(out, request, strlen(request)) > 0 && read(in, answer, sizeof answer) > 0;
}

static void call(const char *peer)
{
    int fd = open_socket(peer, dial);
    exchange(fd, fd);
    close(fd);
}

NAMED static void render_page(int ms)
{
    struct timespec began, now;
    clock_gettime(CLOCK_MONOTONIC, &began);
    do {
        for (int i = 0; i < 20000; i++)
            rounds++;
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while ((now.tv_sec - began.tv_sec) * 1000 + (now.tv_nsec - began.tv_nsec) / 1000000 < ms);
}

static void *answer(void *connection)
{
    int fd = (int)(long)connection;
    char text[4096] = "";
    while (read(fd, text, sizeof text - 1) > 0) {
        if (strcmp(action, "sink") == 0)
            continue;
        if (strcmp(action, "call") == 0)
            call(argument);
        else if (strcmp(action, "pipe") == 0)
            exchange(to_child[1], from_child[0]);
        else
            usleep(1000 * number(argument));
        if (send(fd, reply, strlen(reply), MSG_NOSIGNAL) < 0 || strstr(text, "Host:"))
            break;
    }
    close(fd);
    return NULL;
}

static void fork_helper(void)
{
    if (pipe(to_child) < 0 || pipe(from_child) < 0)
        exit(1);
    if (fork() != 0) {
        close(from_child[1]);
        return;
    }
    char text[256];
    prctl(PR_SET_NAME, "helper");
    close(to_child[1]);
    while (read(to_child[0], text, sizeof text) > 0 && usleep(1000 * number(argument)) == 0 &&
           write(from_child[1], reply, 1) > 0)
        continue;
    exit(0);
}

static void *accept_all(void *unused)
{
    for (long fd; (fd = accept(listener, NULL, NULL)) >= 0;) {
        /* This one has a single thread, so that the other requests queue. */
        if (strcmp(action, "spin") == 0) {
            char text[256];
            if (read((int)fd, text, sizeof text) > 0)
                render_page(number(argument));
            send((int)fd, reply, strlen(reply), MSG_NOSIGNAL);
            close((int)fd);
        } else {
            start(answer, (void *)fd);
        }
    }
    return unused;
}

static void *ask(void *unused)
{
    for (;;)
        call(address);
    return unused;
}

NAMED static void flush_journal(void)
{
    usleep(5000);
    rounds++;
}

NAMED static void add_order(void)
{
    pthread_mutex_lock(&mutex);
    flush_journal();
    pthread_mutex_unlock(&mutex);
    rounds++;
}

static void *take_orders(void *unused)
{
    for (;;)
        add_order();
    return unused;
}

static void *wait_for_work(void *unused)
{
    pthread_mutex_lock(&pool_mutex);
    for (;;)
        pthread_cond_wait(&has_work, &pool_mutex);
    return unused;
}

static void *take_turns_to_accept(void *unused)
{
    pthread_mutex_lock(&mutex);
    accept(listener, NULL, NULL);
    return unused;
}

static void *keep_connection(void *unused)
{
    int fd = open_socket(address, dial);
    if (exchange(fd, fd))
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
    return unused;
}

static void *ship(void *unused)
{
    int fd = open_socket(address, dial);
    for (int sent = 0; write(fd, "a line\n", 7) > 0; sent++)
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, sent < 8 ? 1 : 50);
    return unused;
}

/* In several processes, so that the limit on descriptors does not matter. */
static void open_pairs(int pairs)
{
    enum {
        PAIRS_OF_A_PROCESS = 500
    };
    for (; pairs > 0; pairs -= PAIRS_OF_A_PROCESS) {
        int done[2];
        char byte = 0;
        if (pipe(done) < 0 || fork() != 0) {
            close(done[1]);
            rounds += read(done[0], &byte, 1);
            close(done[0]);
            continue;
        }
        struct sockaddr_in own = {0};
        char text[32];
        prctl(PR_SET_PDEATHSIG, 9);
        listener = open_socket("127.0.0.1:0", bind_and_listen);
        getsockname(listener, (struct sockaddr *)&own, &(socklen_t){sizeof own});
        snprintf(text, sizeof text, "127.0.0.1:%d", ntohs(own.sin_port));
        for (int i = 0; i < PAIRS_OF_A_PROCESS; i++)
            if (open_socket(text, dial) < 0 || accept(listener, NULL, NULL) < 0)
                exit(1);
        close(done[1]);
        pause();
    }
}

static void start_many(int count, void *(*run)(void *))
{
    while (count-- > 0)
        start(run, NULL);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    address = argc > 2 ? argv[2] : "";
    action = argc > 3 ? argv[3] : "";
    argument = argc > 4 ? argv[4] : "";
    if (strcmp(mode, "serve") == 0) {
        if (strcmp(action, "pipe") == 0)
            fork_helper();
        listener = open_socket(address, bind_and_listen);
        start(accept_all, NULL);
    } else if (strcmp(mode, "ask") == 0) {
        start_many(number(action), ask);
    } else if (strcmp(mode, "convoy") == 0) {
        start_many(4, take_orders);
    } else if (strcmp(mode, "pools") == 0) {
        listener = open_socket("127.0.0.1:0", bind_and_listen);
        start_many(50, wait_for_work);
        start_many(8, take_turns_to_accept);
        start_many(8, keep_connection);
    } else if (strcmp(mode, "ship") == 0) {
        start(ship, NULL);
    } else if (strcmp(mode, "crowd") == 0) {
        open_pairs(number(action));
        start_many(number(address), wait_for_work);
    } else {
        return 2;
    }
    puts("ready");
    fflush(stdout);
    pause();
    return 0;
}
