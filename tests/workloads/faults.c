/*
 * faults HOW COUNT [--wait]: causes COUNT page faults a round (see rounds.h). HOW is
 *   self        in the main thread
 *   threads     in 200 short threads
 *   children    in 200 short children, which bear its name
 *   orphan      in a grandchild whose parent has ended
 *   storm       in short threads, which it also makes without pause between rounds
 *   worker      in a child that it forks as it starts, as a server does
 *   rename      in the main thread, of which the first round only takes the name "renamed"
 *   exec:PATH   none: the first round becomes `PATH self COUNT --wait`
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "pages.h"
#include "rounds.h"

enum {
    TASKS = 200,
    AT_ONCE = 4,
    STORM_SHARE = 50
};

static char **arguments;
static atomic_long storm_wanted, storm_done;
static int to_worker[2], from_worker[2];

static pthread_t start_thread(void *(*run)(void *), uint64_t argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, (void *)(uintptr_t)argument) != 0)
        abort();
    return thread;
}

static void *touch_in_thread(void *count)
{
    pages_touch((uintptr_t)count);
    return NULL;
}

static void in_threads(uint64_t count)
{
    for (int made = 0; made < TASKS; made += AT_ONCE) {
        pthread_t threads[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++)
            threads[i] = start_thread(touch_in_thread, count / TASKS);
        for (int i = 0; i < AT_ONCE; i++)
            pthread_join(threads[i], NULL);
    }
}

static void in_children(uint64_t count)
{
    for (int made = 0; made < TASKS; made += AT_ONCE) {
        for (int i = 0; i < AT_ONCE; i++) {
            if (fork() == 0) {
                pages_touch(count / TASKS);
                _exit(0);
            }
        }
        while (wait(NULL) > 0)
            continue;
    }
}

static void in_orphan(uint64_t count)
{
    int alive[2];
    char byte;
    if (pipe(alive) < 0)
        abort();
    if (fork() == 0) {
        if (fork() == 0)
            pages_touch(count);
        _exit(0);
    }
    close(alive[1]);
    wait(NULL);
    if (read(alive[0], &byte, 1) != 0)
        abort();
    close(alive[0]);
}

static void *storm_thread(void *count)
{
    pages_touch((uintptr_t)count);
    storm_done += (long)(uintptr_t)count;
    return NULL;
}

static void *make_storm(void *unused)
{
    pthread_t threads[AT_ONCE];
    for (uint64_t made = 0; made < UINT64_MAX; made++) {
        long share = storm_wanted > 0 ? STORM_SHARE : 0;
        storm_wanted -= share;
        if (made >= AT_ONCE)
            pthread_join(threads[made % AT_ONCE], NULL);
        threads[made % AT_ONCE] = start_thread(storm_thread, (uint64_t)share);
    }
    return unused;
}

static void in_storm(uint64_t count)
{
    storm_done = 0;
    storm_wanted += (long)count;
    while (storm_done < (long)count)
        usleep(1000);
}

static void start_storm(void)
{
    sigset_t all;
    sigemptyset(&all);
    sigaddset(&all, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    start_thread(make_storm, 0);
}

static void start_worker(void)
{
    if (pipe(to_worker) < 0 || pipe(from_worker) < 0)
        abort();
    if (fork() != 0)
        return;
    close(to_worker[1]);
    for (uint64_t count; read(to_worker[0], &count, sizeof count) == sizeof count;) {
        pages_touch(count);
        if (write(from_worker[1], "", 1) != 1)
            abort();
    }
    _exit(0);
}

static void in_worker(uint64_t count)
{
    char byte;
    if (write(to_worker[1], &count, sizeof count) != sizeof count || read(from_worker[0], &byte, 1) != 1)
        abort();
}

static void rename_first(uint64_t count)
{
    static bool renamed;
    if (renamed)
        pages_touch(count);
    else
        prctl(PR_SET_NAME, "renamed");
    renamed = true;
}

static void become_another(uint64_t count)
{
    (void)count;
    const char *path = arguments[1] + strlen("exec:");
    execl(path, path, "self", arguments[2], "--wait", NULL);
    abort();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*work)(uint64_t count);
        void (*prepare)(void);
    } ways[] = {
        {"self", pages_touch, NULL},    {"threads", in_threads, NULL},    {"children", in_children, NULL},
        {"orphan", in_orphan, NULL},    {"storm", in_storm, start_storm}, {"worker", in_worker, start_worker},
        {"rename", rename_first, NULL}, {"exec:", become_another, NULL},
    };
    arguments = argv;
    for (size_t i = 0; argc > 2 && i < sizeof ways / sizeof *ways; i++) {
        if (strncmp(argv[1], ways[i].name, strlen(ways[i].name)) != 0)
            continue;
        if (ways[i].prepare)
            ways[i].prepare();
        return rounds_main(argc - 1, argv + 1, ways[i].work);
    }
    fprintf(stderr, "usage: %s self|threads|children|orphan|storm|worker|rename|exec:PATH COUNT [--wait]\n",
            argv[0]);
    return 2;
}
