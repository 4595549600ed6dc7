#include "waits/probe.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <time.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "ebpf/object.h"
#include "perf/namespace.h"
#include "profile/unwind/registers.h"
#include "system/available_memory.h"

EBPF_IMAGE(waits_object);

enum {
    LISTED_AT_ONCE = 32768,
    OWNERS_READ_MAX = 32,
    /* Go on arm64 keeps its frame record below the stack pointer. */
    BELOW_STACK_POINTER = 16,
};

/* Places in struct pt_regs. */
#if defined(__x86_64__)
static const uint32_t argument_words[] = {14, 13, 12, 7, 9, 8};
enum {
    NUMBER_WORD = 15,
    STACK_POINTER_WORD = 19,
    SAVED_WORDS = 21,
};
#else
static const uint32_t argument_words[] = {34, 1, 2, 3, 4, 5};
enum {
    NUMBER_WORD = 35,
    STACK_POINTER_WORD = 31,
    SAVED_WORDS = 36,
};
#endif

/* A thread that was running at the last listing. */
struct busy_thread {
    uint32_t tid;
    uint64_t sleeps, since_ns;
};

/* All probes share one, because loading it takes tens of milliseconds and megabytes. */
static struct {
    pthread_mutex_t lock;
    size_t users;
    struct ebpf *object;
    const struct wait_stack *stack;
} program = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct wait_probe {
    struct wait_stack stack;
    uint64_t registers[UNWIND_REGISTERS];
    byte_vec threads, channels;
    size_t most_bytes; /* of each */
    VEC(struct busy_thread) busy;
    struct listing listing;
    bool has_listed;
};

static int load(struct error *error)
{
    const struct wait_settings settings = {SAVED_WORDS, argument_words[0], STACK_POINTER_WORD};
    if (!perf_is_in_first_pid_namespace())
        return error_set(error, "the agent runs in a pid namespace");
    if (available_memory_check_for_bpf(error) < 0 ||
        !(program.object = ebpf_open(waits_object, waits_object_size, &settings, sizeof settings, error)))
        return -1;
    if (ebpf_load(program.object, error) == 0 &&
        (program.stack = ebpf_map_array(program.object, "stacks", error)))
        return 0;
    ebpf_close(program.object);
    return -1;
}

struct wait_probe *wait_probe_create(struct error *error)
{
    pthread_mutex_lock(&program.lock);
    bool is_loaded = program.users > 0 || load(error) == 0;
    program.users += is_loaded;
    pthread_mutex_unlock(&program.lock);
    if (!is_loaded)
        return NULL;
    struct wait_probe *probe = NEW(struct wait_probe);
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    probe->listing.tick_ns = (uint64_t)tick.tv_nsec;
    probe->most_bytes = available_memory() / 8;
    return probe;
}

void wait_probe_destroy(struct wait_probe *probe)
{
    if (!probe)
        return;
    pthread_mutex_lock(&program.lock);
    if (--program.users == 0)
        ebpf_close(program.object);
    pthread_mutex_unlock(&program.lock);
    VEC_FREE(&probe->threads);
    VEC_FREE(&probe->channels);
    VEC_FREE(&probe->busy);
    VEC_FREE(&probe->listing.threads);
    free(probe);
}

static bool run_iterator(struct wait_probe *probe, const char *name, byte_vec *output)
{
    pthread_mutex_lock(&program.lock);
    AUTO_CLOSE int fd = ebpf_iterate(program.object, name);
    pthread_mutex_unlock(&program.lock);
    for (output->count = 0; output->count < probe->most_bytes;) {
        VEC_RESERVE(output, output->count + LISTED_AT_ONCE);
        ssize_t size = read(fd, output->items + output->count, LISTED_AT_ONCE);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            return size == 0;
        output->count += (size_t)MAX(size, 0);
    }
    return false;
}

static ssize_t read_memory(uint32_t tid, uint64_t address, void *bytes, size_t size)
{
    char path[32];
    TEXT_FORMAT(path, "/proc/%u/mem", tid);
    AUTO_CLOSE int fd = address > INT64_MAX ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : pread(fd, bytes, size, (off_t)address);
}

/* A mutex with priority inheritance has its owner in the futex, and glibc's has it in its third word. */
static uint32_t read_owner(const struct listed_thread *thread)
{
    uint32_t words[3];
    if (read_memory(thread->seen->tid, thread->futex, words, sizeof words) != sizeof words)
        return 0;
    return words[0] & FUTEX_WAITERS ? words[0] & FUTEX_TID_MASK : words[2];
}

