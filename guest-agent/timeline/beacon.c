#include "timeline/beacon.h"

#include <sched.h>

enum {
    /* Send several: the first run with cold caches, and the host uses the fastest. */
    BEACONS_HERE = 4,
    BEACONS_ON_EACH_CPU = 2,
};

struct beacon_burst {
    uint64_t nonce;
    size_t count;
    struct beacon_reply *reply;
};

void beacon_visit_cpus(void (*visit)(void *context), void *context)
{
    cpu_set_t allowed, one;
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (CPU_ISSET(cpu, &allowed) && sched_setaffinity(0, sizeof one, &one) == 0 && visit)
            visit(context);
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
}

#if defined(__x86_64__)

static void send_beacons(void *context)
{
    const struct beacon_burst *burst = context;
    for (size_t i = 0; i < burst->count && burst->reply->stamps.count < BEACON_STAMPS_MAX; i++) {
        uint32_t leaf = BEACON_LEAF, token = beacon_token(burst->nonce, burst->reply->stamps.count);
        struct beacon_stamp *stamp = VEC_ADD(&burst->reply->stamps);
        int cpu = sched_getcpu();
        stamp->before_ns = timeline_now_ns();
        __asm__ volatile("cpuid" : "+a"(leaf), "+c"(token) : : "rbx", "rdx", "memory");
        stamp->after_ns = timeline_now_ns();
        stamp->cpu = cpu == sched_getcpu() ? (uint32_t)cpu : UINT32_MAX;
    }
}

static void send_all(const struct beacon_request *request, struct beacon_reply *reply)
{
    send_beacons(&(struct beacon_burst){request->nonce, BEACONS_HERE, reply});
    if (request->every_cpu)
        beacon_visit_cpus(send_beacons, &(struct beacon_burst){request->nonce, BEACONS_ON_EACH_CPU, reply});
}

#endif

void beacon_answer(const struct beacon_request *request, struct beacon_reply *reply)
{
#if defined(__x86_64__)
    if (request->nonce)
        send_all(request, reply);
#else
    (void)request;
#endif
    reply->time_ns = timeline_now_ns();
}
