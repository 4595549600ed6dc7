#include "count/bpf/accounts.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    THREADS_PER_BATCH = 512,
    LONG_WAIT_MS = 20
};

void tallies_add(tally_vec *tallies, struct tally *tally)
{
    VEC_EACH(other, tallies)
        if (*other == tally)
            return;
    VEC_PUSH(tallies, tally);
    for (size_t i = tallies->count - 1; i > 0 && (uintptr_t)tallies->items[i - 1] > (uintptr_t)tally; i--) {
        tallies->items[i] = tallies->items[i - 1];
        tallies->items[i - 1] = tally;
    }
}

bool tallies_remove(tally_vec *tallies, const struct tally *tally)
{
    for (size_t i = 0; i < tallies->count; i++) {
        if (tallies->items[i] == tally) {
            VEC_REMOVE(tallies, i);
            return true;
        }
    }
    return false;
}

static void make_free(const struct program *program, uint32_t reference)
{
    volatile struct shared_account *shared = program_account(program, reference);
    shared->reference = reference;
    for (size_t i = 0; i < program->account_words; i++)
        shared->words[i] = 0;
    shared->reads = SHARED_READ_DEFAULT;
    shared->open = 1;
    bpf_map_update_elem(program->free_accounts_fd, NULL, &reference, BPF_ANY);
}

struct account *accounts_adopt(struct accounts *accounts, uint32_t reference)
{
    struct account *account =
        memory_allocate(1, sizeof *account + accounts->program->account_words * sizeof(uint64_t));
    account->reference = reference;
    map_put(&accounts->by_reference, reference, account);
    return account;
}

void accounts_init(struct accounts *accounts, struct program *program)
{
    *accounts = (struct accounts){.program = program};
    for (uint32_t index = SHARED_MACHINE_ACCOUNT + 1; index < program->account_count; index++)
        make_free(program, index);
    program_account(program, SHARED_MACHINE_ACCOUNT)->reference = SHARED_MACHINE_ACCOUNT;
    accounts->machine = accounts_adopt(accounts, SHARED_MACHINE_ACCOUNT);
}

static struct account *next_account(const struct accounts *accounts, size_t *cursor)
{
    struct map_entry *entry = map_next(&accounts->by_reference, cursor);
    return entry ? entry->value : NULL;
}

static void destroy(struct account *account)
{
    VEC_FREE(&account->tallies);
    free(account);
}

void accounts_deinit(struct accounts *accounts)
{
    size_t cursor = 0;
    for (struct account *account; (account = next_account(accounts, &cursor));)
        destroy(account);
    map_deinit(&accounts->by_reference);
    VEC_FREE(&accounts->common);
    VEC_FREE(&accounts->closed);
}

static void update_reads(const struct accounts *accounts, const struct account *account)
{
    uint16_t reads = SHARED_READ_NEVER;
    VEC_EACH(tally, &account->tallies)
        reads = MAX(reads, (*tally)->reads);
    program_account(accounts->program, account->reference)->reads = reads;
}

struct account *accounts_acquire(struct accounts *accounts, const tally_vec *tallies)
{
    VEC_EACH(known, &accounts->common) {
        if ((*known)->tallies.count == tallies->count &&
            memcmp((*known)->tallies.items, tallies->items, tallies->count * sizeof(void *)) == 0) {
            (*known)->users++;
            return *known;
        }
    }
    uint32_t reference;
    if (bpf_map_lookup_and_delete_elem(accounts->program->free_accounts_fd, NULL, &reference) < 0)
        return NULL;
    struct account *account = accounts_adopt(accounts, reference);
    account->users = 1;
    account->common = true;
    VEC_EACH(tally, tallies) {
        VEC_PUSH(&account->tallies, *tally);
        account->common &= !(*tally)->is_row;
    }
    if (account->common)
        VEC_PUSH(&accounts->common, account);
    update_reads(accounts, account);
    return account;
}

void accounts_close(struct accounts *accounts, struct account *account)
{
    if (account->closed)
        return;
    account->closed = true;
    program_account(accounts->program, account->reference)->open = 0;
    VEC_PUSH(&accounts->closed, account);
    for (size_t i = accounts->common.count; account->common && i > 0; i--)
        if (accounts->common.items[i - 1] == account)
            VEC_REMOVE(&accounts->common, i - 1);
}

/* A common account stays while it feeds a tally: a child whose fork event was lost may still run under it. */
static void close_if_unused(struct accounts *accounts, struct account *account)
{
    if (account->users == 0 && (!account->common || account->tallies.count == 0))
        accounts_close(accounts, account);
}

void accounts_release(struct accounts *accounts, struct account *account)
{
    account->users--;
    close_if_unused(accounts, account);
}

void accounts_remove_tally(struct accounts *accounts, const struct tally *tally)
{
    size_t cursor = 0;
    for (struct account *account; (account = next_account(accounts, &cursor));) {
        if (!tallies_remove(&account->tallies, tally) || !account->common)
            continue;
        update_reads(accounts, account);
        close_if_unused(accounts, account);
    }
}

static void collect(const struct accounts *accounts, struct account *account)
{
    const volatile __u64 *words = program_account(accounts->program, account->reference)->words;
    for (size_t i = 0; i < accounts->program->account_words; i++) {
        uint64_t rise = words[i] - account->collected[i];
        account->collected[i] += rise;
        for (size_t k = 0; rise && k < account->tallies.count; k++)
            account->tallies.items[k]->words[i] += rise;
    }
}

void accounts_collect(struct accounts *accounts)
{
    size_t cursor = 0;
    for (struct account *account; (account = next_account(accounts, &cursor));)
        collect(accounts, account);
}

void accounts_free_closed(struct accounts *accounts)
{
    VEC_EACH(closed, &accounts->closed) {
        collect(accounts, *closed);
        make_free(accounts->program, (*closed)->reference + SHARED_INDEX_MASK + 1);
        map_remove(&accounts->by_reference, (*closed)->reference);
        destroy(*closed);
    }
    accounts->closed.count = 0;
}

static void add_open_wait(const struct accounts *accounts, const struct shared_thread *thread,
                          uint64_t now_ns)
{
    uint64_t waited_ns = quantity_rise(thread->since_ns, now_ns);
    if (thread->state == SHARED_THREAD_IDLE || waited_ns < LONG_WAIT_MS * NS_PER_MS)
        return;
    const struct account *account = map_get(&accounts->by_reference, thread->account);
    for (size_t i = 0; account && i < account->tallies.count; i++) {
        struct tally *tally = account->tallies.items[i];
        *(thread->state == SHARED_THREAD_IN_IO ? &tally->open_io_ns : &tally->open_wait_ns) += waited_ns;
    }
}

void accounts_find_open_waits(struct accounts *accounts)
{
    size_t cursor = 0;
    for (struct account *account; (account = next_account(accounts, &cursor));)
        VEC_EACH(tally, &account->tallies)
            (*tally)->open_wait_ns = (*tally)->open_io_ns = 0;
    uint64_t now_ns = clock_monotonic_ns(), keys[THREADS_PER_BATCH], position = 0;
    struct shared_thread threads[THREADS_PER_BATCH];
    for (void *from = NULL;; from = &position) {
        uint32_t count = THREADS_PER_BATCH;
        int result =
            bpf_map_lookup_batch(accounts->program->threads_fd, from, &position, keys, threads, &count, NULL);
        for (uint32_t i = 0; (result == 0 || errno == ENOENT) && i < count; i++)
            add_open_wait(accounts, &threads[i], now_ns);
        if (result < 0)
            return;
    }
}
