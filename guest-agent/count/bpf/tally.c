#include "count/bpf/tally.h"

void tally_fold_exact(const struct tally *tally, uint64_t count, struct reading *total)
{
    total->raw = quantity_add(total->raw, count);
    total->scaled = quantity_add(total->scaled, count);
    total->enabled_ns = quantity_add(total->enabled_ns, tally->words[SHARED_CPU_NS]);
    total->running_ns = quantity_add(total->running_ns, tally->words[SHARED_CPU_NS]);
}

/*
 * What the skipped stretches counted. Their number and their total length are known, so a line is fitted to
 * the sampled stretches: so much for each stretch, and so much for each nanosecond. Neither part can be
 * negative.
 */
static double estimate_skipped(const uint64_t *words, const uint64_t *counter, uint64_t read_ns)
{
    double sampled = (double)words[SHARED_EXTRA_STRETCHES], skipped_ns = (double)words[SHARED_SKIPPED_NS];
    if (!words[SHARED_EXTRA_STRETCHES] || !words[SHARED_EXTRA_NS])
        return (double)counter[SHARED_RAW] / (double)read_ns * skipped_ns;
    double length = (double)words[SHARED_EXTRA_NS] / sampled, count = (double)counter[SHARED_EXTRA] / sampled;
    double variance = (double)words[SHARED_EXTRA_SQUARES] * SHARED_PRODUCT_UNIT / sampled - length * length;
    double covariance =
        (double)counter[SHARED_EXTRA_PRODUCTS] * SHARED_PRODUCT_UNIT / sampled - length * count;
    double per_ns = variance > 0 ? MAX(MIN(covariance / variance, count / length), 0) : count / length;
    return (count - per_ns * length) * (double)words[SHARED_SKIPPED] + per_ns * skipped_ns;
}

void tally_fold_hardware(const struct tally *tally, size_t first_word, struct reading *total)
{
    const uint64_t *words = tally->words, *counter = words + first_word;
    uint64_t cpu_ns = words[SHARED_CPU_NS], read_ns = quantity_rise(words[SHARED_SKIPPED_NS], cpu_ns);
    uint64_t running_ns = quantity_rise(counter[SHARED_LOST_NS], read_ns), scaled = counter[SHARED_RAW];
    if (running_ns == 0) {
        total->unscheduled_ns = quantity_add(total->unscheduled_ns, cpu_ns);
    } else if (running_ns < cpu_ns) {
        /* The last factor is for the kernel's multiplexing. */
        double estimate = ((double)scaled + estimate_skipped(words, counter, read_ns)) * (double)read_ns /
                          (double)running_ns;
        scaled = estimate >= (double)QUANTITY_MAX ? QUANTITY_MAX : MAX(scaled, (uint64_t)(estimate + 0.5));
    }
    total->raw = quantity_add(total->raw, counter[SHARED_RAW]);
    total->scaled = quantity_add(total->scaled, scaled);
    total->enabled_ns = quantity_add(total->enabled_ns, cpu_ns);
    total->running_ns = quantity_add(total->running_ns, running_ns);
}
