#include "remote/remote.h"

#include "engine/tree.h"

RemoteOpen *remote_opener(const char *kind) {
    static const struct {
        const char *names;
        RemoteOpen *open;
    } kinds[] = {
        {" REMOTE ", flight_open},
        {NULL, NULL},
    };
    size_t i = 0;
    while (kinds[i].names && !word_is_among(kind, kinds[i].names)) i++;
    return kinds[i].open;
}
