#include "symbols/protocol.h"

/* A result is sent as its fields up to the last register that its rule lists, and then its two terminated
 * texts.
 */
#define FIXED_SIZE offsetof(struct symbol_result, rule.saved)

static size_t sent_size(const struct symbol_result *result)
{
    return offsetof(struct symbol_result, rule) + unwind_rule_size(&result->rule);
}

void child_reply_append_symbol(byte_vec *reply, const struct symbol_result *result)
{
    byte_vec_append(reply, result, sent_size(result));
    byte_vec_append(reply, result->name, strlen(result->name) + 1);
    const char *inlined = result->inlined ? result->inlined : "";
    byte_vec_append(reply, inlined, strlen(inlined) + 1);
}

bool child_reply_parse_dso_info(const uint8_t *reply, size_t size, struct dso_info *info)
{
    if (size != sizeof *info)
        return false;
    memcpy(info, reply, sizeof *info);
    /* The agent opens a file of that name, so it must not lead to another folder. */
    if (!memchr(info->debug_link, '\0', sizeof info->debug_link) || strchr(info->debug_link, '/'))
        info->debug_link[0] = '\0';
    return info->identity.build_id.size <= BUILD_ID_MAX;
}

static bool is_valid_rule(const struct unwind_rule *rule)
{
    for (size_t i = 0; i < rule->count; i++)
        if (rule->saved[i].target >= UNWIND_REGISTERS || rule->saved[i].base > UNWIND_CFA)
            return false;
    return rule->method < UNWIND_METHOD_COUNT && rule->cfa.base < UNWIND_REGISTERS;
}

bool child_reply_parse_symbols(const uint8_t *reply, size_t size, struct symbol_result *results, size_t count)
{
    for (struct symbol_result *result = results; result < results + count; result++) {
        if (size < FIXED_SIZE)
            return false;
        memcpy(result, reply, FIXED_SIZE);
        size_t used = sent_size(result);
        if (result->rule.count > UNWIND_REGISTERS || size <= used)
            return false;
        memcpy(result, reply, used);
        result->name = (const char *)reply + used;
        if (!is_valid_rule(&result->rule) || result->problem >= DSO_PROBLEM_COUNT ||
            !memchr(result->name, '\0', MIN(size - used, (size_t)SYMBOL_NAME_SIZE)))
            return false;
        used += strlen(result->name) + 1;
        result->inlined = (const char *)reply + used;
        if (!memchr(result->inlined, '\0', MIN(size - used, (size_t)INLINED_NAMES_SIZE)))
            return false;
        used += strlen(result->inlined) + 1;
        reply += used;
        size -= used;
    }
    return true;
}
