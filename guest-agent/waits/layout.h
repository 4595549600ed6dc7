/* What waits.bpf.c shares with the agent. */
#pragma once

#include <linux/types.h>

enum {
    WAIT_REGISTER_WORDS = 36,
    WAIT_STACK_PAGE = 4096,
    WAIT_STACK_PAGES = 5,
};

/* Of struct pt_regs, in words. */
struct wait_settings {
    __u32 register_words, first_argument, stack_pointer;
};

enum wait_thread_state {
    WAIT_THREAD_ON_CPU,
    WAIT_THREAD_QUEUED,
    WAIT_THREAD_ASLEEP,
    WAIT_THREAD_IN_IO,
    WAIT_THREAD_BLOCKED, /* in any other uninterruptible sleep, or stopped */
};

struct wait_thread {
    __u64 asleep_ns;
    __u64 file;   /* the address of the one that its first argument names, if that is a descriptor */
    __u64 sleeps; /* since it started */
    __u32 pid, tid;
    __u32 inner_tid; /* in its own pid namespace */
    __u16 cpu;
    __u8 state;
    char comm[16];
    __u64 registers[WAIT_REGISTER_WORDS];
};

enum wait_channel_kind {
    CHANNEL_TCP,
    CHANNEL_TCP_LISTENER,
    CHANNEL_UNIX,
    CHANNEL_UNIX_LISTENER,
    CHANNEL_PIPE_READER,
    CHANNEL_PIPE_WRITER,
};

enum {
    CHANNEL_ACCEPTED = 1 << 0,
    CHANNEL_HAS_SLEEPER = 1 << 1, /* a thread waits for it in read, poll or select */
    CHANNEL_CONNECTING = 1 << 2,
    CHANNEL_IN_FLIGHT = 1 << 3,  /* it has sent data that is not acknowledged yet */
    CHANNEL_ACKED_LAST = 1 << 4, /* the last segment that came had no data */
    CHANNEL_SYN_RESENT = 1 << 5,
};

/* A socket or a pipe that a process has open. Nothing of its data is read. */
struct wait_channel {
    __u64 file, epoll_file; /* the second is that of an epoll instance that has it, or 0 */
    __u64 object, peer;     /* the addresses of the socket or the pipe, and of a Unix socket's other end */
    __u64 server;           /* the same for a Unix listener and for both ends of its connections; else 0 */
    __u32 pid;
    __u32 unread; /* bytes or messages; for a listener, connections */
    /* For TCP: ticks since data was last sent, since data last came and since the last acknowledgement. */
    __u32 sent_ticks, received_ticks, acked_ticks;
    __u32 segments_out, segments_in; /* with data */
    __u16 local_port, remote_port;
    __u8 local[16], remote[16]; /* IPv4 addresses are mapped */
    __u8 kind, flags;
};

/* Of the thread that was on a CPU when that was interrupted. */
struct wait_stack {
    __u64 registers[WAIT_REGISTER_WORDS];
    __u64 address;
    __u32 tid, size;
    __u8 bytes[WAIT_STACK_PAGES * WAIT_STACK_PAGE];
};
