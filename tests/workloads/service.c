/*
 * service HOW COUNT [--wait]: works as a service does, for COUNT units a round (see rounds.h). HOW is one of:
 *
 * - requests: as "server", serves requests of 30,000 instructions from a process named "client" on its CPU,
 *   sleeping between them, and prints "elapsed_ns N".
 * - waves: the same, but every fourth request is twenty times as long and spent in system calls, and after
 *   every 500 the client pauses.
 * - tides: as "server", serves requests in the first half of each second, and computes in the second half. A
 *   unit is 30,000 instructions in both.
 * - execs: runs a program that exits at once, and prints "elapsed_ns N".
 * - threads: starts a thread that executes 30,000 instructions, waits for it, and prints "elapsed_ns N".
 * - spawns: starts processes that execute 1,000,000 instructions, straight into the cgroup $SERVICE_FILE.
 * - visits: starts threads, four at a time, that work, fault and sleep. Prints "usage CPU_NS SWITCHES FAULTS
 *   VISITORS_WAIT_NS MAIN_THREADS_CPU_NS", from getrusage and the threads' schedstat.
 * - churn: executes COUNT instructions in 40 threads that come and go, each moving from CPU to CPU.
 * - hot: of 16 threads, the one named "hot" executes COUNT instructions and each other a hundredth of that.
 * - naps: sleeps 20 ms in each of 16 threads, between bursts of 100,000 instructions.
 * - bursts: computes and sleeps in turn, each for a random time of up to a millisecond.
 * - syncs: writes a block to the file or device in $SERVICE_FILE, past the page cache.
 */
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "instructions.h"
#include "rounds.h"

enum {
    REQUEST = 30000,
    CHURNED = 40,
    AT_ONCE = 4,
    THREADS = 16,
    NAP_US = 20000,
    BLOCK = 4096
};

static int there[2], back[2];
static bool in_waves, in_tides;
static uint64_t units;

static void move_to(int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        abort();
}

static void start_client(void)
{
    char byte = 0;
    move_to(sched_getcpu());
    if (pipe(there) < 0 || pipe(back) < 0)
        abort();
    if (fork() == 0) {
        prctl(PR_SET_NAME, "client");
        close(there[1]);
        for (unsigned sent = 1; write(back[1], &byte, 1) == 1 && read(there[0], &byte, 1) == 1; sent++)
            if (in_waves && sent % 500 == 0)
                usleep(20000);
        _exit(0);
    }
    prctl(PR_SET_NAME, "server");
    if (read(back[0], &byte, 1) != 1)
        abort();
}

static void serve(uint64_t count)
{
    long long start = rounds_now_ns();
    for (char byte = 0; count > 0; count--) {
        execute_instructions(REQUEST);
        if (in_tides && rounds_now_ns() % 1000000000 >= 500000000)
            continue;
        for (int i = 0; in_waves && count % 4 == 0 && i < 2000; i++)
            syscall(SYS_getppid);
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            abort();
    }
    printf("elapsed_ns %lld\n", rounds_now_ns() - start);
}

static void run_threads(int count, void *(*work)(void *))
{
    pthread_t started[THREADS];
    for (int i = 0; i < count; i++)
        if (pthread_create(&started[i], NULL, work, (void *)(intptr_t)i) != 0)
            abort();
    for (int i = 0; i < count; i++)
        pthread_join(started[i], NULL);
}

static void *do_request(void *unused)
{
    execute_instructions(REQUEST);
    return unused;
}

static void threads(uint64_t count)
{
    long long start = rounds_now_ns();
    for (; count > 0; count--)
        run_threads(1, do_request);
    printf("elapsed_ns %lld\n", rounds_now_ns() - start);
}

static void execs(uint64_t count)
{
    long long start = rounds_now_ns();
    for (; count > 0; count--) {
        pid_t child = fork();
        if (child == 0)
            _exit(execl("/proc/self/exe", "service", "exit", NULL));
        if (waitpid(child, NULL, 0) != child)
            abort();
    }
    printf("elapsed_ns %lld\n", rounds_now_ns() - start);
}

static void spawns(uint64_t count)
{
    const char *path = getenv("SERVICE_FILE");
    struct clone_args arguments = {.flags = CLONE_INTO_CGROUP,
                                   .exit_signal = SIGCHLD,
                                   .cgroup = (uint64_t)open(path ? path : "", O_RDONLY)};
    for (; count > 0; count--) {
        pid_t child = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
        if (child == 0) {
            execute_instructions(1000000);
            _exit(0);
        }
        if (waitpid(child, NULL, 0) != child)
            abort();
    }
}

static _Atomic long long visitors_wait_ns, visitors;

