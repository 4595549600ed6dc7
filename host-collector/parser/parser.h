/*
 * The broker's way to the parsers of this folder. It opens a file or a socket, and a new process, which is
 * nobody and has a seccomp filter, reads and parses that. So root parses nothing that a VMM's owner controls,
 * and one VMM's bytes never meet another's.
 */
#pragma once

#include "libvirt/domain_xml.h"
#include "parser/vmm_arguments.h"

enum parse_kind {
    PARSE_COMMAND_LINE, /* sets `arguments` and `files` */
    PARSE_CONFIG,       /* one of those files; adds to `arguments` */
    PARSE_ANSWER, /* the VMM's control socket, which it asks for the vsock device; adds to `arguments` */
    PARSE_DOMAIN, /* one of libvirt's status files; sets `domain` */
    PARSE_MAPS,   /* /proc/PID/maps; sets `mapped_vcpus` */
};

struct parsed {
    struct vmm_arguments arguments;
    struct vmm_files files;
    struct libvirt_domain domain;
    uint32_t mapped_vcpus;
};

/* Forks the process that forks the others. Call it while there is one thread, which can still change user. */
int parser_start(struct error *error);
void parser_stop(void);

/*
 * Closes `fd`, and waits for as long as reading it takes. `parsed` is unchanged after a failure. Any thread
 * may call it.
 */
int parser_run(enum parse_kind kind, int fd, struct parsed *parsed, struct error *error);
