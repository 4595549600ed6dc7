/*
 * The privileged part of the collector. broker_create forks it and takes all rights from the caller, which
 * goes on to read guests' bytes. From then on the caller can have only what the plan allowed beforehand: it
 * names VMs by pid and everything else by its index in the plan, and gets descriptors back.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "io/address.h"
#include "privsep/vm_process.h"

enum {
    BROKER_FDS_MAX = 200
};

struct broker_message {
    byte_vec data;
    int_vec fds; /* owned; at most BROKER_FDS_MAX */
};

/* Closes the descriptors that are left (those not set to -1), and leaves an empty message. */
void broker_message_deinit(struct broker_message *message);

/* Something privileged that a feature needs done. */
struct broker_service {
    /*
     * Runs in the privileged process, on its copy of `state`. The request is untrusted. `vms` is the last
     * scan: a pid in a request must be one of these.
     */
    int (*handle)(void *state, const vm_process_vec *vms, const struct broker_message *request,
                  struct broker_message *reply, struct error *error);
    void *state;
};

enum broker_file_action {
    BROKER_FILE_READ,   /* open `path` for reading */
    BROKER_FILE_RENAME, /* rename `path` to `destination` */
    BROKER_FILE_REMOVE, /* unlink `path`; it is no error if it is not there */
};

struct broker_file {
    enum broker_file_action action;
    const char *path, *destination;
};

/* Borrowed for the life of the broker. */
struct broker_plan {
    bool discover; /* without it no VM is looked for and no vsock socket is made */
    VEC(struct address) addresses;
    VEC(struct broker_file) files;
    VEC(const struct broker_service *) services;
    pid_t command; /* a process that may be signalled, or 0 */
};

/* Frees the vectors. */
void broker_plan_deinit(struct broker_plan *plan);

struct broker;

/*
 * Call it before any thread or event loop exists. It raises the soft limit on descriptors. The privileged
 * process keeps none of the caller's descriptors but stderr, and ends when the caller does.
 */
struct broker *broker_create(const struct broker_plan *plan, struct error *error);
void broker_destroy(struct broker *broker);

/* Every call waits for its answer. If the privileged process has gone, the error's code is EPIPE. */

/* Replaces `vms` with the VMs of this host, by pid. `*hidden` counts the processes that could not be looked
 * into for want of a right. */
int broker_scan(struct broker *broker, vm_process_vec *vms, size_t *hidden, struct error *error);

/*
 * Each returns a non-blocking socket whose connection is made or under way. For a hybrid address the VMM's
 * handshake is left to the caller. broker_dial_vm also dials a contested CID: the caller must have it proved.
 */
int broker_dial_vm(struct broker *broker, uint32_t pid, struct error *error);
int broker_dial_address(struct broker *broker, size_t index, struct error *error);

/* Does one of the plan's file actions. Returns the descriptor for BROKER_FILE_READ, else 0; or -1. */
int broker_file(struct broker *broker, size_t index, struct error *error);
/* Sends SIGINT or SIGTERM to the plan's command. */
int broker_signal_command(struct broker *broker, int signal, struct error *error);
/* `reply` must be empty. */
int broker_call(struct broker *broker, const struct broker_service *service, const void *request, size_t size,
                struct broker_message *reply, struct error *error);
