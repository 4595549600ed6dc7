/* What a VMM's command line says of its VM. These parsers take any bytes, and do no I/O. */
#pragma once

#include "privsep/vm_process.h"

enum {
    VMM_PATH_SIZE = 512,
    VMM_CONFIGS_MAX = 3,
};

enum vmm_kind {
    VMM_UNKNOWN,
    VMM_QEMU,
    VMM_FIRECRACKER,
    VMM_CLOUD_HYPERVISOR,
    VMM_CROSVM,
    VMM_KVMTOOL,
};

/* Text is as the VMM's owner wrote it, not cleaned; what is not given is empty or 0. */
struct vmm_arguments {
    enum vmm_kind kind;
    char program[VM_NAME_SIZE]; /* the first argument, without its directory */
    enum vm_manager manager;    /* never VM_MANAGER_LIBVIRT */
    char name[VM_NAME_SIZE];
    bool name_replaces_executable; /* which is then an alias */
    char alias[VM_NAME_SIZE];
    char uuid[40]; /* well-formed, and in lower case */
    char own_id[65];
    char cpu_option[512];
    struct disk_limits disk_limits;
    struct vm_config config;
    bool is_pc;          /* QEMU's machine has IDE or SATA built in */
    bool asks_for_kvm;   /* QEMU only */
    enum vm_vsock vsock; /* never VM_VSOCK_CONTESTED */
    uint32_t cid;
    /* All as the VMM sees them: inside its root, and relative to its working directory. */
    char socket_path[VMM_PATH_SIZE];  /* its hybrid vsock socket */
    char control_path[VMM_PATH_SIZE]; /* the socket of its HTTP API, or of QMP */
    uint64_t hash;                    /* of all the bytes */
};

/* The files that a command line names. They are needed only until they have been read. */
struct vmm_files {
    char configs[VMM_CONFIGS_MAX][VMM_PATH_SIZE]; /* QEMU's -readconfig, or Firecracker's --config-file */
    char pid_file[VMM_PATH_SIZE];                 /* QEMU's -pidfile */
};

/* `bytes` is as in /proc/PID/cmdline: each argument ends with a NUL. */
void vmm_arguments_parse(const void *bytes, size_t size, struct vmm_arguments *arguments,
                         struct vmm_files *files);

/* Each takes the vsock device from a JSON document, and returns whether that says where it is or that there
 * is none. */
/* Firecracker's --config-file, or its answer to GET /vm/config. */
bool vmm_arguments_add_firecracker_config(const void *bytes, size_t size, struct vmm_arguments *arguments);
/* Cloud Hypervisor's answer to GET /api/v1/vm.info. */
bool vmm_arguments_add_cloud_hypervisor_info(const void *bytes, size_t size, struct vmm_arguments *arguments);

const char *vmm_kind_name(enum vmm_kind kind);

/* For the parsers of each VMM. Each leaves the field alone if the value is not valid. */
void vmm_arguments_set_uuid(struct vmm_arguments *arguments, const char *text);
bool vmm_arguments_set_vhost_cid(struct vmm_arguments *arguments, uint64_t cid);
/* A path that does not fit would name another file if it were cut, and is left empty. `text` may be NULL. */
bool vmm_arguments_set_path(char path[VMM_PATH_SIZE], const char *text);
/* Sets the name that the VM has on its platform, unless the VM has one. `name` need not be terminated. */
void vmm_arguments_set_platform_name(struct vmm_arguments *arguments, const char *name, size_t length);
/* The name of the folder that holds `path`, if the file is called `file`. Otherwise it returns false. */
bool vmm_path_folder(const char *path, const char *file, char folder[VM_NAME_SIZE]);
