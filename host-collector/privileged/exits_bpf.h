/* The broker's side of counting with BPF: which VMs are watched, and enough rows for their threads. */
#pragma once

#include "privileged/exits_program.h"
#include "privsep/bpf_memory.h"
#include "privsep/broker.h"

enum bpf_action {
    BPF_ACTION_LOAD,    /* the reply has the descriptor of the `vms` map */
    BPF_ACTION_ADD,     /* `subject` is a pid; the reply's data is the VM's index, as a uint32_t */
    BPF_ACTION_REFRESH, /* `subject` is an index: the VM has more vCPUs than it had */
    BPF_ACTION_REMOVE,  /* `subject` is an index */
};

/* The reply to all but a load has the descriptors of the banks from `known_banks` on. */
struct bpf_request {
    uint32_t action, subject, known_banks;
};

struct bpf_slot {
    uint32_t pid, serial, vcpus; /* the serial is 0 in a free slot */
};

/* All but the first two fields are used in the broker alone. */
struct bpf_service {
    struct broker_service service;
    bool timed;

    struct exits_program program;
    struct bpf_memory memory;
    int_vec bank_fds;
    VEC(struct bpf_slot) slots; /* by index */
    uint32_t last_serial;
};

/* Adds itself to the plan. It must not move afterwards. */
void bpf_service_init(struct bpf_service *service, bool timed, struct broker_plan *plan);
