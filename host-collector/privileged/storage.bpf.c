/*
 * Counts the requests that each process gives to each of the host's block devices. A request to a stacked
 * device, such as a logical volume, is counted there and again at each device below it.
 */
#include "ebpf/kernel.bpf.h"
#include "privsep/storage_layout.h"

enum {
    OPERATION_MASK = 0xff,
    OPERATION_READ = 0,
    OPERATION_WRITE = 1,
    MINOR_BITS = 20,
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, STORAGE_CHARGES);
    __type(key, struct storage_key);
    __type(value, struct storage_charge);
} charges SEC(".maps");

DECLARE_LICENSE;

static __always_inline const struct gendisk *disk_of(const struct bio *bio)
{
    if (bpf_core_field_exists(bio->bi_bdev))
        return BPF_CORE_READ(bio, bi_bdev, bd_disk);
    return BPF_CORE_READ((const struct bio___before_5_12 *)bio, bi_disk);
}

SEC("raw_tp/block_bio_queue") int vmperf_request(__u64 *arguments)
{
    /* Up to Linux 5.10 the queue comes first. */
    const struct bio *bio = (void *)arguments[0];
    if (bpf_core_type_exists(struct hd_struct))
        bio = (void *)*(volatile __u64 *)&arguments[1];
    const struct gendisk *disk = disk_of(bio);
    __u32 operation = BPF_CORE_READ(bio, bi_opf) & OPERATION_MASK;
    /* As in /proc/diskstats, a flush is a write, and a discard is neither. */
    if (operation > OPERATION_WRITE)
        return 0;
    __u64 bytes = BPF_CORE_READ(bio, bi_iter.bi_size);
    int is_kernel = BPF_CORE_READ((const struct task_struct *)bpf_get_current_task(), flags) & PF_KTHREAD;
    struct storage_key key = {is_kernel ? 0 : bpf_get_current_pid_tgid() >> 32,
                              BPF_CORE_READ(disk, major) << MINOR_BITS | BPF_CORE_READ(disk, first_minor)};
    struct storage_charge *charge = bpf_map_lookup_elem(&charges, &key);
    if (!charge) {
        struct storage_charge first = {0};
        bpf_get_current_comm(first.comm, sizeof first.comm);
        bpf_map_update_elem(&charges, &key, &first, BPF_NOEXIST);
        charge = bpf_map_lookup_elem(&charges, &key);
    }
    if (!charge)
        return 0;
    if (operation == OPERATION_READ) {
        __sync_fetch_and_add(&charge->requests[0], 1);
        __sync_fetch_and_add(&charge->bytes[0], bytes);
    } else {
        __sync_fetch_and_add(&charge->requests[1], 1);
        __sync_fetch_and_add(&charge->bytes[1], bytes);
    }
    return 0;
}