static void read_owners(struct listing *listing)
{
    const struct listed_thread *read[OWNERS_READ_MAX];
    size_t count = 0;
    VEC_EACH(thread, &listing->threads) {
        if (thread->activity != ACTIVITY_MUTEX || thread->may_be_condition)
            continue;
        size_t known = 0;
        while (known < count &&
               (read[known]->futex != thread->futex || read[known]->seen->pid != thread->seen->pid))
            known++;
        if (known < count) {
            thread->owner = read[known]->owner;
        } else if (count < OWNERS_READ_MAX) {
            thread->owner = read_owner(thread);
            read[count++] = thread;
        }
    }
}

static void find_phases(struct wait_probe *probe, uint64_t now_ns)
{
    __typeof__(probe->busy) before = probe->busy;
    memset(&probe->busy, 0, sizeof probe->busy);
    size_t next = 0;
    VEC_EACH(thread, &probe->listing.threads) {
        const struct wait_thread *seen = thread->seen;
        thread->phase_ns = seen->asleep_ns;
        if (thread->activity != ACTIVITY_RUNNING)
            continue;
        /* Both are in the order of their ids. */
        while (next < before.count && before.items[next].tid < seen->tid)
            next++;
        struct busy_thread busy = {seen->tid, seen->sleeps, now_ns};
        if (next < before.count && before.items[next].tid == busy.tid &&
            before.items[next].sleeps == busy.sleeps)
            busy = before.items[next];
        thread->phase_ns = now_ns - busy.since_ns;
        VEC_PUSH(&probe->busy, busy);
    }
    VEC_FREE(&before);
}

const struct listing *wait_probe_list(struct wait_probe *probe)
{
    struct listing *listing = &probe->listing;
    /* Reading a running thread's CPU clock makes the kernel update the clock of its run queue. */
    clock_thread_cpu_ns();
    if (!run_iterator(probe, "vmperf_threads", &probe->threads) ||
        !run_iterator(probe, "vmperf_channels", &probe->channels))
        return NULL;
    listing->channels = (const void *)probe->channels.items;
    listing->channel_count = probe->channels.count / sizeof *listing->channels;
    listing->threads.count = 0;
    const struct wait_thread *threads = (const void *)probe->threads.items;
    uint32_t own_pid = (uint32_t)getpid();
    for (const struct wait_thread *seen = threads; seen < threads + probe->threads.count / sizeof *seen;
         seen++) {
        struct system_call call = {.number = (int)seen->registers[NUMBER_WORD]};
        for (size_t i = 0; i < ARRAY_COUNT(argument_words); i++)
            call.arguments[i] = seen->registers[argument_words[i]];
        if (seen->pid != own_pid)
            VEC_PUSH(&listing->threads, listed_thread_of(seen, &call));
    }
    /* The first listing holds up the start, so it reads no memory, which may be swapped out. */
    if (probe->has_listed)
        read_owners(listing);
    probe->has_listed = true;
    find_phases(probe, clock_monotonic_ns());
    return listing;
}

static bool copy_running_stack(const struct wait_thread *thread, struct wait_stack *copy)
{
    pthread_mutex_lock(&program.lock);
    bool is_copied = ebpf_run_on_cpu(ebpf_program_fd(program.object, "vmperf_stack"), thread->cpu) == 0 &&
                     program.stack->tid == thread->tid;
    if (is_copied)
        *copy = *program.stack;
    pthread_mutex_unlock(&program.lock);
    return is_copied;
}

bool wait_probe_copy_stack(struct wait_probe *probe, const struct wait_thread *thread,
                           struct user_stack *stack)
{
    struct wait_stack *copy = &probe->stack;
    if (thread->state == WAIT_THREAD_ON_CPU) {
        if (!copy_running_stack(thread, copy))
            return false;
    } else {
        memcpy(copy->registers, thread->registers, sizeof copy->registers);
        copy->address = thread->registers[STACK_POINTER_WORD] - BELOW_STACK_POINTER;
        ssize_t size = read_memory(thread->tid, copy->address, copy->bytes, sizeof copy->bytes);
        copy->size = (uint32_t)MAX(size, 0);
    }
    uint64_t saved[WAIT_REGISTER_WORDS];
    memcpy(saved, copy->registers, sizeof saved);
    registers_from_pt_regs(probe->registers, saved);
    *stack = (struct user_stack){
        .registers = probe->registers, .address = copy->address, .bytes = copy->bytes, .size = copy->size};
    return true;
}
