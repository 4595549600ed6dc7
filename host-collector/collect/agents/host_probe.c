#include "collect/agents/host_probe.h"

#include <errno.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "perf/tracefs.h"
#include "privileged/mediated.h"
#include "probe/holders.h"
#include "probe/probe.h"

#define KEPT_NS (10 * NS_PER_SECOND)

struct verdict_source {
    struct broker_service service;
    struct probe_request request;

    struct host_facts *facts; /* or NULL */
    enum host_depth depth;
    uint64_t gathered_ns;
};

/* Where the module is not loaded, opening its node loads it. */
static int64_t has_vhost_vsock(void)
{
    if (file_exists("/sys/class/misc/vhost-vsock") || file_exists("/dev/vhost-vsock"))
        return true;
    return file_exists("/sys/class/misc") ? false : FACT_UNKNOWN;
}

static int64_t has_tracepoints(const struct machine_facts *machine)
{
    struct error error;
    uint64_t id;
    if (perf_tracepoint_id("kvm", "kvm_exit", &id, &error) == 0)
        return true;
    return machine->privileged == 1 && error.code != EACCES && error.code != EPERM ? false : FACT_UNKNOWN;
}

static void read_kvm_settings(struct host_facts *host)
{
    char value[8];
    if (file_read_line(value, sizeof value, "/sys/module/kvm/parameters/enable_pmu"))
        host->enable_pmu = value[0] != 'N' && value[0] != '0';
    if (file_exists("/sys/module"))
        host->mediated = host_vpmu_is_mediated();
}

int verdict_gather_host(const struct probe_request *request, enum host_depth depth, struct host_facts *host,
                        struct error *error)
{
    host_facts_init(host);
    read_kvm_settings(host);
    if (probe_host(request, &host->machine, error) < 0)
        return -1;
    if (depth == HOST_DEPTH_FULL) {
        host->vhost_vsock = has_vhost_vsock();
        host->tracepoints = has_tracepoints(&host->machine);
    }
    if (depth == HOST_DEPTH_FULL && host->machine.holders_seen == FACT_UNKNOWN)
        holders_find("", &host->machine);
    return 0;
}

static int gather(void *state, const vm_process_vec *vms, const struct broker_message *request,
                  struct broker_message *reply, struct error *error)
{
    (void)vms;
    const struct verdict_source *source = state;
    bool full = request->data.count == 1 && request->data.items[0] == HOST_DEPTH_FULL;
    AUTO_FREE struct host_facts *host = NEW(struct host_facts);
    if (verdict_gather_host(&source->request, full ? HOST_DEPTH_FULL : HOST_DEPTH_PMU, host, error) < 0)
        return -1;
    byte_vec_append(&reply->data, host, sizeof *host);
    return 0;
}

struct verdict_source *verdict_source_create(struct broker_plan *plan)
{
    struct verdict_source *source = NEW(struct verdict_source);
    source->service = (struct broker_service){gather, source};
    VEC_PUSH(&plan->services, &source->service);
    return source;
}

void verdict_source_destroy(struct verdict_source *source)
{
    if (source)
        free(source->facts);
    free(source);
}

void verdict_source_set_request(struct verdict_source *source, const struct probe_request *request)
{
    source->request = *request;
}

const struct host_facts *verdict_source_facts(struct verdict_source *source, struct broker *broker,
                                              enum host_depth depth, struct error *error)
{
    if (source->facts && source->depth >= depth && clock_monotonic_ns() - source->gathered_ns < KEPT_NS)
        return source->facts;
    free(source->facts);
    source->facts = NULL;

    uint8_t request = (uint8_t)depth;
    struct broker_message reply = {0};
    if (broker_call(broker, &source->service, &request, sizeof request, &reply, error) == 0) {
        source->facts = memory_copy(reply.data.items, sizeof *source->facts);
        source->depth = depth;
        source->gathered_ns = clock_monotonic_ns();
    }
    broker_message_deinit(&reply);
    return source->facts;
}
