#include "model/settings.h"

#include <string.h>

/* x86 and arm64 name the line differently. */
static const char *find_flags(const char *cpuinfo)
{
    const char *line = strstr(cpuinfo, "\nflags");
    return line ? line + 1 : strstr(cpuinfo, "Features");
}

bool cpuinfo_has_flag(const char *cpuinfo, const char *flag)
{
    for (const char *word = find_flags(cpuinfo); word && *word && *word != '\n'; word += strspn(word, " ")) {
        size_t length = strcspn(word, " \n");
        if (length == strlen(flag) && memcmp(word, flag, length) == 0)
            return true;
        word += length;
    }
    return false;
}

bool cpuinfo_find_features(const char *cpuinfo, uint32_t *features)
{
    static const struct {
        const char *flag;
        enum cpu_feature feature;
    } flags[] = {{"aes", CPU_AES},  {"pclmulqdq", CPU_CLMUL}, {"pmull", CPU_CLMUL}, {"sha_ni", CPU_SHA},
                 {"sha2", CPU_SHA}, {"avx2", CPU_AVX2},       {"pcid", CPU_PCID}};
    *features = 0;
    for (size_t i = 0; i < ARRAY_COUNT(flags); i++)
        *features |= cpuinfo_has_flag(cpuinfo, flags[i].flag) ? flags[i].feature : 0;
    return find_flags(cpuinfo) != NULL;
}
