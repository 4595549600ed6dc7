/* Lists what every thread sleeps in, and the state of every socket and pipe. It is attached to nothing. */
#include "waits/kernel_channels.bpf.h"
#include "waits/layout.h"

#include <bpf/bpf_endian.h>

DECLARE_LICENSE;

#define INLINE static __always_inline

/* The kernel's numbers. */
enum {
    MODE_TYPE = 0170000,
    MODE_SOCKET = 0140000,
    MODE_FIFO = 0010000,
    FILE_READS = 1,
    FAMILY_UNIX = 1,
    FAMILY_INET = 2,
    FAMILY_INET6 = 10,
    TYPE_STREAM = 1,
    TYPE_SEQPACKET = 5,
    PROTOCOL_TCP = 6,
    STATE_STOPPED_OR_TRACED = 0xc,
};

const volatile struct wait_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, sizeof(struct wait_stack));
    __uint(max_entries, 1);
    __uint(map_flags, BPF_F_MMAPABLE);
} stacks SEC(".maps");

INLINE void copy_registers(__u64 *registers, struct task_struct *task)
{
    bpf_probe_read_kernel(registers, settings.register_words * sizeof(__u64), (void *)bpf_task_pt_regs(task));
}

INLINE __u64 file_of(const struct task_struct *task, __u64 fd)
{
    const struct fdtable *table = task->files->fdt;
    __u64 file = 0;
    if (fd < table->max_fds)
        bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(table, fd) + fd);
    return file;
}

INLINE __u32 inner_tid_of(const struct task_struct *task)
{
    const struct pid *pid = BPF_CORE_READ(task, thread_pid);
    const struct upid *number =
        (void *)pid->numbers + (__u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);
    return BPF_CORE_READ(number, nr);
}

INLINE __u8 state_of(const struct task_struct *task)
{
    if (task->se.cfs_rq->rq->curr == task)
        return WAIT_THREAD_ON_CPU;
    if (task_state(task) == 0)
        return WAIT_THREAD_QUEUED;
    if (!task_is_blocked(task))
        return task_state(task) & STATE_STOPPED_OR_TRACED ? WAIT_THREAD_BLOCKED : WAIT_THREAD_ASLEEP;
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): libbpf's, for an impossible size */
    return BPF_CORE_READ_BITFIELD(task, in_iowait) ? WAIT_THREAD_IN_IO : WAIT_THREAD_BLOCKED;
}

SEC("iter/task") int vmperf_threads(struct bpf_iter__task *iterator)
{
    struct task_struct *task = iterator->task;
    if (!task || task->flags & (PF_KTHREAD | PF_EXITING))
        return 0;
    /* An idle CPU's own clock is stale. */
    const struct rq *queue = task->se.cfs_rq->rq;
    __s64 asleep_ns = (__s64)(bpf_get_current_task_btf()->se.cfs_rq->rq->clock -
                              (task->se.exec_start + queue->clock - queue->clock_task));
    struct wait_thread thread = {.asleep_ns = asleep_ns > 0 ? asleep_ns : 0,
                                 .sleeps = task->nvcsw,
                                 .pid = task->tgid,
                                 .tid = task->pid,
                                 .inner_tid = task->thread_pid->level ? inner_tid_of(task) : task->pid,
                                 .cpu = queue->cpu,
                                 .state = state_of(task)};
    __builtin_memcpy(thread.comm, task->comm, sizeof thread.comm);
    copy_registers(thread.registers, task);
    __u32 word = settings.first_argument;
    if (word < WAIT_REGISTER_WORDS)
        thread.file = file_of(task, thread.registers[word]);
    bpf_seq_write(iterator->meta->seq, &thread, sizeof thread);
    return 0;
}

