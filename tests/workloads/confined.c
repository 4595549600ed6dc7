/*
 * confined CAPABILITIES SYSCALLS COMMAND...
 *
 * Runs COMMAND as a hardened systemd unit would: with only these capabilities in its bounding set, with
 * no_new_privs, and with EPERM from every other system call. Both lists are numbers with commas.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static unsigned take_number(char **list)
{
    unsigned number = (unsigned)strtoul(*list, list, 10);
    *list += **list != '\0';
    return number;
}

static int bound_capabilities(char *list)
{
    uint64_t kept = 0;
    while (*list)
        kept |= UINT64_C(1) << (take_number(&list) % 64);
    for (unsigned long number = 0; prctl(PR_CAPBSET_READ, number) >= 0; number++) {
        if (!(kept >> number & 1) && prctl(PR_CAPBSET_DROP, number) < 0)
            return -1;
    }
    return 0;
}

static int filter_system_calls(char *list)
{
    static struct sock_filter code[BPF_MAXINSNS];
    unsigned short length = 0;
    code[length++] =
        (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    while (*list && length < BPF_MAXINSNS - 2) {
        code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, take_number(&list), 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, code});
}

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;
    if (bound_capabilities(argv[1]) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 &&
        filter_system_calls(argv[2]) == 0)
        execvp(argv[3], argv + 3);
    perror("confined");
    return 1;
}
