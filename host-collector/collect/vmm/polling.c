#include "collect/vmm/polling.h"

#include "base/backoff.h"
#include "base/clock.h"

/* Polling is a part of the run time, so a VM that has hardly run is not worth a request to the broker. */
#define LEAST_RUN_NS (20 * NS_PER_MS)

static void ask(struct polling *polling, const struct host_vmm *vmm)
{
    struct broker_request request =
        host_vmm_request(vmm, REQUEST_READ_HALT_POLLING, (pid_t)polling->last.tid);
    request.index = polling->last.fd;
    struct broker_message reply = {0};
    struct error error;
    if (broker_call(vmm->broker, request, &reply, &error) < 0) {
        polling->is_unavailable = !polling->last.tid && !errno_is_transient(error.code);
        return;
    }
    memcpy(&polling->last, reply.data.items, sizeof polling->last);
    polling->first_ns = request.tid ? polling->first_ns : polling->last.poll_ns;
    broker_message_deinit(&reply);
}

void polling_read(struct polling *polling, const struct host_vmm *vmm, bool is_last,
                  struct host_reading *reading)
{
    reading->halt_poll_ns = UNMEASURED;
    if (reading->vcpu_run_ns == UNMEASURED || polling->is_unavailable)
        return;
    if (!polling->last.tid || is_last || reading->vcpu_run_ns >= polling->asked_run_ns + LEAST_RUN_NS) {
        polling->asked_run_ns = reading->vcpu_run_ns;
        ask(polling, vmm);
    }
    if (polling->last.tid)
        reading->halt_poll_ns = quantity_rise(polling->first_ns, polling->last.poll_ns);
}
