/* What a VMM's command line says of its VM. These parsers take any bytes, and do no I/O. */
#pragma once

#include "privsep/vm_process.h"

enum {
    VMM_PATH_SIZE = 512,
};

enum vmm_kind {
    VMM_UNKNOWN,
    VMM_QEMU,
    VMM_FIRECRACKER,
    VMM_CLOUD_HYPERVISOR,
};

/* Text is as the VMM's owner wrote it, not cleaned; what is not given is empty or 0. */
struct vmm_arguments {
    enum vmm_kind kind;
    char program[VM_NAME_SIZE]; /* the first argument, without its directory */
    char name[VM_NAME_SIZE];
    char uuid[40]; /* well-formed, and in lower case */
    char own_id[64];
    char cpu_option[512];
    bool asks_for_kvm;   /* QEMU only */
    enum vm_vsock vsock; /* never VM_VSOCK_CONTESTED */
    uint32_t cid;
    /* Both as the VMM sees them: inside its root, and relative to its working directory. */
    char socket_path[VMM_PATH_SIZE];
    char config_path[VMM_PATH_SIZE]; /* Firecracker's --config-file */
    uint64_t hash;                   /* of all the bytes */
};

/* `bytes` is as in /proc/PID/cmdline: each argument ends with a NUL. */
void vmm_arguments_parse(const void *bytes, size_t size, struct vmm_arguments *arguments);
/* Takes the vsock device from the contents of Firecracker's --config-file. */
void vmm_arguments_add_firecracker_config(const void *bytes, size_t size, struct vmm_arguments *arguments);

const char *vmm_kind_name(enum vmm_kind kind);

/* For the parsers of each VMM. Each leaves the field alone if the value is not valid. */
void vmm_arguments_set_uuid(struct vmm_arguments *arguments, const char *text);
void vmm_arguments_set_cid(struct vmm_arguments *arguments, uint64_t cid);