/* epoll's entries have no task. A sleeper adds its own at one of the two ends. */
INLINE __u8 sleeper_flag(const struct wait_queue_head *queue)
{
    const struct list_head *head = &queue->head;
    const void *first = BPF_CORE_READ(head, next), *last = BPF_CORE_READ(head, prev);
    __u64 offset = bpf_core_field_offset(struct wait_queue_entry, entry);
    const struct wait_queue_entry *one = first - offset, *other = last - offset;
    return first != head && (BPF_CORE_READ(one, private) || BPF_CORE_READ(other, private))
               ? CHANNEL_HAS_SLEEPER
               : 0;
}

INLINE __u64 epoll_file_of(const struct file *file)
{
    const void *link = BPF_CORE_READ(file, f_ep, first);
    const struct epitem *item = link - bpf_core_field_offset(struct epitem, fllink);
    return link ? (__u64)BPF_CORE_READ(item, ep, file) : 0;
}

INLINE void take_addresses(struct wait_channel *channel, const struct sock_common *common, int family)
{
    channel->local_port = BPF_CORE_READ(common, skc_num);
    channel->remote_port = bpf_ntohs(BPF_CORE_READ(common, skc_dport));
    if (family == FAMILY_INET) {
        channel->local[10] = channel->local[11] = channel->remote[10] = channel->remote[11] = 0xff;
        bpf_core_read(channel->local + 12, 4, &common->skc_rcv_saddr);
        bpf_core_read(channel->remote + 12, 4, &common->skc_daddr);
    } else if (bpf_core_field_exists(common->skc_v6_daddr)) {
        bpf_core_read(channel->local, 16, &common->skc_v6_rcv_saddr);
        bpf_core_read(channel->remote, 16, &common->skc_v6_daddr);
    }
}

/* Returns 0 for a socket that nothing can be waiting for. */
INLINE int describe_tcp(struct wait_channel *channel, const struct sock *sock, int state)
{
    const struct tcp_sock *tcp = (const void *)sock;
    const struct inet_connection_sock *connection = (const void *)sock;
    __u32 now = bpf_jiffies64();
    if (state == BPF_TCP_LISTEN) {
        connection = (const void *)BPF_CORE_READ(connection, icsk_accept_queue.rskq_accept_head, sk);
        channel->kind = CHANNEL_TCP_LISTENER;
        channel->unread = BPF_CORE_READ(sock, sk_ack_backlog);
        channel->received_ticks = connection ? now - BPF_CORE_READ(connection, icsk_ack.lrcvtime) : 0;
        return 1;
    }
    if (state == BPF_TCP_SYN_SENT) {
        channel->flags |=
            CHANNEL_CONNECTING | (BPF_CORE_READ(connection, icsk_retransmits) ? CHANNEL_SYN_RESENT : 0);
        return 1;
    }
    __u32 next = BPF_CORE_READ(tcp, rcv_nxt);
    /* An accepted socket starts as a copy of its listener (sk_clone_lock). */
    channel->flags |= (BPF_CORE_READ(sock, sk_max_ack_backlog) ? CHANNEL_ACCEPTED : 0) |
                      (BPF_CORE_READ(tcp, snd_una) != BPF_CORE_READ(tcp, write_seq) ? CHANNEL_IN_FLIGHT : 0) |
                      (BPF_CORE_READ(tcp, snd_wl1) == next ? CHANNEL_ACKED_LAST : 0);
    channel->unread = next - BPF_CORE_READ(tcp, copied_seq);
    channel->sent_ticks = now - BPF_CORE_READ(tcp, lsndtime);
    channel->received_ticks = now - BPF_CORE_READ(connection, icsk_ack.lrcvtime);
    channel->acked_ticks = now - BPF_CORE_READ(tcp, rcv_tstamp);
    channel->segments_out = BPF_CORE_READ(tcp, data_segs_out);
    channel->segments_in = BPF_CORE_READ(tcp, data_segs_in);
    return state == BPF_TCP_ESTABLISHED;
}

