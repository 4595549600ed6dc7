/*
 * tiny-vm [ANYTHING...]
 *
 * The smallest KVM VM: one page of memory and one vCPU that halts for ever. Prints "ready" as the vCPU
 * starts. The arguments are there to be seen in /proc, so a test can give it any VMM's command line.
 * If the last is --wakes, a signal wakes the vCPU four times a second.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)

static const uint8_t halt_loop[] = {0xf4, 0xeb, 0xfd}; /* 1: hlt; jmp 1b */

static int create_vcpu(int vm)
{
    /* With the interrupt controller in the kernel, hlt sleeps there and does not come back to us. */
    if (ioctl(vm, KVM_CREATE_IRQCHIP, 0) < 0)
        return -1;
    int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
    struct kvm_sregs segments;
    if (vcpu < 0 || ioctl(vcpu, KVM_GET_SREGS, &segments) < 0)
        return -1;
    segments.cs.base = 0;
    segments.cs.selector = 0;
    struct kvm_regs registers = {.rip = 0, .rflags = 2};
    if (ioctl(vcpu, KVM_SET_SREGS, &segments) < 0 || ioctl(vcpu, KVM_SET_REGS, &registers) < 0)
        return -1;
    return vcpu;
}

#else

static const uint32_t halt_loop[] = {0xd503207f, 0x17ffffff}; /* 1: wfi; b 1b */

static int create_vcpu(int vm)
{
    struct kvm_vcpu_init target;
    int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
    if (vcpu < 0 || ioctl(vm, KVM_ARM_PREFERRED_TARGET, &target) < 0)
        return -1;
    return ioctl(vcpu, KVM_ARM_VCPU_INIT, &target) < 0 ? -1 : vcpu;
}

#endif

static int create_vm(void)
{
    int kvm = open("/dev/kvm", O_RDWR);
    if (kvm < 0)
        return -1;
    int vm = ioctl(kvm, KVM_CREATE_VM, 0);
    if (vm < 0)
        return -1;
    size_t size = (size_t)getpagesize();
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return -1;
    memcpy(page, halt_loop, sizeof halt_loop);
    struct kvm_userspace_memory_region memory = {.memory_size = size, .userspace_addr = (uintptr_t)page};
    return ioctl(vm, KVM_SET_USER_MEMORY_REGION, &memory) < 0 ? -1 : vm;
}

static void do_nothing(int signal)
{
    (void)signal;
}

int main(int argc, char **argv)
{
    int vm = create_vm();
    int vcpu = vm < 0 ? -1 : create_vcpu(vm);
    if (vcpu < 0) {
        perror("tiny-vm: cannot create the VM");
        return 1;
    }
    if (strcmp(argv[argc - 1], "--wakes") == 0) {
        signal(SIGALRM, do_nothing);
        ualarm(250000, 250000);
    }
    puts("ready");
    fflush(stdout);
    while (ioctl(vcpu, KVM_RUN, 0) < 0 && errno == EINTR)
        continue;
    fputs("tiny-vm: the vCPU stopped\n", stderr);
    return 1;
}