static long long own_wait_ns(void)
{
    char text[64] = "", *next;
    int fd = open("/proc/thread-self/schedstat", O_RDONLY);
    if (read(fd, text, sizeof text - 1) <= 0)
        abort();
    close(fd);
    strtoll(text, &next, 10);
    return strtoll(next, NULL, 10);
}

static void *visit(void *unused)
{
    for (int i = 0; i < 5; i++) {
        char *page = mmap(NULL, BLOCK, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        munmap(page, BLOCK);
        execute_instructions(400000);
        usleep(300);
    }
    /* It must not wait again after this, as it would in the C library or if it were preempted. */
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    visitors_wait_ns += own_wait_ns();
    visitors--;
    syscall(SYS_exit, 0);
    return unused;
}

/* The last figure is the main thread's part of the first. */
static void read_usage(long long figures[5])
{
    struct timespec own;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    figures[4] = own.tv_sec * 1000000000LL + own.tv_nsec;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    figures[0] = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000LL +
                 (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000LL;
    figures[1] = usage.ru_nvcsw + usage.ru_nivcsw;
    figures[2] = usage.ru_minflt + usage.ru_majflt;
    figures[3] = visitors_wait_ns;
}

static void visits(uint64_t count)
{
    long long before[5], after[5];
    read_usage(before);
    while (count > 0 || visitors > 0) {
        for (pthread_t thread; count > 0 && visitors < AT_ONCE; count--, visitors++)
            if (pthread_create(&thread, NULL, visit, NULL) != 0)
                abort();
        usleep(2000);
    }
    usleep(10000);
    read_usage(after);
    printf("usage %lld %lld %lld %lld %lld\n", after[0] - before[0], after[1] - before[1],
           after[2] - before[2], after[3] - before[3], after[4] - before[4]);
}

static int cpus;

static void *wander(void *number)
{
    for (int leg = 0; leg < 2; leg++) {
        move_to((int)((intptr_t)number + leg) % cpus);
        execute_instructions(units / CHURNED / 2);
    }
    return NULL;
}

static void churn(uint64_t count)
{
    units = count;
    for (int done = 0; done < CHURNED; done += AT_ONCE)
        run_threads(AT_ONCE, wander);
}

static void *work_unevenly(void *number)
{
    bool is_hot = (intptr_t)number == THREADS / 2;
    prctl(PR_SET_NAME, is_hot ? "hot" : "cool");
    if (is_hot || units != UINT64_MAX)
        execute_instructions(is_hot ? units : units / 100);
    else
        pause();
    return NULL;
}

static void hot(uint64_t count)
{
    units = count;
    run_threads(THREADS, work_unevenly);
}

static void *nap(void *number)
{
    /* Each keeps its place in the period. Threads that drift end up waking together, and then do queue. */
    for (uint64_t left = units; left > 0; left--) {
        struct timespec now;
        execute_instructions(100000);
        clock_gettime(CLOCK_MONOTONIC, &now);
        long place_us = (now.tv_nsec / 1000 + (intptr_t)number * NAP_US / THREADS) % NAP_US;
        usleep((useconds_t)(NAP_US - place_us));
    }
    return NULL;
}

static void naps(uint64_t count)
{
    units = count;
    run_threads(THREADS, nap);
}

static void bursts(uint64_t count)
{
    for (unsigned short seed[3] = {1}; count > 0; count--) {
        execute_instructions(1000 + (uint64_t)nrand48(seed) % 1000000);
        usleep((useconds_t)(nrand48(seed) % 1000));
    }
}

static void syncs(uint64_t count)
{
    static _Alignas(BLOCK) char block[BLOCK];
    const char *path = getenv("SERVICE_FILE");
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_DIRECT, 0600) : -1;
    for (; count > 0; count--)
        if (pwrite(fd, block, sizeof block, 0) != sizeof block)
            abort();
    close(fd);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*work)(uint64_t count);
    } ways[] = {{"requests", serve}, {"waves", serve},   {"tides", serve},     {"execs", execs},
                {"spawns", spawns},  {"visits", visits}, {"threads", threads}, {"churn", churn},
                {"hot", hot},        {"naps", naps},     {"syncs", syncs},     {"bursts", bursts}};
    if (argc == 2 && strcmp(argv[1], "exit") == 0)
        return 0;
    cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
    for (size_t i = 0; argc > 1 && i < sizeof ways / sizeof *ways; i++) {
        if (strcmp(argv[1], ways[i].name) != 0)
            continue;
        in_waves = strcmp(argv[1], "waves") == 0;
        in_tides = strcmp(argv[1], "tides") == 0;
        if (ways[i].work == serve)
            start_client();
        return rounds_main(argc - 1, argv + 1, ways[i].work);
    }
    fprintf(stderr, "usage: %s HOW COUNT|forever [--wait]\n", argv[0]);
    return 2;
}