INLINE int describe_unix(struct wait_channel *channel, const struct sock *sock, int state)
{
    const struct unix_sock *own = (const void *)sock;
    if (!bpf_core_type_exists(struct unix_sock))
        return 0;
    const struct unix_sock *peer = (const void *)BPF_CORE_READ(own, peer);
    channel->kind = state == BPF_TCP_LISTEN ? CHANNEL_UNIX_LISTENER : CHANNEL_UNIX;
    channel->unread = BPF_CORE_READ(sock, sk_receive_queue.qlen);
    /* An accepted socket shares its listener's address, from the connect on (unix_stream_connect). */
    __u64 address = (__u64)BPF_CORE_READ(own, addr), peers_address = (__u64)BPF_CORE_READ(peer, addr);
    channel->flags |= address && !peers_address ? CHANNEL_ACCEPTED : 0;
    channel->peer = (__u64)peer;
    channel->server = address ? address : peers_address;
    return peer || state == BPF_TCP_LISTEN;
}

INLINE int describe_socket(struct wait_channel *channel, const struct socket *socket)
{
    const struct sock *sock = BPF_CORE_READ(socket, sk);
    const struct sock_common *common = (const void *)sock;
    int family = BPF_CORE_READ(common, skc_family), state = BPF_CORE_READ(common, skc_state),
        type = BPF_CORE_READ(sock, sk_type);
    channel->object = (__u64)sock;
    channel->flags = sleeper_flag(&socket->wq.wait);
    if (family == FAMILY_UNIX)
        return (type == TYPE_STREAM || type == TYPE_SEQPACKET) && describe_unix(channel, sock, state);
    if ((family != FAMILY_INET && family != FAMILY_INET6) || type != TYPE_STREAM ||
        BPF_CORE_READ(sock, sk_protocol) != PROTOCOL_TCP)
        return 0;
    take_addresses(channel, common, family);
    return describe_tcp(channel, sock, state);
}

SEC("iter/task_file") int vmperf_channels(struct bpf_iter__task_file *iterator)
{
    const struct task_struct *task = iterator->task;
    const struct file *file = iterator->file;
    if (!task || !file)
        return 0;
    int type = file->f_inode->i_mode & MODE_TYPE;
    if (type != MODE_SOCKET && type != MODE_FIFO)
        return 0;
    struct wait_channel channel = {.file = (__u64)file, .pid = task->tgid};
    const void *object = BPF_CORE_READ(file, private_data);
    if (type == MODE_FIFO) {
        channel.kind = file->f_mode & FILE_READS ? CHANNEL_PIPE_READER : CHANNEL_PIPE_WRITER;
        channel.object = (__u64)object;
        channel.flags = sleeper_flag(&((const struct pipe_inode_info *)object)->rd_wait);
    } else if (!describe_socket(&channel, object)) {
        return 0;
    }
    channel.epoll_file = epoll_file_of(file);
    bpf_seq_write(iterator->meta->seq, &channel, sizeof channel);
    return 0;
}

/* The registers and the stack of a running thread are only valid on its own CPU. */
SEC("raw_tp") int vmperf_stack(void *context)
{
    (void)context;
    struct wait_stack *stack = bpf_map_lookup_elem(&stacks, &(__u32){0});
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 word = settings.stack_pointer;
    if (!stack || word >= WAIT_REGISTER_WORDS)
        return 0;
    copy_registers(stack->registers, task);
    stack->tid = task->pid;
    stack->address = stack->registers[word] & ~(__u64)(WAIT_STACK_PAGE - 1);
    stack->size = 0;
    for (__u32 offset = 0; offset < sizeof stack->bytes; offset += WAIT_STACK_PAGE) {
        if (bpf_probe_read_user(stack->bytes + offset, WAIT_STACK_PAGE, (void *)(stack->address + offset)))
            break;
        stack->size += WAIT_STACK_PAGE;
    }
    return 0;
}
