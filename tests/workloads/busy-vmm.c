/*
 * busy-vmm COUNT|forever [--wait]
 *
 * A KVM VM whose vCPU's thread only sleeps. Each round starts a thread that executes COUNT instructions in
 * the VMM and ends, as a VMM's I/O workers do (see rounds.h).
 */
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "rounds.h"

static void *sleep_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void *execute_instructions(void *count)
{
    uint64_t turns = *(uint64_t *)count / 2 + 1;
#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
    return NULL;
}

static void work_in_new_thread(uint64_t count)
{
    pthread_t worker;
    if (pthread_create(&worker, NULL, execute_instructions, &count) != 0)
        abort();
    pthread_join(worker, NULL);
}

int main(int argc, char **argv)
{
    /* The signal that starts a round is for the main thread. */
    sigset_t start;
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);

    pthread_t vcpu;
    int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    if (vm < 0 || ioctl(vm, KVM_CREATE_VCPU, 0) < 0 ||
        pthread_create(&vcpu, NULL, sleep_for_ever, NULL) != 0 ||
        pthread_setname_np(vcpu, "CPU 0/KVM") != 0) {
        perror("busy-vmm: cannot create the VM");
        return 1;
    }
    return rounds_main(argc, argv, work_in_new_thread);
}
