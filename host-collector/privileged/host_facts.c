/* Probes this host's PMU and reads KVM's settings, to explain a guest's vPMU. */
#include "base/file.h"
#include "base/scope.h"
#include "perf/tracefs.h"
#include "privileged/handlers.h"
#include "privileged/mediated.h"
#include "probe/holders.h"
#include "probe/probe.h"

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

int handle_probe_host(struct broker_call *call, struct error *error)
{
    AUTO_FREE struct host_facts *host = NEW(struct host_facts);
    host_facts_init(host);
    read_kvm_settings(host);
    if (probe_machine(&call->state->plan->host_probe, false, &host->machine, error) < 0)
        return -1;
    host->machine.seccomp = call->state->had_seccomp;
    if (call->request.index == HOST_DEPTH_FULL) {
        host->vhost_vsock = has_vhost_vsock();
        host->tracepoints = has_tracepoints(&host->machine);
        if (host->machine.holders_seen == FACT_UNKNOWN)
            holders_find("", &host->machine);
    }
    byte_vec_append(&call->reply.data, host, sizeof *host);
    return 0;
}
