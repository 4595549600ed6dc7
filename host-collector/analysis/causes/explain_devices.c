/* The causes `vmm` and `network`. */
#include <inttypes.h>

#include "analysis/causes/explain.h"
#include "analysis/causes/resource_waits.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"

static const struct list_row *find_holder(const struct vm_snapshot *vm)
{
    VEC_EACH(holder, &vm->host.vmm_waited_for)
        if (holder->kind == ROW_VM || holder->kind == ROW_PROCESS || holder->kind == ROW_KERNEL)
            return holder->amount >= vm->delays.ns[CAUSE_vmm] / 4 ? holder : NULL;
    return NULL;
}

void explain_vmm(struct cause *cause, struct subject subject)
{
    bool is_saturated;
    const struct list_row *thread = helper_that_is_behind(subject.vm, &is_saturated);
    char ran[TEXT_NUMBER_SIZE], waited[TEXT_NUMBER_SIZE], text[CULPRIT_TEXT_SIZE];
    TEXT_COPY(cause->advice,
              "give the VMM's emulator and I/O threads host CPUs that nothing else keeps busy");
    if (!thread)
        return;
    cause_blame(cause, row_kind_name(ROW_THREAD), thread->name, thread->id);
    TEXT_FORMAT(cause->message, "waiting for the VMM's thread \"%s\", which %s", thread->name,
                is_saturated ? "is saturated" : "waits for a host CPU");
    cause_add_evidence(cause, "that thread ran for %s, and waited %s for a CPU",
                       text_duration(thread->amount, ran),
                       text_duration(quantity_or_zero(thread->figures[THREAD_WAIT_NS]), waited));
    const struct list_row *holder = is_saturated ? NULL : find_holder(subject.vm);
    if (holder)
        TEXT_APPEND(cause->message, ", held by %s", culprit_describe(holder, text));
    if (is_saturated)
        TEXT_COPY(cause->advice, "spread the work: an I/O thread for each busy disk, and vhost with several "
                                 "queues for a network card");
}

void explain_network(struct cause *cause, struct subject subject)
{
    const struct vm_snapshot *vm = subject.vm;
    const struct list_row *interface = vm->host.interfaces.items;
    TEXT_COPY(
        cause->advice,
        "lengthen the tap device's queue (txqueuelen), and give the card vhost and a larger rx_queue_size");
    if (!vm->host.interfaces.count || !interface->amount)
        return;
    cause_blame(cause, row_kind_name(ROW_DEVICE), interface->name, 0);
    TEXT_FORMAT(cause->message, "waiting for packets that the host's %s dropped", interface->name);
    cause_add_evidence(cause,
                       "it dropped %" PRIu64 " of %" PRIu64
                       " packets for the guest, and each is taken to stall a connection for 200 ms",
                       interface->amount,
                       quantity_add(interface->amount, interface->figures[INTERFACE_RX_PACKETS]));
    if (vm->has_guest &&
        quantity_or_zero(quantity_add(vm->guest.tcp_retransmits, vm->guest.listen_overflows)))
        cause_add_evidence(
            cause, "the guest sent %" PRIu64 " segments again, and had %" PRIu64 " listen overflows",
            quantity_or_zero(vm->guest.tcp_retransmits), quantity_or_zero(vm->guest.listen_overflows));
}
