/* limit-fds COUNT PID...: sets the soft limit on descriptors of running processes. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

int main(int argc, char **argv)
{
    for (int i = 2; i < argc; i++) {
        pid_t pid = (pid_t)strtol(argv[i], NULL, 10);
        struct rlimit limit;
        if (prlimit(pid, RLIMIT_NOFILE, NULL, &limit) < 0 ||
            prlimit(pid, RLIMIT_NOFILE, &(struct rlimit){strtoul(argv[1], NULL, 10), limit.rlim_max}, NULL) <
                0) {
            perror(argv[i]);
            return 1;
        }
    }
    return 0;
}
