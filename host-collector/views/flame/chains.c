#include "views/flame/chains.h"

#include "base/scope.h"
#include "base/text.h"

/* What is known of the stack that ends at a node. */
struct chain_so_far {
    uint32_t user_frames;
    uint32_t outermost_file;
    bool truncated, abridged, inferred;
};

static struct chain_so_far extend(struct chain_so_far chain, const struct frame_name *name)
{
    if (frame_is_user_code(name->kind) && chain.user_frames++ == 0)
        chain.outermost_file = name->file;
    chain.truncated |= name->kind == FRAME_NOTE && text_equal(name->text, FRAME_TEXT_TRUNCATED);
    chain.inferred |= name->kind == FRAME_NOTE && text_equal(name->text, FRAME_TEXT_INFERRED);
    chain.abridged |= name->kind == FRAME_NOTE && text_equal(name->text, FRAME_TEXT_MORE_STACKS);
    return chain;
}

struct chain_quality chains_judge(const struct calltree *tree, bool unwound)
{
    AUTO_FREE struct chain_so_far *chains = memory_allocate(tree->nodes.count, sizeof *chains);
    AUTO_FREE double *short_by_file = memory_allocate(tree->names.count, sizeof *short_by_file);
    double samples = 0, short_samples = 0, weight = 0, short_weight = 0, inferred_weight = 0;
    uint32_t worst = 0;
    for (uint32_t i = (uint32_t)tree->roots; i < tree->nodes.count; i++) {
        const struct call_node *node = &tree->nodes.items[i];
        struct chain_so_far chain = chains[i] = extend(chains[node->parent], calltree_name_of(tree, i));
        if (!chain.user_frames || chain.abridged)
            continue;
        samples += (double)node->samples;
        weight += (double)node->weight;
        inferred_weight += chain.inferred && !chain.truncated ? (double)node->weight : 0;
        if (unwound ? !chain.truncated : chain.user_frames > 1)
            continue;
        short_samples += (double)node->samples;
        short_weight += (double)node->weight;
        short_by_file[chain.outermost_file] += chain.outermost_file ? (double)node->weight : 0;
        worst = short_by_file[chain.outermost_file] > short_by_file[worst] ? chain.outermost_file : worst;
    }
    return (struct chain_quality){samples, short_samples, weight > 0 ? short_weight / weight : 0,
                                  weight > 0 ? inferred_weight / weight : 0, tree->names.items[worst].text};
}
