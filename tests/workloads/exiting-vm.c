/*
 * exiting-vm COUNT|forever [--wait]: a KVM VM whose one vCPU writes COUNT times to a device, each an exit:
 * `io` on AMD, `dabt_low` on arm64 (see rounds.h). Every round runs the vCPU on a new thread.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "rounds.h"

enum {
    MEMORY_SIZE = 1 << 16
};

static int vcpu;

static int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

#define KVM(fd, request, argument) must(ioctl(fd, request, argument), #request)

#if defined(__x86_64__)

static const uint8_t program[] = {0xe6, 0x10, 0xeb, 0xfc}; /* 1: out %al, $0x10; jmp 1b */

static void start_at_zero(int vm)
{
    (void)vm;
    struct kvm_sregs segments;
    KVM(vcpu, KVM_GET_SREGS, &segments);
    segments.cs = (struct kvm_segment){.limit = 0xffff, .type = 11, .present = 1, .s = 1};
    KVM(vcpu, KVM_SET_SREGS, &segments);
    KVM(vcpu, KVM_SET_REGS, &(struct kvm_regs){.rflags = 2});
}

#else

/* mov x1, #0x100000; 1: str w0, [x1]; b 1b */
static const uint32_t program[] = {0xd2a00201, 0xb9000020, 0x17ffffff};

static void start_at_zero(int vm)
{
    struct kvm_vcpu_init target;
    KVM(vm, KVM_ARM_PREFERRED_TARGET, &target);
    KVM(vcpu, KVM_ARM_VCPU_INIT, &target);
}

#endif

static void *run_vcpu(void *count)
{
    for (uint64_t done = 0; done < *(uint64_t *)count;) {
        if (ioctl(vcpu, KVM_RUN, 0) == 0)
            done++;
        else if (errno != EINTR)
            err(1, "KVM_RUN");
    }
    return NULL;
}

static void run_round(uint64_t count)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_vcpu, &count) != 0 || pthread_join(thread, NULL) != 0)
        errx(1, "cannot run a thread");
}

int main(int argc, char **argv)
{
    int vm = KVM(must(open("/dev/kvm", O_RDWR), "/dev/kvm"), KVM_CREATE_VM, 0);
    void *memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    memcpy(memory, program, sizeof program);
    struct kvm_userspace_memory_region region = {.memory_size = MEMORY_SIZE,
                                                 .userspace_addr = (uintptr_t)memory};
    KVM(vm, KVM_SET_USER_MEMORY_REGION, &region);
    vcpu = KVM(vm, KVM_CREATE_VCPU, 0);
    start_at_zero(vm);
    /* The first run faults the program in, which on arm64 is an exit too. */
    run_vcpu(&(uint64_t){1});
    return rounds_main(argc, argv, run_round);
}
