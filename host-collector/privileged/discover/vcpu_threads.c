#include "privileged/discover/vcpu_threads.h"

#include "base/file.h"
#include "base/text.h"
#include "privileged/discover/vcpu_clues.h"
#include "privileged/discover/vm_descriptors.h"

static bool has_number(const vcpu_thread_vec *threads, uint32_t vcpu)
{
    VEC_EACH(thread, threads) {
        if (thread->vcpu == vcpu)
            return true;
    }
    return false;
}

/* A thread that a vCPU's thread makes bears its name too, but comes later in the list. */
static void find_by_name(pid_t pid, const int_vec *tids, vcpu_thread_vec *threads)
{
    VEC_EACH(tid, tids) {
        char name[32];
        uint32_t vcpu;
        if (file_read_line(name, sizeof name, "/proc/%d/task/%d/comm", pid, *tid) &&
            vcpu_clue_from_name(name, &vcpu) && !has_number(threads, vcpu))
            VEC_PUSH(threads, ((struct vcpu_thread){*tid, vcpu}));
    }
}

/* KVM's own record, on x86 where debugfs is mounted and not locked down. Gives a tid for each vCPU, or 0. */
static void ask_debugfs(pid_t pid, const struct vm_descriptors *descriptors, int_vec *owners)
{
    VEC_EACH(vcpu, &descriptors->vcpus) {
        int64_t tid = 0;
        file_read_number(&tid, "/sys/kernel/debug/kvm/%d-%d/vcpu%u/pid", pid, descriptors->vm_fd,
                         vcpu->kvm_id);
        VEC_PUSH(owners, (int)tid);
    }
}

/* A vCPU that sleeps is in KVM_RUN on its own descriptor. */
static uint32_t number_of(pid_t pid, pid_t tid, const struct vm_descriptors *descriptors,
                          const int_vec *owners)
{
    char text[256];
    file_read(text, sizeof text, "/proc/%d/task/%d/syscall", pid, tid);
    int fd = vcpu_clue_from_syscall(text);
    for (size_t i = 0; i < owners->count; i++) {
        if (descriptors->vcpus.items[i].fd == fd || owners->items[i] == tid)
            return (uint32_t)i;
    }
    return VCPU_UNNUMBERED;
}

/* One that never sleeps has time in the guest. These two files take fewer rights, too. */
static bool runs_a_vcpu(pid_t pid, pid_t tid, const char *stat)
{
    char text[64];
    if (vcpu_clue_from_stat(stat))
        return true;
    return file_read_line(text, sizeof text, "/proc/%d/task/%d/wchan", pid, tid) &&
           (text_equal(text, "kvm_vcpu_block") || text_equal(text, "kvm_vcpu_halt"));
}

static bool find_by_behaviour(const struct vm_process *vm, const int_vec *tids, vcpu_thread_vec *threads)
{
    pid_t pid = (pid_t)vm->identity.pid;
    struct vm_descriptors descriptors;
    int_vec owners = {0};
    vm_descriptors_read(pid, 0, &descriptors);
    ask_debugfs(pid, &descriptors, &owners);
    char leader[1024];
    file_read(leader, sizeof leader, "/proc/%d/task/%d/stat", pid, pid);
    VEC_EACH(tid, tids) {
        char stat[1024];
        file_read(stat, sizeof stat, "/proc/%d/task/%d/stat", pid, *tid);
        if (vcpu_clue_is_kernel_worker(stat, leader))
            continue;
        uint32_t vcpu = number_of(pid, *tid, &descriptors, &owners);
        if (vcpu == VCPU_UNNUMBERED ? runs_a_vcpu(pid, *tid, stat) : !has_number(threads, vcpu))
            VEC_PUSH(threads, ((struct vcpu_thread){*tid, vcpu}));
    }
    size_t vcpus = descriptors.vcpus.count;
    vcpu_clues_deduce(threads, vcpus, text_equal(vm->vmm, "qemu"));
    vcpus = quantity_rise(vm->unplugged_vcpus, vcpus);
    VEC_FREE(&owners);
    vm_descriptors_deinit(&descriptors);
    return vcpus && threads->count >= vcpus;
}

bool vcpu_threads_find(const struct vm_process *vm, vcpu_thread_vec *threads)
{
    pid_t pid = (pid_t)vm->identity.pid;
    int_vec tids = {0};
    threads->count = 0;
    file_list_numbers(&tids, "/proc/%d/task", pid);
    /* A VMM that names one names all. It may have fewer than descriptors: KVM keeps an unplugged vCPU's. */
    find_by_name(pid, &tids, threads);
    bool complete = threads->count || find_by_behaviour(vm, &tids, threads);
    VEC_FREE(&tids);
    return complete;
}
