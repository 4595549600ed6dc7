/* As ebpf/kernel.bpf.h, for sockets, pipes and epoll. */
#pragma once

#include "ebpf/kernel.bpf.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next, *prev;
};

struct hlist_node {
    struct hlist_node *next;
};

struct hlist_head {
    struct hlist_node *first;
};

struct wait_queue_head {
    struct list_head head;
};

struct wait_queue_entry {
    void *private;
    struct list_head entry;
};

struct eventpoll {
    struct file *file;
};

struct epitem {
    struct eventpoll *ep;
    struct hlist_node fllink;
};

struct inode {
    unsigned short i_mode;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct pipe_inode_info {
    struct wait_queue_head rd_wait;
};

struct in6_addr {
    struct {
        __u8 u6_addr8[16];
    } in6_u;
};

struct sock_common {
    __u32 skc_daddr, skc_rcv_saddr;
    __u16 skc_dport, skc_num;
    unsigned short skc_family;
    unsigned char skc_state;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sk_buff_head {
    __u32 qlen;
};

struct sock {
    struct sk_buff_head sk_receive_queue;
    __u32 sk_ack_backlog, sk_max_ack_backlog;
    __u16 sk_protocol, sk_type;
};

struct socket_wq {
    struct wait_queue_head wait;
};

struct socket {
    struct sock *sk;
    struct socket_wq wq;
};

struct request_sock {
    struct sock *sk;
};

struct request_sock_queue {
    struct request_sock *rskq_accept_head;
};

struct inet_connection_sock {
    struct request_sock_queue icsk_accept_queue;
    __u8 icsk_retransmits;
    struct {
        __u32 lrcvtime;
    } icsk_ack;
};

struct tcp_sock {
    __u32 rcv_nxt, copied_seq, snd_una, write_seq, snd_wl1;
    __u32 data_segs_in, data_segs_out, lsndtime, rcv_tstamp;
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct bpf_iter__task_file {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    struct file *file;
};

#pragma clang attribute pop
