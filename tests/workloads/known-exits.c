/*
 * known-exits COUNT|forever [--wait]: in an x86 guest, as root. For each of COUNT it makes six kinds of exit,
 * each a different number of times (see rounds.h): 6 cpuid, 5 writes to port 0x2f0, 4 reads at 0xfed40000, 3
 * vmcall, 2 ud2, 1 vmxoff No device has that port or that address.
 */
#include <stdio.h>

#if defined(__x86_64__)

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "rounds.h"

#define PORT 0x2f0
#define ADDRESS 0xfed40000

enum {
    REFUSED_LENGTH = 3, /* of each instruction that raises SIGILL here, with its padding */
    MARGIN_SPINS = 500000,
};

static volatile uint32_t *device;

static void skip_instruction(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += REFUSED_LENGTH;
}

/* An exit that is too close to a context switch cannot be attributed. */
static void keep_a_margin(void)
{
    for (volatile int i = 0; i < MARGIN_SPINS; i++)
        continue;
}

static void make_exits(uint64_t count)
{
    keep_a_margin();
    for (uint64_t i = 0; i < count; i++) {
        __asm__ volatile(".rept 6\n xor %%eax, %%eax\n cpuid\n .endr" : : : "rax", "rbx", "rcx", "rdx");
        for (int write = 0; write < 5; write++)
            outb(0, PORT);
        for (int read = 0; read < 4; read++)
            (void)*device;
        __asm__ volatile(".rept 3\n xor %%eax, %%eax\n vmcall\n .endr" : : : "rax");
        __asm__ volatile(".rept 2\n ud2\n nop\n .endr\n vmxoff" : : : "memory");
    }
    keep_a_margin();
}

int main(int argc, char **argv)
{
    struct sigaction action = {.sa_sigaction = skip_instruction, .sa_flags = SA_SIGINFO};
    int memory = open("/dev/mem", O_RDONLY | O_SYNC);
    void *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memory, ADDRESS);
    if (page == MAP_FAILED || ioperm(PORT, 1, 1) < 0 || sigaction(SIGILL, &action, NULL) < 0)
        err(1, "cannot reach the port or the address");
    /* Being preempted in the middle of a round would put exits next to a context switch. */
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 50}) < 0)
        err(1, "cannot take a real-time priority");
    device = page;
    (void)*device; /* the first access is a page fault for KVM, and the later ones are not */
    return rounds_main(argc, argv, make_exits);
}

#else

int main(void)
{
    fputs("known-exits: it is for x86-64 only\n", stderr);
    return 1;
}

#endif
