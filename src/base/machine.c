#include "base/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"

enum { WORD = 1024 };

size_t cpu_count(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : (size_t)CPU_COUNT(&allowed);
}

static void read_word(const char *path, char word[WORD]) {
    FILE *file = fopen(path, "re");
    if (!file || fscanf(file, "%1023s", word) != 1) *word = '\0';
    if (file) fclose(file);
}

uint64_t memory_size(void) {
    char word[WORD] = "", path[PATH_MAX];
    read_word("/proc/self/cgroup", word); /* 0::/its/path */
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", word + 3);
    read_word(path, word);
    uint64_t group = is_digit(*word) ? strtoull(word, NULL, 10) : UINT64_MAX;
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return MIN(machine, group);
}
