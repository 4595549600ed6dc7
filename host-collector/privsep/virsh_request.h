/* What `attach` and `detach` can have the broker ask of libvirt. All of it is about one domain. */
#pragma once

enum virsh_action {
    VIRSH_DUMP_LIVE,
    VIRSH_DUMP_DEFINITION,
    VIRSH_LIST_DEFINED, /* the UUIDs of the domains that have a definition */
    VIRSH_ADD_VSOCK_LIVE,
    VIRSH_ADD_VSOCK_TO_DEFINITION,
    VIRSH_REMOVE_VSOCK_LIVE,
    VIRSH_REMOVE_VSOCK_FROM_DEFINITION,
    VIRSH_GUEST_COMMANDS, /* those in the plan's struct guest_commands */
    VIRSH_ACTION_COUNT,
};

enum {
    GUEST_COMMANDS_MAX = 3,
    /* virsh takes them all in one argument, and Linux limits an argument to 128 KiB. */
    GUEST_COMMANDS_SIZE = 127 << 10,
};

/*
 * Commands for qemu-guest-agent, in memory that the two processes share. Each is JSON in printable ASCII
 * without a single quote, and is followed by a newline. They can affect only that guest.
 */
struct guest_commands {
    char text[GUEST_COMMANDS_SIZE];
};
